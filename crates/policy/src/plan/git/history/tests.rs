//! Against repositories that git itself writes.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use super::*;

const FILE: u32 = 0o100644;
/// Twelve versions of `d/f`, in trees large enough for deltas, and one on each side of them.
const PAST: &str = "mkdir d; for n in $(seq 30); do echo $n > d/$n; done
    echo run > x; chmod 755 x; ln -s target l
    for n in $(seq 12); do echo v$n > d/f; git add .; git commit -qm $n; done
    git checkout -qb side; echo tagged > d/f; git commit -qam t; git tag -am t t
    git checkout -q main; git branch -qD side; rm .git/logs/HEAD
    echo stashed > d/f; git stash -q";

struct Repository {
    directory: tempfile::TempDir,
    since: SystemTime,
}

impl Repository {
    /// `script` ends before the run begins.
    fn new(hash: &str, script: &str) -> Self {
        let mut it = Self { directory: tempfile::tempdir().unwrap(), since: SystemTime::now() };
        it.sh(&format!("git init -qb main --object-format={hash}; {PAST}; {script}"));
        std::thread::sleep(Duration::from_millis(30));
        let (seconds, nanoseconds) = sandbox_sys::status::file_time();
        it.since = time(seconds, nanoseconds);
        it
    }

    fn sh(&self, script: &str) {
        let mut shell = Command::new("sh");
        shell.env_clear().env("HOME", self.directory.path()).env("GIT_CONFIG_NOSYSTEM", "1");
        shell.envs([("GIT_AUTHOR_NAME", "a"), ("GIT_COMMITTER_NAME", "a"), ("EMAIL", "a@b")]);
        let output = shell.current_dir(&self.directory).args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn path(&self, path: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(path)
    }

    fn open(&self, git_dir: &str, common: &str) -> History {
        History::open(&self.path(git_dir), &self.path(common), self.since)
    }

    fn had(&self, contents: &str) -> bool {
        self.open(".git", ".git").had("d/f".as_ref(), FILE, contents.as_bytes())
    }
}

fn time(seconds: i64, nanoseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(seconds as u64, nanoseconds as u32)
}

#[test]
fn a_commit_from_just_before_the_run_is_old_only_on_a_local_disk() {
    let mut repository = Repository::new("sha1", "git gc -q");
    let packs = fs::read_dir(repository.path(".git/objects/pack")).unwrap().flatten();
    let index = packs.map(|it| it.path()).find(|it| it.extension().unwrap() == "idx").unwrap();
    let status = index.metadata().unwrap();
    repository.since = time(status.ctime(), status.ctime_nsec());
    assert!(!repository.had("v12\n"));
    repository.since += Duration::from_nanos(1);
    assert_eq!(repository.had("v12\n"), sandbox_sys::status::is_local_disk(&index));
}

#[test]
fn old_commits_are_found_however_they_are_stored() {
    let by_name = "git -c repack.useDeltaBaseOffset=false repack -qadf";
    let long_offsets = "git gc -q; cd .git/objects/pack; rm *.idx
        git index-pack --index-version=2,64 $PWD/*.pack";
    let clone = "git clone -q --shared . c";
    for (hash, script, git_dir, common) in [
        ("sha1", ":", ".git", ".git"),
        ("sha1", "git gc -q", ".git", ".git"),
        ("sha1", by_name, ".git", ".git"),
        ("sha1", long_offsets, ".git", ".git"),
        ("sha1", "git worktree add -q w", ".git/worktrees/w", ".git"),
        ("sha1", clone, "c/.git", "c/.git"),
        ("sha256", ":", ".git", ".git"),
        ("sha256", by_name, ".git", ".git"),
    ] {
        let repository = Repository::new(hash, script);
        repository.sh("echo new > d/f; git commit -qam new");
        let mut history = repository.open(git_dir, common);
        for (path, mode, contents, expected) in [
            ("d/f", FILE, "v12\n", true),
            ("d/f", FILE, "new\n", false),
            ("d/f", FILE, "v1\n", true),
            ("d/f", FILE, "v7\r\n", true),
            ("d/f", FILE, "tagged\n", true),
            ("d/f", FILE, "stashed\n", script != clone),
            ("d/f", 0o100755, "v12\n", false),
            ("d/1", FILE, "v12\n", false),
            ("d/../d/f", FILE, "v12\n", false),
            ("d/f/g", FILE, "v12\n", false),
            ("x", 0o100755, "run\n", true),
            ("l", LINK, "target", true),
            ("l", FILE, "target", false),
        ] {
            let had = history.had(path.as_ref(), mode, contents.as_bytes());
            assert_eq!(had, expected, "{hash}, {script}: {path} {contents:?}");
        }
    }
}

#[test]
fn nothing_that_the_command_writes_vouches_for_a_file() {
    let start = "loose() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
        echo new > d/f; git commit -qam new";
    for script in [
        "cp -f $(loose HEAD) $(loose HEAD~)",
        "cp -f $(loose HEAD:d) $(loose HEAD~:d)",
        "touch -d 2001-01-01 $(loose HEAD)",
        "git gc -q; touch -d 2001-01-01 .git/objects/pack/*",
        "ln -sf $PWD/$(loose HEAD~) $(loose HEAD)",
        "f=$(loose HEAD); rm -f $f .git/HEAD; mkfifo $f .git/HEAD .git/objects/pack/a.idx",
    ] {
        let repository = Repository::new("sha1", ":");
        repository.sh(&format!("{start}; {script}"));
        assert!(!repository.had("new\n"), "{script}");
    }

    let repository =
        Repository::new("sha1", "git clone -q . c; cd c; echo other > d/f; git commit -qam other");
    repository.sh("echo $PWD/c/.git/objects > .git/objects/info/alternates
        git -C c rev-parse HEAD > .git/ORIG_HEAD");
    assert!(repository.had("v12\n") && !repository.had("other\n"));
}

#[test]
fn a_bomb_is_not_unpacked() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let zeros = vec![0; objects::MAX_OBJECT_BYTES + 8192];
    fs::write(&file, miniz_oxide::deflate::compress_to_vec_zlib(&zeros, 1)).unwrap();
    assert!(objects::inflate(file.as_file(), 0, &mut (1 << 30)).is_none());
}

#[test]
fn a_damaged_pack_never_panics() {
    let repository = Repository::new("sha1", "git gc -q; chmod u+w .git/objects/pack/*");
    let mut rng = fastrand::Rng::with_seed(1);
    for entry in fs::read_dir(repository.path(".git/objects/pack")).unwrap() {
        let path = entry.unwrap().path();
        let whole = fs::read(&path).unwrap();
        for _ in 0..60 {
            let mut bytes = whole.clone();
            for _ in 0..8 {
                bytes[rng.usize(..whole.len())] = rng.u8(..);
            }
            fs::write(&path, bytes).unwrap();
            let since = SystemTime::now() + Duration::from_secs(60);
            let git_dir = repository.path(".git");
            assert!(!History::open(&git_dir, &git_dir, since).had("d/f".as_ref(), FILE, b"new\n"));
        }
        fs::write(&path, whole).unwrap();
    }
}

#[test]
fn a_blob_is_known_by_its_name() {
    let id = parse_id(b"ce013625030ba8dba906f756967f9e9ca394464a").unwrap();
    for (contents, expected) in [("hello\n", true), ("hello\r\n", true), ("hello\r\r\n", false)] {
        assert_eq!(is_blob(&id, contents.as_bytes()), expected, "{contents:?}");
    }
    assert!(!is_blob(&[], b"") && !is_blob(&id[..19], b"hello\n"));
}
