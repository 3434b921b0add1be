//! `--status-file`: how the run ended, as JSON.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_confine::Error;
use sandbox_policy::{Origin, Plan};
use sandbox_sys::resolve::resolve;
use serde_json::json;

use super::Ended;
use crate::text::plain_path;

/// Opened before the command starts, so that the command cannot redirect it.
pub struct StatusFile(File);

impl StatusFile {
    pub const ORIGIN: Origin = Origin::Flag("--status-file");

    /// The `plan`, if one could be made, must have had `path` among its policy's outputs.
    pub fn create(path: &Path, plan: Option<&Plan>) -> Result<Self, Error> {
        use rustix::fs::{Mode, OFlags, open};
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::CLOEXEC | OFlags::NOCTTY;
        let mut path = path.to_owned();
        match plan {
            Some(plan) => path = plan.output_path(&path, &Self::ORIGIN)?,
            // With no plan to say which links can be trusted, none that a command could have made is.
            None if has_own_link(&path) => {
                return Err(Error::new(format!("{} holds a symbolic link", plain_path(&path))));
            }
            None => {}
        }
        let file = open(&path, flags, Mode::from_raw_mode(0o666));
        file.map(|file| Self(file.into())).map_err(|error| {
            Error::new(format!("cannot write the status file {}: {error}", plain_path(&path)))
        })
    }

    pub fn write(mut self, result: &Result<Ended, Error>) -> io::Result<()> {
        let status = match result {
            Ok(ended) => {
                let mut status = json!({
                    "status": ended.outcome.status(),
                    "isolation": ended.conditions.level,
                    "landlock_abi": ended.conditions.landlock_abi,
                    "cgroup": ended.conditions.has_cgroup,
                    "layers": ended.layers,
                    "gaps": ended.gaps,
                });
                if let (Some(status), serde_json::Value::Object(outcome)) =
                    (status.as_object_mut(), json!(ended.outcome))
                {
                    status.extend(outcome);
                }
                status
            }
            Err(error) => json!({ "status": error.status, "error": error.to_string() }),
        };
        // It may be a stream that the command has written to as well.
        let _ = self.0.seek(io::SeekFrom::End(0));
        self.0.write_all(format!("{status}\n").as_bytes())
    }
}

/// Whether the way to `path` holds a link of this user's, other than those of descriptors.
fn has_own_link(path: &Path) -> bool {
    let uid = rustix::process::geteuid().as_raw();
    let is_own = |link: &Path| {
        !link.starts_with("/proc")
            && link.parent() != Some(Path::new("/dev"))
            && !link.symlink_metadata().is_ok_and(|link| link.uid() != uid)
    };
    let resolved = std::path::absolute(path).and_then(|path| resolve(&path));
    resolved.is_ok_and(|resolved| resolved.links.iter().any(|(link, _)| is_own(link)))
}
