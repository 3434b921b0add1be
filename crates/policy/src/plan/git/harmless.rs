//! The settings that may go from a command's git configuration to the host's, by allow-list.

use std::path::Path;

use sandbox_guard::mask::STAND_IN;
use sandbox_sys::resolve::resolve;

use super::config::{Changes, Key};
use super::repository::git_directories;

/// Keys with no subsection whose value is a word, and never a program or a place.
const WORDS: [(&str, &[&str]); 13] = [
    (
        "core",
        &[
            "repositoryformatversion",
            "filemode",
            "symlinks",
            "ignorecase",
            "precomposeunicode",
            "logallrefupdates",
            "autocrlf",
            "eol",
            "safecrlf",
            "quotepath",
            "untrackedcache",
            "commitgraph",
            "sparsecheckout",
            "sparsecheckoutcone",
        ],
    ),
    ("extensions", &["worktreeconfig", "relativeworktrees"]),
    ("index", &["sparse", "version"]),
    ("pull", &["rebase", "ff"]),
    ("fetch", &["prune"]),
    ("merge", &["ff", "conflictstyle"]),
    ("rebase", &["autostash", "autosquash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("push", &["autosetupremote"]),
    ("gc", &["auto"]),
    ("advice", &["detachedhead"]),
    ("lfs", &["repositoryformatversion"]),
    ("init", &["defaultbranch"]),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Harmless,
    /// It runs nothing, but could send the next fetch or push to a new place.
    Redirects,
    /// It may name a program.
    Unknown,
}

/// The file whose changes are judged.
pub struct Judge<'a> {
    pub git_dir: &'a Path,
    /// The one that it had before the run.
    pub work_tree: Option<&'a Path>,
    /// The settings that the host has, and those that the command has.
    pub hosts: &'a Changes,
    pub commands: &'a Changes,
    /// Whether the command made the repository.
    pub is_new: bool,
    /// For a submodule's place, where the host's git fetches unasked.
    pub is_submodule: bool,
    /// The submodules' addresses that the user had before the run.
    pub known_urls: &'a [String],
}

impl Judge<'_> {
    /// No `values` means that the key is removed.
    pub fn verdict(&self, key: &Key, values: &[String]) -> Verdict {
        let all = |test: &dyn Fn(&str) -> bool| values.iter().all(|value| test(value));
        if !all(&is_real_text) || !key.subsection.as_deref().is_none_or(is_real_text) {
            return Verdict::Unknown;
        }
        let name = &*key.name;
        let (is_harmless, otherwise) = match (&*key.section, key.subsection.as_deref(), name) {
            ("branch", Some(branch), "remote" | "merge") => {
                let mut remotes = self.values(self.commands, "branch", branch, "remote").iter();
                let is_known = remotes.all(|it| it == "." || self.has_remote(it));
                (is_known && all(&is_no_option), Verdict::Redirects)
            }
            ("remote", Some(remote), "fetch") => {
                let place = format!(":refs/remotes/{remote}/");
                let is_kept = !self.values(self.commands, "remote", remote, "url").is_empty();
                let is_tracking =
                    all(&|it| is_no_option(it) && (self.is_new || it.contains(&place)));
                (is_kept && self.has_remote(remote) && is_tracking, Verdict::Redirects)
            }
            ("remote" | "submodule", Some(_), "url") if all(&is_plain_url) => {
                let is_ours = key.section == "submodule" || self.is_new;
                (is_ours && self.are_known(values), Verdict::Redirects)
            }
            _ => (self.is_plain_setting(key, values), Verdict::Unknown),
        };
        if is_harmless { Verdict::Harmless } else { otherwise }
    }

    fn is_plain_setting(&self, key: &Key, values: &[String]) -> bool {
        let all = |test: &dyn Fn(&str) -> bool| values.iter().all(|value| test(value));
        match (&*key.section, key.subsection.is_some(), &*key.name) {
            ("core", false, "worktree") => all(&|it| self.is_own_work_tree(it)),
            ("core", false, "bare") => all(&|it| it == "false" || self.is_new),
            ("user", false, "name" | "email") | ("commit" | "tag", false, "gpgsign") => self.is_new,
            ("extensions", false, "objectformat" | "refstorage") => self.is_new && all(&is_word),
            ("remote", true, "mirror") => self.is_new,
            ("remote", true, "promisor" | "partialclonefilter" | "tagopt" | "gh-resolved") => {
                // Git takes the name of a remote that has no address for one.
                key.subsection.as_ref().is_some_and(|name| self.has_remote(name))
                    && (key.name != "gh-resolved" || all(&|it| it == "base"))
            }
            ("branch", true, "description" | "vscode-merge-base" | "gh-merge-base")
            | ("submodule", _, "active") => true,
            ("branch", true, "rebase")
            | ("submodule", true, "update")
            | ("lfs", true, "access" | "locksverify") => all(&is_word),
            (section, false, name) => {
                WORDS.iter().any(|(it, names)| *it == section && names.contains(&name))
                    && all(&is_word)
            }
            _ => false,
        }
    }

    fn has_remote(&self, name: &str) -> bool {
        let own = self.values(self.commands, "remote", name, "url");
        let is_adopted = self.is_new && !own.is_empty() && own.iter().all(|it| is_plain_url(it));
        !self.values(self.hosts, "remote", name, "url").is_empty()
            || (is_adopted && self.are_known(own))
    }

    /// A repository of the command's own making has no place that the user expects.
    fn are_known(&self, urls: &[String]) -> bool {
        if urls.is_empty() || (self.is_new && !self.is_submodule) {
            return true;
        }
        urls.iter().all(|url| self.known_urls.contains(url))
    }

    /// Git writes a checkout there. So it is only for a submodule, reached by no link, and names
    /// this directory as its own.
    fn is_own_work_tree(&self, path: &str) -> bool {
        resolve(&self.git_dir.join(path)).is_ok_and(|top| {
            is_module(self.git_dir)
                && top.links.is_empty()
                && self.work_tree.is_none_or(|known| known == top.path)
                && !top.path.iter().any(|name| name == ".git")
                && git_directories(&top.path).first().is_some_and(|it| it == self.git_dir)
        })
    }

    fn values<'a>(&self, all: &'a Changes, section: &str, sub: &str, name: &str) -> &'a [String] {
        let key = Key { section: section.into(), subsection: Some(sub.into()), name: name.into() };
        all.get(&key).map_or(&[], Vec::as_slice)
    }
}

/// Whether `git_dir` is where another keeps a submodule's.
pub fn is_module(git_dir: &Path) -> bool {
    git_dir.ancestors().any(|it| it.ends_with("modules") && it.with_file_name("HEAD").exists())
}

/// What git makes of a submodule's `url`, which may start from `base`, its parent's own address.
pub fn absolute_url(base: &str, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.into();
    }
    let (mut base, mut rest, mut separator) = (base.trim_end_matches('/'), url, '/');
    while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
        if step == ".."
            && let Some(end) = base.rfind('/').or(base.rfind(':'))
        {
            separator = if base[end..].starts_with(':') { ':' } else { '/' };
            base = &base[..end];
        }
        rest = after;
    }
    format!("{base}{separator}{}", rest.trim_end_matches('/'))
}

fn is_real_text(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\n')
        && !text.contains(STAND_IN)
        && !text.contains(char::REPLACEMENT_CHARACTER)
}

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn is_no_option(text: &str) -> bool {
    !text.starts_with('-') && !text.contains(char::is_whitespace)
}

/// Git hands any other scheme, and `NAME::`, to a program of that name.
fn is_plain_url(url: &str) -> bool {
    let scheme = url.split_once("://").map(|(scheme, _)| scheme);
    !url.starts_with('-')
        && !url.contains("::")
        && scheme.is_none_or(|it| ["https", "http", "ssh", "git", "file"].contains(&it))
}

#[cfg(test)]
mod tests {
    use Verdict::{Harmless, Redirects, Unknown};

    use super::*;
    use crate::plan::git::config::Config;

    #[test]
    fn only_what_is_listed_is_harmless() {
        let host = "[remote \"origin\"]\nurl = https://a.test/app\n";
        for (added, for_old, for_new) in [
            ("[branch \"b\"]\nremote = origin\nmerge = refs/heads/b", Harmless, Harmless),
            (
                "[branch \"b\"]\nremote = https://b.test/x\nmerge = refs/heads/b",
                Redirects,
                Redirects,
            ),
            ("[branch \"b\"]\npushremote = origin", Unknown, Unknown),
            (
                "[remote \"b\"]\nurl = https://b.test/x\nfetch = +refs/heads/*:refs/remotes/b/*",
                Redirects,
                Harmless,
            ),
            ("[remote \"b\"]\nurl = ext::sh", Unknown, Unknown),
            ("[remote \"origin\"]\nuploadpack = sh", Unknown, Unknown),
            ("[remote \"origin\"]\nfetch = +refs/heads/*:refs/heads/*", Redirects, Harmless),
            ("[submodule \"s\"]\nurl = https://a.test/lib\nactive = true", Harmless, Harmless),
            ("[submodule \"s\"]\nurl = https://b.test/lib", Redirects, Harmless),
            ("[submodule \"s\"]\nupdate = !sh", Unknown, Unknown),
            ("[core]\nsparseCheckout = true", Harmless, Harmless),
            ("[core]\nfsmonitor = sh\nhooksPath = h\nworktree = hooks", Unknown, Unknown),
            ("[core.x]\nfilemode = true\n[include]\npath = x", Unknown, Unknown),
            ("[user]\nemail = a@b.test", Unknown, Harmless),
        ] {
            let (old, new) = (Config::parse(host), Config::parse(&format!("{host}{added}")));
            let known_urls = &[absolute_url("https://a.test/app", "../lib")];
            for (is_new, expected) in [(false, for_old), (true, for_new)] {
                let (hosts, commands, git_dir) = (&old.values(), &new.values(), Path::new("/none"));
                let judge = Judge {
                    git_dir,
                    work_tree: None,
                    hosts,
                    commands,
                    is_new,
                    is_submodule: false,
                    known_urls,
                };
                for (key, values) in old.changes_to(&new) {
                    assert_eq!(judge.verdict(&key, &values), expected, "{key:?}, new: {is_new}");
                }
            }
        }
        assert_eq!(absolute_url("git@a.test:app.git", "../lib.git"), "git@a.test:lib.git");
    }
}
