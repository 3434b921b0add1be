//! What the command has in place of the user's state: held directories, and copies of single files.
//!
//! The supervisor brings them up to date before the start, and carries shared files across during
//! the run. Init saves the rest at the end, since it outlives a supervisor that is killed.

mod arrivals;
mod copy;
mod database;
mod directory;
mod file;
mod links;
mod merge;
mod mirror;
mod shared;
mod store;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use sandbox_confine::{Context, Error};
use sandbox_policy::Plan;

use self::copy::FileCopy;
use self::directory::HeldDirectory;
pub use self::store::WORKSPACE;
use crate::review::Tree;
use crate::text::{plain_path, say};

/// A changed file is carried across once it has been left alone for this long.
const INTERVAL: Duration = Duration::from_millis(250);

pub struct State<'a> {
    directories: Vec<HeldDirectory<'a>>,
    copies: Vec<FileCopy<'a>>,
    /// The command's.
    root: Option<Rc<Tree>>,
    next_look: Instant,
    /// What the user has yet to hear.
    pub notices: Vec<String>,
}

impl<'a> State<'a> {
    pub fn prepare(plan: &'a Plan) -> Result<Self, Error> {
        let (mut directories, mut copies) = (Vec::new(), FileCopy::plain(plan));
        let mut notices = Vec::new();
        for held in plan.held_state() {
            let step = format!("keep {} in {}", plain_path(&held.path), plain_path(&held.store));
            if held.is_file {
                copies.push(FileCopy::held(plan, held, &mut notices).step(step)?);
            } else {
                directories.push(HeldDirectory::open(plan, held, &mut notices).step(step)?);
            }
        }
        Ok(Self { directories, copies, root: None, next_look: Instant::now() + INTERVAL, notices })
    }

    /// What the command first finds in the held files.
    pub fn held_files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        self.copies.iter().filter_map(FileCopy::held_contents).collect()
    }

    /// `places` has each copy's path in the plan, and where the command has it.
    pub fn locate(&mut self, places: &[(PathBuf, PathBuf)]) {
        self.copies.retain_mut(|copy| copy.locate(places));
    }

    pub fn wants_root(&self) -> bool {
        self.copies.iter().any(FileCopy::is_held)
    }

    pub fn adopt(&mut self, root: Option<OwnedFd>) {
        self.root = root.map(|root| Rc::new(root.into()));
    }

    pub fn deadline(&self) -> Option<Instant> {
        (self.root.is_some() || !self.directories.is_empty()).then_some(self.next_look)
    }

    /// In the supervisor. What fails is tried again at the end, and told then.
    pub fn look(&mut self) {
        for directory in &mut self.directories {
            directory.look(&mut self.notices);
        }
        if let Some(root) = &self.root {
            self.copies.iter_mut().for_each(|copy| copy.look(root));
        }
        self.next_look = Instant::now() + INTERVAL;
    }

    /// In init, after the last process has ended. `home` is the command's.
    pub fn save(&self, home: &Path) {
        let mut notices = Vec::new();
        for directory in &self.directories {
            directory.save(&mut notices);
        }
        for copy in &self.copies {
            copy.save(home, &mut notices);
        }
        notices.iter().for_each(say);
    }
}
