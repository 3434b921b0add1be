//! Runs a call in a sandbox that this very process builds. It must have no threads.

use std::io::{self, BufRead as _, BufReader, Write as _};
use std::os::fd::{AsFd as _, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use super::order::{Order, Reply, VERSION};
use super::{Call, Output, Tools, capture};
use crate::launch::{self, Job, Level};
use crate::session::at_best_level;
use crate::workspace::{Error, Result, Workspace};

const TIMEOUT: Duration = Duration::from_secs(30);
/// The exit status for a program that is not installed.
pub const NOT_FOUND: u8 = 127;

/// Where the program's output goes.
#[derive(Clone, Copy)]
pub enum Streams<'a> {
    /// To our own streams, with no limit unless one was set on the time.
    Inherited,
    /// Into the [`Output`]. The program is ended early if the `caller` hangs up.
    Captured { caller: Option<BorrowedFd<'a>> },
}

impl Tools {
    /// Like [`Self::run`], but with no second launcher, and on this process's standard input.
    pub(crate) fn run_here(
        &self,
        workspace: &Workspace,
        call: &Call,
        streams: Streams,
    ) -> Result<Output> {
        self.admit(workspace, call, |order| match carry_out(order, streams) {
            Ok((_, output)) => Ok(output),
            Err(error) if error.status == NOT_FOUND => {
                Err(Error::NotFound { path: call.command.as_str().into() })
            }
            Err(error) => Err(call.failed(io::Error::other(error))),
        })
    }
}

/// The whole of `sandbox tool`: takes one order from a caller, and answers it.
pub fn serve() -> io::Result<()> {
    let mut caller = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut line = Vec::new();
    BufReader::new(&caller).read_until(b'\n', &mut line)?;
    let order = serde_json::from_slice(&line).ok().filter(|it: &Order| it.version == VERSION);
    let ended = order
        .ok_or_else(|| {
            launch::Error::new("the `sandbox` binary is of another release than its caller")
        })
        .and_then(|order| carry_out(order, Streams::Captured { caller: Some(caller.as_fd()) }));
    let (reply, output) = match ended {
        Ok((level, output @ Output { exit_code, truncated, timed_out, .. })) => {
            let sizes = [&output.stdout, &output.stderr].map(|bytes| bytes.len() as u64);
            let level = level.to_string();
            (Reply::Ended { level, exit_code, truncated, timed_out, sizes }, output)
        }
        Err(error) if error.status == NOT_FOUND => (Reply::NotInstalled, Output::default()),
        Err(error) => (Reply::Failed(error.to_string()), Output::default()),
    };
    let parts: [&[u8]; _] = [&serde_json::to_vec(&reply)?, b"\n", &output.stdout, &output.stderr];
    parts.iter().try_for_each(|part| caller.write_all(part))
}

fn carry_out(mut order: Order, streams: Streams) -> Result<(Level, Output), launch::Error> {
    if let Streams::Captured { .. } = streams {
        order.settings.timeout.get_or_insert(TIMEOUT);
    }
    let plan = order.plan()?;
    at_best_level(&plan, |level| {
        let job = Job::new(&order.words, level);
        let (outcome, output) = match streams {
            Streams::Inherited => {
                (launch::start(&plan, &job)?.wait(Vec::new())?, Output::default())
            }
            Streams::Captured { caller } => {
                capture::run(&plan, job, order.settings.output_bytes(), caller)?
            }
        };
        let (exit_code, timed_out) = (outcome.status().into(), outcome.timed_out);
        Ok((level, Output { exit_code, timed_out, ..output }))
    })
}
