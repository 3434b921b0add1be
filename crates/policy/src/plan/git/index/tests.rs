//! Against indexes that git itself writes.

use std::process::Command;

use super::*;

struct Repository(tempfile::TempDir);

impl Repository {
    /// With three staged files, of which two share a long prefix.
    fn new(hash: &str) -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        repository.sh(&format!(
            "git init -q --object-format={hash}; d=$(printf 'd%.0s' $(seq 200)); mkdir $d
             printf one > $d/a; printf three > $d/b; printf '' > top; chmod 755 top; git add ."
        ));
        repository
    }

    fn sh(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.env_clear().env("HOME", self.0.path()).env("GIT_CONFIG_NOSYSTEM", "1");
        assert!(shell.current_dir(&self.0).args(["-ec", script]).status().unwrap().success());
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.0.path().join(".git/index")).unwrap()
    }

    fn contents(&self) -> Contents {
        Contents::parse(self.bytes()).unwrap()
    }
}

fn summary(contents: &Contents) -> Vec<(&str, u32, u32)> {
    let mut files = Vec::new();
    for file in &contents.tracked {
        files.push((file.path.file_name().unwrap().to_str().unwrap(), file.mode, file.size));
    }
    files
}

#[test]
fn every_version_and_hash_gives_the_same_files() {
    let all = [("a", 0o100644, 3), ("b", 0o100644, 5), ("top", 0o100755, 0)];
    for hash in ["sha1", "sha256"] {
        let repository = Repository::new(hash);
        let second = repository.contents();
        assert_eq!(summary(&second), all);

        repository.sh("git update-index --index-version 4");
        assert_eq!(repository.bytes()[7], 4);
        assert_eq!(summary(&repository.contents()), all);
        assert_eq!(repository.contents().tracked[1].path, second.tracked[1].path);
        assert_eq!(repository.contents().digest, second.digest);

        repository.sh("git update-index --index-version 3 --skip-worktree top");
        assert_eq!(repository.bytes()[7], 3);
        assert_eq!(summary(&repository.contents()), all[..2]);
    }
}

#[test]
fn the_digest_follows_what_is_staged_and_nothing_else() {
    let repository = Repository::new("sha1");
    let staged = repository.contents().digest.unwrap();
    // Stored reviews hold this value.
    let hex: String = staged.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, "a970a8449790ee3bc6208a09887f2003e7f8c4710e024dcaa707e31b11af1153");

    repository.sh("touch -d 2001-01-01 top; git status > /dev/null; git write-tree > /dev/null");
    assert_eq!(repository.contents().digest, Some(staged));
    repository.sh("chmod 644 top; git add top");
    assert_ne!(repository.contents().digest, Some(staged));
}

#[test]
fn what_is_cut_split_or_leads_upwards_is_not_understood() {
    let repository = Repository::new("sha1");
    let mut bytes = repository.bytes();
    for length in 0..bytes.len() {
        assert!(Contents::parse(bytes[..length].into()).is_none(), "{length}");
    }
    let top = bytes.windows(4).position(|name| name == b"top\0").unwrap();
    bytes[top..top + 3].copy_from_slice(b"../");
    assert!(Contents::parse(bytes.clone()).is_none());

    repository.sh("git update-index --split-index");
    assert!(Contents::parse(repository.bytes()).is_none());
}

#[test]
fn damage_never_panics() {
    let repository = Repository::new("sha1");
    let mut rng = fastrand::Rng::with_seed(1);
    for version in [2, 4] {
        repository.sh(&format!("git update-index --index-version {version}"));
        let whole = repository.bytes();
        for _ in 0..2000 {
            let mut bytes = whole.clone();
            bytes[rng.usize(..whole.len())] = rng.u8(..);
            for file in Contents::parse(bytes.clone()).iter().flat_map(|contents| &contents.tracked)
            {
                assert!(file.path.is_relative() && !file.path.iter().any(|name| name == ".."));
            }
        }
    }
}

#[test]
fn the_entries_are_those_that_git_lists() {
    let split = "mkdir m; for n in $(seq 300); do echo $n > m/$n; done; git add m
        git config splitIndex.maxPercentChange 100; git update-index --split-index
        for n in $(seq 100 299); do echo > m/$n; done; echo > new; rm m/7; git add m new";
    let sparse = "git -c user.name=a -c user.email=a@b commit -qm a
        git sparse-checkout set --sparse-index other";
    let split_4 = format!("git update-index --index-version 4; {split}");
    for hash in ["sha1", "sha256"] {
        for script in [":", "git update-index --skip-worktree top", split, &split_4, sparse] {
            let repository = Repository::new(hash);
            repository.sh(&format!("{script}; git ls-files --stage --sparse > .git/listed"));
            let top = repository.0.path().canonicalize().unwrap();
            let index = Index { file: top.join(".git/index"), top, lists_closed_files: false };
            let mut listed = String::new();
            for Tracked { path, mode, object, .. } in index.entries().unwrap() {
                let hex: String = object.iter().map(|byte| format!("{byte:02x}")).collect();
                listed += &format!("{mode:06o} {hex} 0\t{}\n", path.display());
            }
            assert_eq!(listed, std::fs::read_to_string(index.top.join(".git/listed")).unwrap());

            repository.sh("echo damage > .git/index");
            assert!(index.entries().is_none());
            repository.sh("rm .git/index");
            assert!(index.entries().unwrap().is_empty());
        }
    }
}
