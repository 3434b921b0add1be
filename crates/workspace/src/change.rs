//! The steps that every change takes: lock, plan, confirm, apply, record.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sandbox_log::audit::Record;

use super::confirm::{Operation, Request};
use super::dir::Lock;
use super::error::{At as _, Error, Result};
use super::{Shared, Workspace, locked, transaction};

/// How long a change waits for other processes.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);
/// How often one change is asked about, should its files keep changing during the question.
const QUESTION_LIMIT: usize = 8;

/// A change that has passed the rules and has touched nothing yet.
pub trait Change {
    /// The files it touches.
    fn paths(&self) -> Vec<PathBuf>;

    /// A summary, and a diff if contents change. Both are inert text.
    fn describe(&self) -> Result<(String, String)>;

    /// Other operations that it amounts to.
    fn also(&self) -> Vec<Operation> {
        Vec::new()
    }

    fn apply(self) -> Result<()>;
}

impl Workspace {
    /// Makes the change that `plan` gives, and returns the files it touched.
    ///
    /// `named` holds the paths as the caller wrote them, for the record of a refusal.
    pub(super) fn change<C: Change>(
        &self,
        operation: Operation,
        named: &[&Path],
        plan: impl Fn() -> Result<C>,
    ) -> Result<Vec<PathBuf>> {
        let _under_way = self.shared.under_way.read();
        let mut approved = None;
        let result = self.attempt(operation, plan, &mut approved);
        let record = Record::new(operation.name()).approved(approved);
        let with_paths = |paths: &[&Path]| match *paths {
            [source, destination] => record.clone().path(source).destination(destination),
            [path] => record.clone().path(path),
            _ => record.clone(),
        };
        match &result {
            Ok(paths) if operation == Operation::Patch => {
                for path in paths {
                    self.record(with_paths(&[path]));
                }
            }
            Ok(paths) => {
                let paths: Vec<_> = paths.iter().map(PathBuf::as_path).collect();
                self.record(with_paths(&paths));
            }
            // The reason quotes the file's contents, which the log must not hold.
            Err(Error::PatchFailed { .. }) => self.record(with_paths(named).failed("patch failed")),
            Err(error) => self.record(with_paths(named).failed(error)),
        }
        result
    }

    fn attempt<C: Change>(
        &self,
        operation: Operation,
        plan: impl Fn() -> Result<C>,
        approved: &mut Option<bool>,
    ) -> Result<Vec<PathBuf>> {
        if self.shared.is_read_only {
            return Err(Error::ReadOnly);
        }
        let consent = &self.shared.consent;
        let mut question_lock = None;
        let mut agreed = None;
        for _ in 0..QUESTION_LIMIT {
            let turn = self.take_turn()?;
            transaction::recover(&self.shared)?;
            let change = plan()?;
            let paths = change.paths();
            let operations = [vec![operation], change.also()].concat();
            let mut request = None;
            if let Some(&operation) = operations.iter().rfind(|&&it| consent.must_ask(it)) {
                // Diffs can be large, so make none while queueing to ask. Plan again afterwards.
                if question_lock.is_none() {
                    drop((change, turn));
                    question_lock = Some(consent.lock_questions());
                    continue;
                }
                let (summary, diff) = change.describe()?;
                request = Some(Request { operation, paths: paths.clone(), summary, diff });
            }
            // A yes holds only for the very change that was shown.
            let Some(request) = request.filter(|request| agreed.as_ref() != Some(request)) else {
                let needs_yes = operations.iter().any(|&it| consent.is_needed(it));
                *approved = if needs_yes { Some(true) } else { None };
                change.apply()?;
                return Ok(paths);
            };
            // Others go on working while the question is open.
            drop((change, turn));
            let answer = self.ask(&request);
            *approved = Some(answer.is_ok());
            answer?;
            agreed = Some(request);
        }
        Err(Error::Cancelled { reason: "the files kept changing while the question was open" })
    }

    /// Waits until no other thread or process is changing the workspace.
    fn take_turn(&self) -> Result<(Lock, MutexGuard<'_, ()>)> {
        let shared = &self.shared;
        let turn = locked(&shared.turn);
        let deadline = Instant::now() + LOCK_PATIENCE;
        loop {
            shared.check_open()?;
            // Whoever can read the root can hold its lock, so this never waits in the kernel.
            if let Some(lock) = shared.dir.try_lock().at(&shared.root)? {
                return Ok((lock, turn));
            }
            if Instant::now() > deadline {
                let held = io::Error::other("another process keeps this directory locked");
                return Err(held).at(&shared.root);
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Recovers from a killed change, so that a reading operation never sees half of one.
    #[doc(hidden)]
    pub fn settle(&self) -> Result<()> {
        let shared = &self.shared;
        if shared.is_read_only || !transaction::has_journal(shared) {
            return Ok(());
        }
        let _under_way = shared.under_way.try_read();
        // Whoever holds either lock is alive, and has recovered already.
        let Ok(_turn) = shared.turn.try_lock() else { return Ok(()) };
        match shared.dir.try_lock().at(&shared.root)? {
            Some(_lock) => transaction::recover(shared),
            None => Ok(()),
        }
    }

    /// Refuses further changes on every clone, and waits until those under way are done or
    /// taken back, and recorded.
    pub fn close(&self) {
        self.shared.is_closed.store(true, Ordering::Relaxed);
        drop(self.shared.under_way.write());
    }
}

impl Shared {
    pub(super) fn check_open(&self) -> Result<()> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::Cancelled { reason: "the workspace is closed" });
        }
        Ok(())
    }

    pub(super) fn check_size(&self, path: &Path, size: u64) -> Result<()> {
        let limit = self.file_size_limit;
        if size > limit {
            return Err(Error::too_large(
                path,
                format!("would be over the limit of {limit} bytes"),
            ));
        }
        Ok(())
    }
}
