//! The files that `mask` names and that have no cover: new ones, and those that held no secret.
//!
//! One that gains a secret is masked from then on. Agents load a `.env` into their own environment,
//! so a line that would make them run a program moves to the review.

use std::path::Path;

use sandbox_confine::Order;
use sandbox_guard::mask::without_programs;
use sandbox_policy::plan::{Examined, GuardKind};

use super::Holds;
use super::host::Outcome;
use crate::review::{Node, Version};

impl Holds<'_> {
    /// The watch has found the file at `path`, or has seen it written.
    pub fn may_hold_secret(&mut self, path: &Path) {
        // What fails is tried again by the next check.
        let _ = self.check_env_file(path, false);
        self.host.release();
    }

    pub(super) fn check_env_files(&mut self, is_last: bool) {
        for path in Vec::from_iter(self.env_files.keys().cloned()) {
            let result = self.check_env_file(&path, is_last);
            self.host.note(&path, result);
        }
    }

    fn check_env_file(&mut self, path: &Path, is_last: bool) -> Outcome {
        let judged = self.env_files.entry(path.into()).or_default();
        let Some(node) = Node::at(path).filter(|node| !node.is_dir()) else { return Ok(()) };
        let is_as_planned =
            !self.host.is_from_run(&node) && self.plan.unmasked().contains_key(path);
        if *judged == Some(node.stamp()) || is_as_planned {
            return Ok(());
        }
        let can_mask = self.has_mounts && !is_last;
        let Ok(Examined { contents, template, has_secret }) = self.plan.examine(path) else {
            if is_env_file(path) && node.size > 0 && self.plan.lets_write(path) {
                return self.host.take(path);
            }
            if can_mask {
                self.orders.push((Order::Cover(path.into(), GuardKind::Hide), None));
            }
            self.env_files.insert(path.into(), Some(node.stamp()));
            return Ok(());
        };
        let before = self.plan.unmasked().get(path).map(Vec::as_slice).unwrap_or_default();
        let version = Version::File { mode: node.mode, contents: contents.clone() };
        // The command may have written the template too.
        let is_old = |name: &str| {
            Node::at(&path.with_file_name(name)).is_none_or(|it| !self.host.is_from_run(&it))
        };
        let template = if sandbox_confine::masks::TEMPLATES.into_iter().all(is_old) {
            template
        } else {
            Vec::new()
        };
        let harmless = without_programs(&contents, &[before, b"\n", &template].concat())
            .filter(|_| is_env_file(path) && self.plan.lets_write(path));
        let is_news = has_secret || harmless.is_some();
        if contents != before && is_news && !self.host.was_committed(path, &version) {
            // Git is to have a tracked file's new contents, so they are no secret.
            if has_secret && can_mask && self.plan.staged(path).is_none() {
                let real = sandbox_sys::handle::open_resolved(path)?;
                self.orders.push((Order::Cover(path.into(), GuardKind::Mask), Some(real)));
            }
            if let Some(contents) = harmless {
                self.host.put(path, &version)?;
                self.host.write(path, &Version::File { mode: node.mode, contents })?;
                self.host.start_from_now(path);
                return Ok(());
            }
        }
        self.env_files.insert(path.into(), Some(node.stamp()));
        Ok(())
    }
}

/// Those that agents load unasked.
fn is_env_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name == b".env" || (name.starts_with(b".env.") && !name.starts_with(b".env.sw"))
}
