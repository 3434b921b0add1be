//! Guards what git's configuration leads to: the files that it includes, and the hooks.

use std::path::Path;

use sandbox_confine::masks::is_git_config;
use sandbox_guard::mask::mask_git_config;
use sandbox_log::text::plain_path;
use sandbox_sys::resolve::resolve_partly;

use super::config::Config;
use super::inspect::{entries, existing, read_if_present};
use crate::Error;
use crate::plan::planner::MAX_SETTINGS;
use crate::plan::{GuardKind, Planner, Purpose};

const MAX_INCLUDES: usize = 256;

impl Planner {
    /// Guards the files that `file` includes, and returns every `core.hooksPath` among them all.
    /// Conditions are not judged, since the command can change what they depend on.
    pub(super) fn guard_config(
        &mut self,
        file: &Path,
        has_cover: bool,
    ) -> Result<Vec<String>, Error> {
        let (mut hooks, mut seen, mut pending) = (Vec::new(), Vec::new(), vec![file.to_owned()]);
        while let Some(next) = pending.pop() {
            if next != file {
                self.guard_path(&next, self.git_guard(GuardKind::Hold))?;
            }
            let Some(real) = existing(&next)?.filter(|real| !seen.contains(real)) else { continue };
            if seen.len() == MAX_INCLUDES {
                let file = plain_path(file);
                return Err(Error::new(format!(
                    "git's configuration {file} includes over {MAX_INCLUDES} files; merge some"
                )));
            }
            let text = read_if_present(&next, MAX_SETTINGS)?;
            self.guard_tokens(&real, &text, has_cover || next != file);
            for setting in Config::parse(&text).0 {
                if setting.is_include() {
                    pending.push(self.configured_path(&next.with_file_name(""), &setting.value));
                } else if setting.is("core", "hookspath") {
                    hooks.push(setting.value);
                }
            }
            seen.push(real);
        }
        Ok(hooks)
    }

    /// A held configuration is shown without its tokens. One that cannot change is masked.
    fn guard_tokens(&mut self, file: &Path, text: &str, has_cover: bool) {
        let has_token = mask_git_config(text.as_bytes()) != text.as_bytes();
        let is_held = has_cover
            && self.purpose == Purpose::Run
            && self.lets_write(file)
            && self.cover_over(file).is_none_or(|it| it.kind == GuardKind::Hold);
        if is_held && (has_token || is_git_config(file) || file.ends_with("config")) {
            self.repositories.configs.insert(file.into());
        }
        let guard = self.git_guard(GuardKind::Mask);
        if has_token && is_held {
            self.guards.add_path(file.into(), guard);
        } else if has_token {
            self.guard_existing(file.into(), guard);
        }
    }

    pub(super) fn hold_hooks_paths(&mut self, top: &Path, own: &[String]) -> Result<(), Error> {
        for value in [own, &self.users_hooks_paths.clone()].concat() {
            let hooks = self.configured_path(top, &value);
            if value.is_empty()
                || !self.is_changeable(&resolve_partly(&hooks).0.path)
                    && !self.is_changeable(&hooks)
            {
                continue;
            }
            if self.workspace.root.starts_with(&hooks) {
                let hooks = plain_path(hooks);
                self.warnings
                    .push(format!("git takes its hooks from {hooks}, so they are not held"));
                continue;
            }
            self.guard_path(&hooks, self.git_guard(GuardKind::Hold))?;
            self.hold_linked_hooks(&hooks)?;
        }
        Ok(())
    }

    /// A hook is often a link to a script in the work tree.
    pub(super) fn hold_linked_hooks(&mut self, hooks: &Path) -> Result<(), Error> {
        for link in entries(hooks, std::fs::FileType::is_symlink)? {
            if let Ok(target) = std::fs::read_link(&link) {
                self.guard_path(&hooks.join(target), self.git_guard(GuardKind::Hold))?;
            }
        }
        Ok(())
    }
}
