//! Grants the whitelisted programs and what they need, file by file.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandbox_confine::Error;
use sandbox_log::text::{plain_path, shell_word};
use sandbox_sys::resolve::{Resolved, resolve};
use sandbox_sys::search_path;

use super::libraries::{CACHE, Kind, Loader};
use super::{INHERITED, NOT_FOUND, Tool};
use crate::plan::{Access, Grant, Planner};

pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
/// What the C library reads for every program.
const COMMON_DATA: [&str; 3] = [CACHE, "/etc/localtime", "/usr/lib/locale"];
/// The database of `file`.
const MAGIC: [&str; 3] = ["/etc/magic", "/usr/share/misc/magic", "/usr/share/misc/magic.mgc"];
/// These have no way to start another program, so they are given none.
const SELF_CONTAINED: [&str; 8] = ["grep", "cat", "head", "tail", "wc", "uniq", "cut", "tr"];

/// Adds the programs of the whitelist to `plan`. The one called must be installed.
pub fn grant(plan: &mut Planner, tool: &Tool) -> Result<(), Error> {
    let command = tool.program;
    let mut system = System { plan, tool, loader: Loader::new(), seen: BTreeSet::new() };
    let is_alone = (SELF_CONTAINED.into_iter().filter(|name| command == *name))
        .filter_map(|name| system.find(name))
        .any(|program| matches!(Loader::inspect(&program.path), Some(Kind::Binary(_))));
    let wanted = tool.whitelist.iter().filter(|name| !is_alone || command == name.as_str());
    let installed: Vec<_> = wanted.filter_map(|name| Some((name, system.find(name)?))).collect();
    let Some((_, called)) = installed.iter().find(|(name, _)| command == name.as_str()) else {
        return Err(Error { status: NOT_FOUND, ..Error::new("it is not installed") });
    };
    if let Some(Kind::Script { interpreter }) = Loader::inspect(&called.path) {
        let target = resolve(&interpreter).map(|interpreter| interpreter.path).ok();
        if !installed.iter().any(|(_, program)| Some(&program.path) == target.as_ref()) {
            let name = shell_word(interpreter.file_name().unwrap_or_default());
            let problem = format!("it is a script for {}", plain_path(interpreter));
            return Err(Error::new(problem).with_remedy(format!("Add {name} to `exec.allow`")));
        }
    }
    for (name, program) in installed {
        system.add_program(name, program);
    }
    // So that /bin/cat works as well as /usr/bin/cat.
    system.add_way_to("/bin".as_ref());
    for path in COMMON_DATA {
        system.add_data(path.as_ref(), false);
    }
    if tool.locale.contains_key("TZ") {
        system.add_data("/usr/share/zoneinfo".as_ref(), false);
    }
    Ok(())
}

struct System<'a> {
    plan: &'a mut Planner,
    tool: &'a Tool<'a>,
    loader: Loader,
    /// The libraries that have been looked at, under the names they were sought by.
    seen: BTreeSet<PathBuf>,
}

impl System<'_> {
    fn find(&self, name: &str) -> Option<Resolved> {
        if name.contains('/') {
            return None;
        }
        let distrusts = |path: &Path| self.distrusts(path);
        let programs = search_path::programs(name.as_ref(), SYSTEM_PATH.as_ref(), &distrusts);
        programs.map(|program| program.resolved).find(|found| Loader::is_runnable(&found.path))
    }

    /// What is at `path`, unless a sandboxed command could have put it or a link to it there.
    fn trusted(&self, path: &Path) -> Option<Resolved> {
        search_path::trusted(path, &|path| self.distrusts(path)).filter(|it| it.metadata.is_some())
    }

    fn distrusts(&self, path: &Path) -> bool {
        path.starts_with(&self.plan.workspace.root)
            || self.tool.distrusted.iter().any(|writable| path.starts_with(writable))
    }

    fn add_program(&mut self, name: &str, program: Resolved) {
        let file = program.path.clone();
        self.add_code(program);
        if name == "file" {
            for path in MAGIC {
                self.add_data(path.as_ref(), false);
            }
        }
        // By custom a program keeps its modules and data in directories of its own name.
        let Some(prefix) = file.ancestors().nth(2) else { return };
        let places = [prefix.join("share"), prefix.join("lib"), Loader::multiarch(prefix)];
        for name in BTreeSet::from([name.as_ref(), file.file_name().unwrap_or_default()]) {
            for path in places.iter().map(|place| place.join(name)).filter(|path| path.is_dir()) {
                self.add_data(&path, true);
            }
        }
    }

    /// Adds a program or a library, and all that the loader will want for it.
    fn add_code(&mut self, code: Resolved) {
        let path = code.path.clone();
        if !self.add(code, true) {
            return;
        }
        match Loader::inspect(&path) {
            Some(Kind::Binary(needs)) => {
                for path in self.loader.files(&needs) {
                    if self.seen.insert(path.clone())
                        && let Some(found) = self.trusted(&path)
                    {
                        self.add_code(found);
                    }
                }
            }
            // Only the way to it: the interpreter itself must be on the whitelist.
            Some(Kind::Script { interpreter }) => self.add_way_to(&interpreter),
            None => {}
        }
    }

    fn add_way_to(&mut self, path: &Path) {
        let links = self.trusted(path).map(|found| found.links);
        self.plan.links.extend(links.unwrap_or_default());
    }

    fn add_data(&mut self, path: &Path, executable: bool) {
        if let Some(found) = self.trusted(path) {
            self.add(found, executable);
        }
    }

    /// Says whether the grant is new.
    fn add(&mut self, found: Resolved, executable: bool) -> bool {
        self.plan.links.extend(found.links);
        let is_dir = found.metadata.is_some_and(|metadata| metadata.is_dir());
        let grant = Grant { executable, ..Grant::of_host(Access::Read, is_dir, &INHERITED) };
        self.plan.grants.insert(found.path, grant).is_none()
    }
}
