//! The broker's threads. One is always waiting for the next call, so that no call holds up another.

use std::io::ErrorKind::{Interrupted, NotFound};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use sandbox_sys::notify;

use super::call::Call;
use super::{Answer, Broker, has_hung_up};
use crate::Poll;
use crate::spec::LandlockAbi;

/// Past this many calls at once, the next waits its turn.
const MAX_THREADS: usize = 512;
/// Each call wakes all the threads that wait.
const MAX_WAITING: usize = 2;
/// A thread ends once it has been one too many after this many calls in a row.
const PATIENCE: usize = 16;
const MAX_FAILURES: usize = 8;

struct Pool {
    broker: Arc<Broker>,
    listener: OwnedFd,
    threads: AtomicUsize,
    waiting: AtomicUsize,
    /// Before Linux 6.11, a wait for a call outlasts the last caller. So one thread at a time polls first.
    turn: Option<Mutex<()>>,
}

/// Answers the calls on `listener` from now on. If it `ends_early`, the threads must end with it.
pub fn serve(broker: Arc<Broker>, listener: OwnedFd, ends_early: bool) -> io::Result<()> {
    // Older kernels lack it, and are only slower.
    let _ = notify::wake_on_same_processor(listener.as_fd());
    let turn = (ends_early && !broker.abi.has(LandlockAbi::SCOPES)).then(Mutex::default);
    Arc::new(Pool { broker, listener, threads: 0.into(), waiting: 0.into(), turn }).add_thread()
}

impl Pool {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let pool = self.clone();
        self.threads.fetch_add(1, SeqCst);
        self.waiting.fetch_add(1, SeqCst);
        let started = thread::Builder::new().spawn(move || pool.work());
        started.map(drop).inspect_err(|_| {
            self.threads.fetch_sub(1, SeqCst);
            self.waiting.fetch_sub(1, SeqCst);
        })
    }

    fn receive(&self) -> io::Result<Call<'_>> {
        let turn = self.turn.as_ref().map(sandbox_sys::locked);
        if turn.is_some() {
            let mut poll = Poll::default();
            poll.readable(Some(&self.listener), ());
            if poll.wait(None).is_ok() && has_hung_up(self.listener.as_fd()) {
                return Err(NotFound.into());
            }
        }
        Call::receive(self.listener.as_fd(), &self.broker.detours)
    }

    fn work(self: Arc<Self>) {
        let (mut failures, mut spare) = (0, 0);
        loop {
            let call = match self.receive() {
                Ok(call) => call,
                // The command's last process has gone. Or we cannot serve, and with the listener closed its calls fail.
                Err(_) if failures == MAX_FAILURES || has_hung_up(self.listener.as_fd()) => return,
                Err(error) => {
                    // Only the caller has gone.
                    failures += usize::from(!matches!(error.kind(), NotFound | Interrupted));
                    continue;
                }
            };
            if self.waiting.fetch_sub(1, SeqCst) == 1 && self.threads.load(SeqCst) < MAX_THREADS {
                // The next call tries again.
                let _ = self.add_thread();
            }
            let answer = self.broker.answer(&call);
            spare = if self.waiting.load(SeqCst) >= MAX_WAITING { spare + 1 } else { 0 };
            // The caller's next call may come before we are back from giving the answer. But the
            // second try of a detour needs another thread.
            let (stays, is_slow) = (spare < PATIENCE, matches!(answer, Ok(Answer::Detour(_))));
            self.waiting.fetch_add((stays && !is_slow).into(), SeqCst);
            self.broker.finish(&call, answer);
            self.waiting.fetch_add((stays && is_slow).into(), SeqCst);
            if spare == PATIENCE {
                self.threads.fetch_sub(1, SeqCst);
                return;
            }
        }
    }
}
