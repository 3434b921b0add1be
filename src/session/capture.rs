//! Collects a program's output, and ends the program when there is too much or nobody wants it.

use std::io::{self, PipeReader, Read as _};
use std::os::fd::{AsFd as _, BorrowedFd};
use std::thread;

use rustix::event::{PollFd, PollFlags, poll};
use sandbox_confine::Error;
use sandbox_policy::Plan;

use super::{Job, Outcome, Session};
use crate::exec::Output;

/// Runs `job` with pipes for its output, and keeps up to `limit` bytes of each.
pub fn run(
    plan: &Plan,
    job: Job,
    limit: u64,
    caller: Option<BorrowedFd>,
) -> Result<(Outcome, Output), Error> {
    let failed = |error| Error::failed_to("capture the output", error);
    let ((stdout, to_stdout), (stderr, to_stderr)) =
        (io::pipe().map_err(failed)?, io::pipe().map_err(failed)?);
    let (outcome, mut output) = thread::scope(|scope| {
        let streams = [job.streams[0], to_stdout.as_fd(), to_stderr.as_fd()];
        let session = Session::start(plan, Job { streams, ..job })?;
        let remote = session.remote().map_err(failed)?;
        let kill = move || remote.kill();
        let collect =
            move || collect([stdout, stderr], limit, caller, &kill).inspect_err(|_| kill());
        let collector = thread::Builder::new().spawn_scoped(scope, collect).map_err(failed)?;
        let outcome = session.wait();
        // With the sandbox gone these are the last writers, so the collector comes to an end.
        drop((to_stdout, to_stderr));
        let output = collector.join().map_err(|_| Error::new("capturing the output failed"))?;
        Ok::<_, Error>((outcome?.outcome, output.map_err(failed)?))
    })?;
    for path in &outcome.blocked {
        let note = format!("sandbox: {path} is protected, so it was moved to `sandbox review`\n");
        output.stderr.extend(note.as_bytes());
    }
    Ok((outcome, output))
}

fn collect(
    pipes: [PipeReader; 2],
    limit: u64,
    mut caller: Option<BorrowedFd>,
    kill: &dyn Fn(),
) -> io::Result<Output> {
    let mut output = Output::default();
    let mut open: Vec<_> =
        pipes.into_iter().zip([&mut output.stdout, &mut output.stderr]).collect();
    let mut buffer = vec![0; 64 << 10];
    while !open.is_empty() {
        let pipes = open.iter().map(|(pipe, _)| PollFd::new(pipe, PollFlags::IN));
        let hang_up = caller.map(|caller| PollFd::from_borrowed_fd(caller, PollFlags::empty()));
        let mut events: Vec<_> = hang_up.into_iter().chain(pipes).collect();
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        let mut ready = Vec::from_iter(events.iter().map(|it| !it.revents().is_empty()));
        if caller.is_some() && ready.remove(0) {
            kill();
            caller = None;
        }
        for index in (0..open.len()).rev().filter(|&index| ready[index]) {
            let (pipe, kept) = &mut open[index];
            let count = pipe.read(&mut buffer)?;
            let room = (limit - kept.len() as u64).min(count as u64) as usize;
            kept.extend(&buffer[..room]);
            if room < count && !std::mem::replace(&mut output.truncated, true) {
                kill();
            }
            if count == 0 {
                open.remove(index);
            }
        }
    }
    Ok(output)
}
