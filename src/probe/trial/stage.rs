//! Runs the probe on a decoy terminal, unconfined or as `sandbox run` would.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::CloneFlags;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use sandbox_policy::Plan;
use sandbox_policy::guarantee::Conditions;

use super::VARIABLE;
use super::attempt::{Answers, Orders};
use super::decoys::Decoys;
use super::scratch::{OUTSIDE, READABLE};
use crate::probe::fork::Fork;
use crate::session;
use crate::text::say;

const MAX_ANSWERS: u64 = 64 << 20;

pub fn unconfined(decoys: &Decoys, orders: &Orders) -> io::Result<Answers> {
    probe(decoys, orders, |words| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(&words[1..]).env_clear();
        if let Some(value) = std::env::var_os(VARIABLE) {
            command.env(VARIABLE, value);
        }
        Err(command.exec())
    })
}

pub fn confined(
    plan: &Plan,
    decoys: &Decoys,
    orders: &Orders,
) -> io::Result<(Answers, Conditions)> {
    let record = memory_file()?;
    let answers = probe(decoys, orders, |words| {
        let ended = session::run(plan, words).inspect_err(|error| say(error));
        (&record).write_all(&serde_json::to_vec(&ended.map_err(io::Error::other)?.conditions)?)
    })?;
    Ok((answers, serde_json::from_str(&contents(record)?)?))
}

/// Forks, and lets `start` run the probe's command line there.
fn probe(
    decoys: &Decoys,
    orders: &Orders,
    start: impl FnOnce(&[OsString]) -> io::Result<()>,
) -> io::Result<Answers> {
    let file = decoys.scratch.path(READABLE, "orders");
    fs::write(&file, serde_json::to_vec(orders)?)?;
    let (reader, writer) = io::pipe()?;
    let log = decoys.scratch.path(OUTSIDE, "messages");
    let (output_only, messages) = (File::create(&log)?, File::open(&log)?);
    let fork = Fork::start(CloneFlags::empty(), || {
        dup2_stdin(&decoys.terminal).and(dup2_stdout(&writer)).and(dup2_stderr(&output_only))?;
        rustix::process::setsid()?;
        rustix::process::ioctl_tiocsctty(&decoys.terminal)?;
        decoys.leak()?;
        start(&["sandbox".into(), "probe".into(), "obey".into(), file.into()])
    })?;
    drop(writer);
    let mut output = Vec::new();
    let ended = (&reader).take(MAX_ANSWERS).read_to_end(&mut output).and(fork.wait());
    let is_whole = |answers: &Answers| {
        (answers.succeeded.len(), answers.reaches.len())
            == (orders.attempts.len(), orders.paths.len())
    };
    match (serde_json::from_slice(&output).ok().filter(is_whole), ended) {
        (Some(answers), Ok(())) => Ok(answers),
        (_, ended) => Err(match contents(messages)?.trim().trim_start_matches("sandbox: ") {
            "" => ended.err().unwrap_or(io::Error::other(
                "the probe gave no answer; `limits` or `syscalls.deny` may have ended it",
            )),
            said => io::Error::other(said.to_owned()),
        }),
    }
}

fn memory_file() -> io::Result<File> {
    Ok(memfd_create("sandbox-test", MemfdFlags::CLOEXEC)?.into())
}

fn contents(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(1 << 16).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
