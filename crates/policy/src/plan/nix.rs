//! With Nix, programs lie in the store, and `PATH` reaches them through chains of links.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Planner;

const STORE: &str = "/nix/store";
/// Variables and files in /etc lead through these to more than programs.
const PROFILES: [&str; 2] = ["/run/current-system/sw", "/nix/var/nix/profiles/default"];

impl Planner {
    /// Adds the links that lead into the store. They show nothing that is not granted already.
    pub(super) fn link_nix_profiles(&mut self) {
        if !self.shows(Path::new(STORE)) {
            return;
        }
        let mut ways = Vec::from(PROFILES.map(PathBuf::from));
        for name in ["PATH", "SHELL"] {
            ways.extend(self.env.get(OsStr::new(name)).into_iter().flat_map(std::env::split_paths));
        }
        ways.retain(|way| !way.starts_with(STORE));
        for way in ways {
            if let Some(found) = self.resolve_trusted(&way).filter(|it| it.path.starts_with(STORE))
            {
                self.links.extend(found.links);
            }
        }
    }
}
