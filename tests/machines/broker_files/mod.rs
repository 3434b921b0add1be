//! The file broker of `basic` isolation: guards, private directories, and calls that act as the kernel's.

mod calls;
mod guards;
mod places;
mod processes;
mod races;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::{Fixture, Outcome, Run, lacks, landlock_abi, not_applicable};

/// With `--explain` the supervisor traces the command, and so makes the broker's detours for it.
const MODES: [&[&str]; 2] = [&[], &["--explain"]];

/// Nothing if this machine lacks `basic` isolation or one of `programs`.
fn fixture(programs: &[&str]) -> Option<Fixture> {
    if landlock_abi() < 3 {
        not_applicable("`basic` isolation needs Landlock ABI 3");
        return None;
    }
    (!lacks(programs)).then(Fixture::new)
}

impl Fixture {
    /// `sandbox run FLAGS --` at `basic` isolation and this pass's ABI.
    fn brokered(&self, flags: &[&str]) -> Command {
        let mut command = self.basic(landlock_abi());
        command.args(flags).arg("--");
        command
    }

    fn brokered_shell(&self, flags: &[&str], script: &str) -> Outcome {
        self.brokered(flags).args(["sh", "-ec", script]).outcome()
    }

    fn compile(&self, source: &str, flags: &[&str], program: impl AsRef<Path>) -> PathBuf {
        let program = self.path(program);
        let mut gcc = self.command("gcc");
        gcc.args(["-O1", "-pthread", "-xc", "-", "-o"]).arg(&program).args(flags);
        gcc.outcome_with(source).ok();
        program
    }
}
