//! The changes that give this machine `full` isolation, and those that take them back.

mod record;
mod step;

use std::path::{Path, PathBuf};

use sandbox_confine::{Context, Error};

pub use self::record::RECORD;
use self::record::{Found, Record, is_roots_alone};
pub use self::step::Step;
use crate::obstacle::{SWITCHES, Switch, sysctl_is};
use crate::probe::doctor::{PACKAGED_PATHS, PACKAGED_PROFILE, apparmor_profile};
use crate::text::plain_path;

const PROGRAM: &str = "/usr/local/bin/sandbox";
const PROFILE: &str = "/etc/apparmor.d/sandbox";

#[derive(Default, PartialEq)]
pub struct Changes {
    pub steps: Vec<Step>,
    /// What the user should know before agreeing.
    pub remarks: Vec<String>,
    /// The only copy that has `full` isolation afterwards, if it goes by the path.
    pub program: Option<PathBuf>,
}

impl Changes {
    pub fn to_set_up(apparmor: bool, switches: &[Switch]) -> Result<Self, Error> {
        let before = Record::read()?.unwrap_or_default();
        let (mut changes, mut record) = (Self::default(), before.clone());
        let profile = if apparmor { Some(changes.add_profile(&mut record)?) } else { None };
        for switch in switches {
            changes.add_switch(&mut record, switch)?;
        }
        if record != before {
            let contents = serde_json::to_vec_pretty(&record).map_err(Error::new)?;
            refuse_open_directory(RECORD.as_ref())?;
            let write = Step::Write { path: RECORD.into(), contents, is_program: false };
            changes.steps.insert(0, write);
        }
        changes.steps.splice(..0, profile.map(Step::CheckProfile));
        Ok(changes)
    }

    /// Returns its text.
    fn add_profile(&mut self, record: &mut Record) -> Result<String, Error> {
        // Whoever can replace the program gets what the profile allows.
        let mut program = std::env::current_exe().step("find this program")?;
        if !is_roots_alone(&program) {
            program = PROGRAM.into();
            let contents = std::fs::read("/proc/self/exe").step("read this program")?;
            self.add_file(record, &program, contents, true).map_err(|error| {
                error.with_remedy(
                    "Mend that, or install this program where only root can write and run `setup` from there",
                )
            })?;
        }
        let is_packaged = PACKAGED_PATHS.iter().any(|it| program == Path::new(it))
            && std::fs::read(PROFILE).is_ok_and(|it| it == PACKAGED_PROFILE.as_bytes());
        let text = if is_packaged { PACKAGED_PROFILE.into() } else { apparmor_profile(&program)? };
        self.add_file(record, PROFILE.as_ref(), text.clone().into(), false)?;
        self.steps.push(Step::LoadProfile(PROFILE.into()));
        self.remarks.push(format!(
            "The profile lets {} make user namespaces. Through `nested = true`, every user of the machine can then get one.",
            plain_path(&program)
        ));
        self.program = Some(program);
        Ok(text)
    }

    fn add_switch(&mut self, record: &mut Record, switch: &Switch) -> Result<(), Error> {
        let Switch { name, on } = *switch;
        let file = format!("/etc/sysctl.d/99-sandbox-{name}.conf");
        self.add_file(record, file.as_ref(), format!("{name} = {on}\n").into(), false)?;
        record.switches.insert(name.into());
        self.steps.push(Step::Sysctl { name, value: on });
        self.remarks.push(format!("{name} allows user namespaces to every user and program."));
        Ok(())
    }

    /// Somebody else's file with the same contents serves as well, and stays theirs.
    fn add_file(
        &mut self,
        record: &mut Record,
        path: &Path,
        contents: Vec<u8>,
        is_program: bool,
    ) -> Result<(), Error> {
        refuse_open_directory(path)?;
        match record.find(path)? {
            Found::Ours(there) | Found::Foreign(Some(there))
                if there == contents && is_roots_alone(path) => {}
            Found::Nothing | Found::Ours(_) => {
                record.note(path, &contents);
                self.steps.push(Step::Write { path: path.into(), contents, is_program });
            }
            Found::Foreign(_) => {
                let path = plain_path(path);
                let problem = format!("{path} is in the way, and `sandbox setup` did not write it");
                return Err(Error::new(problem).with_remedy("Move it away, if it is not needed"));
            }
        }
        Ok(())
    }

    pub fn to_undo() -> Result<Self, Error> {
        let mut changes = Self::default();
        let Some(record) = Record::read()? else { return Ok(changes) };
        for Switch { name, on } in SWITCHES {
            if record.switches.contains(name) && sysctl_is(name, on) {
                changes.steps.push(Step::Sysctl { name, value: "0" });
            }
        }
        for path in record.files.keys() {
            match record.find(path)? {
                Found::Nothing => {}
                Found::Ours(_) => {
                    if path == Path::new(PROFILE) {
                        changes.steps.push(Step::UnloadProfile(path.clone()));
                    }
                    changes.steps.push(Step::Remove(path.clone()));
                }
                Found::Foreign(_) => changes
                    .remarks
                    .push(format!("{} has changed since, and stays.", plain_path(path))),
            }
        }
        changes.steps.push(Step::Remove(RECORD.into()));
        Ok(changes)
    }
}

fn refuse_open_directory(file: &Path) -> Result<(), Error> {
    let directory = file.parent().unwrap_or(file);
    if is_roots_alone(directory) {
        return Ok(());
    }
    let directory = plain_path(directory);
    Err(Error::new(format!("{directory} is not a directory that only root can change")))
}
