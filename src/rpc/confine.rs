//! Landlock on the serving threads, as a second layer behind the workspace's own checks.

use std::sync::{Once, mpsc};
use std::{io, thread};

use landlock::{
    ABI, Access as _, AccessFs, PathBeneath, Ruleset, RulesetAttr as _, RulesetCreatedAttr as _,
    RulesetError, RulesetStatus, make_bitflags,
};

use crate::text::say;
use crate::workspace::Workspace;

/// Leaves the calling thread, and all that it starts, no file but those of `workspace`.
///
/// Descriptors that are open already keep working. Programs must be started by [`Unconfined`].
pub fn confine_thread(workspace: &Workspace) -> io::Result<()> {
    let mut rights = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    if !workspace.is_read_only() {
        rights |= make_bitflags!(AccessFs::{
            WriteFile | Truncate | MakeReg | MakeDir | MakeSym | RemoveFile | RemoveDir | Refer
            | MakeFifo | MakeSock
        });
    }
    let restrict = || -> Result<_, RulesetError> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(ABI::V3))?.create()?;
        ruleset.add_rule(PathBeneath::new(workspace, rights))?.restrict_self()
    };
    // At ABI 1 any ruleset forbids moving a file to another directory.
    let can_move = sandbox_sys::confine::landlock_abi().unwrap_or(0) != 1;
    if !can_move || restrict().map_err(io::Error::other)?.ruleset != RulesetStatus::FullyEnforced {
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            say("this kernel lacks Landlock ABI 3, so only our own checks confine file operations");
        });
    }
    Ok(())
}

type Job = Box<dyn FnOnce() + Send>;

/// Lets a confined thread have work done outside its confinement, such as starting a program.
#[derive(Clone)]
pub struct Unconfined(mpsc::Sender<Job>);

impl Unconfined {
    /// Call it from a thread that is not confined.
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        // A job that gets no thread is dropped, which its caller sees.
        let work = move || {
            for job in jobs {
                drop(thread::Builder::new().spawn(job));
            }
        };
        thread::Builder::new().name("unconfined".into()).spawn(work)?;
        Ok(Self(sender))
    }

    /// Runs `job` on a thread of its own, and waits for it.
    pub fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let (sender, result) = mpsc::channel();
        let _ = self.0.send(Box::new(move || drop(sender.send(job()))));
        result.recv().map_err(|_| io::Error::other("cannot start a thread"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_confined_thread_reaches_only_the_workspace() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let decoy = outside.path().join("decoy");
        std::fs::write(&decoy, "x").unwrap();
        let (workspace, unconfined) =
            (Workspace::open(&inside).unwrap(), Unconfined::start().unwrap());
        let confined = thread::spawn(move || {
            confine_thread(&workspace).unwrap();
            assert!(std::fs::read(&decoy).is_err() && std::fs::write(&decoy, "y").is_err());
            workspace.write("a/file", "x").unwrap();
            workspace.rename("a/file", "b/file").unwrap();
            assert_eq!(unconfined.run(|| std::fs::read(decoy)).unwrap().unwrap(), b"x");
        });
        confined.join().unwrap();
    }
}
