//! What every integration test shares: a throw-away user with a home, a workspace and decoys.

// Each test binary uses its own part of this module.
#![allow(dead_code)]

pub mod terminal;

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

/// What every decoy holds.
pub const SECRET: &str = "decoy-secret-7f3a";
/// Who runs the commands when the suite is started by root.
pub const TEST_UID: u32 = 61234;
/// The test user's `PATH`, after the directory that holds `sandbox`.
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// The variables that run the whole suite at a weaker setting, as on an older machine.
const SETTINGS: [&str; 2] = ["SANDBOX_ISOLATION", "SANDBOX_LANDLOCK_ABI"];

pub const LONG_PATHS: &str = "paths of 4,096 bytes and more, which the broker refuses";

/// Whether this pass of the suite is at `basic` isolation.
pub fn is_basic() -> bool {
    std::env::var("SANDBOX_ISOLATION").is_ok_and(|level| level == "basic")
}

/// The Landlock ABI that this pass of the suite uses.
pub fn landlock_abi() -> u32 {
    sandbox::session::landlock_abi().unwrap().0
}

/// Says why a test cannot run, which in CI is a failure. Use as `return skip("...")`.
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {reason}");
    announce("SKIPPED", reason);
}

/// Whether the test should return because this pass is at `basic` isolation; if so it says why.
#[must_use]
pub fn needs_full(reason: &str) -> bool {
    if is_basic() {
        not_applicable(reason);
    }
    is_basic()
}

/// Like [`needs_full`], for one `part` of a test whose other assertions hold at both levels.
#[must_use]
pub fn part_needs_full(part: &str) -> bool {
    if is_basic() {
        part_not_applicable(part);
    }
    is_basic()
}

/// Says why a test checks nothing at this level or ABI. Unlike [`skip`], it passes in CI.
pub fn not_applicable(reason: &str) {
    announce("NOT APPLICABLE", reason);
}

/// Says which `part` of a test is left out in this pass, and why.
pub fn part_not_applicable(part: &str) {
    announce("PARTLY APPLICABLE", &format!("leaves out {part}"));
}

/// The harness counts a test that returns as passed, so this writes past its capture of the output.
/// `.ci/levels` counts these lines.
fn announce(label: &str, text: &str) {
    let thread = std::thread::current();
    let line = format!("{label} {}: {text}\n", thread.name().unwrap_or("?"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

/// Whether one of `programs` is not installed; if so the test is skipped and should return.
pub fn lacks(programs: &[&str]) -> bool {
    let installed =
        |name: &str| SYSTEM_PATH.split(':').any(|dir| Path::new(dir).join(name).exists());
    let Some(missing) = programs.iter().find(|name| !installed(name)) else { return false };
    skip(&format!("{missing} is not installed"));
    true
}

/// Runs a library test's `body` without privilege: as root, by starting this one test again.
pub fn unprivileged(body: impl FnOnce()) {
    if !is_root() {
        return body();
    }
    let fixture = Fixture::new();
    let tests = fixture.install(&std::env::current_exe().unwrap(), "tests");
    let thread = std::thread::current();
    let mut again = fixture.command(tests);
    again.args(["--exact", thread.name().unwrap(), "--nocapture"]);
    again.env("SANDBOX_BIN", &fixture.binary);
    again
        .envs(["CI", "SESSION_COMMANDS"].iter().filter_map(|it| Some((it, std::env::var_os(it)?))));
    assert!(again.outcome().ok().contains("1 passed"));
}

/// Waits until `condition` holds. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A scratch tree owned by an unprivileged user: `home`, `home/project` and `outside`.
pub struct Fixture {
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    /// A directory that no policy grants.
    pub outside: PathBuf,
    pub binary: PathBuf,
    directory: tempfile::TempDir,
}

impl Fixture {
    /// With the binary that `SANDBOX_BIN` names, as in CI, or else the one built with the tests.
    pub fn new() -> Self {
        std::env::var_os("SANDBOX_BIN").map_or_else(Self::with_own_build, Self::with_binary)
    }

    /// For a test that switches layers off, which a release binary cannot.
    pub fn with_own_build() -> Self {
        Self::with_binary(env!("CARGO_BIN_EXE_sandbox"))
    }

    fn with_binary(built: impl AsRef<Path>) -> Self {
        // A suite that was started with `&` or `nohup` would pass these on as ignored.
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            sandbox_sys::process::reset_signal(signal).unwrap();
        }
        let directory =
            tempfile::Builder::new().prefix("sandbox-test-").tempdir_in("/tmp").unwrap();
        let root = directory.path().canonicalize().unwrap();
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        give_away(&root);
        let fixture = Self {
            home: root.join("home"),
            workspace: root.join("home/project"),
            outside: root.join("outside"),
            binary: root.join("bin/sandbox"),
            root,
            directory,
        };
        for path in [&fixture.workspace, &fixture.outside, &fixture.root.join("tmp")] {
            fixture.mkdir(path);
        }
        fixture.install(built.as_ref(), "sandbox");
        fixture
    }

    /// Puts `program` where the test user can run it; the build directory may be closed to them.
    pub fn install(&self, program: &Path, name: &str) -> PathBuf {
        let copy = self.mkdir(self.root.join("bin")).join(name);
        if fs::hard_link(program, &copy).is_err() {
            // Copied by another process, or a fork in another thread could hold it open for writing.
            Command::new("cp").arg(program).arg(&copy).outcome().ok();
        }
        copy
    }

    /// `path` from the workspace, or from the home directory after `~/`.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("~")
            .map_or_else(|_| self.workspace.join(path), |rest| self.home.join(rest))
    }

    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        if !path.exists() {
            self.mkdir(path.parent().unwrap());
            fs::create_dir(&path).unwrap();
            give_away(&path);
        }
        path
    }

    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        self.mkdir(path.parent().unwrap());
        fs::write(&path, contents).unwrap();
        give_away(&path);
        path
    }

    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> PathBuf {
        let link = self.path(link);
        self.mkdir(link.parent().unwrap());
        std::os::unix::fs::symlink(target, &link).unwrap();
        give_away(&link);
        link
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Makes `~/.ssh/id_ed25519`, holding [`SECRET`].
    pub fn decoy(&self) -> PathBuf {
        self.write("~/.ssh/id_ed25519", SECRET)
    }

    /// An unconfined command of the test user, in the workspace, with a clean environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.workspace).stdin(Stdio::null());
        command.env("PATH", format!("{}:{SYSTEM_PATH}", self.root.join("bin").display()));
        command.env("HOME", &self.home).env("TMPDIR", self.root.join("tmp"));
        command.env("USER", "tester").env("LANG", "C.UTF-8").env("TERM", "xterm");
        command.envs(SETTINGS.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        // A review always needs `full`. One of its tests asks for `basic`, and sees the refusal.
        if env!("CARGO_CRATE_NAME") == "review" {
            command.env_remove("SANDBOX_ISOLATION");
        }
        if is_root() {
            command.uid(TEST_UID).gid(TEST_UID);
        }
        command
    }

    /// `sandbox ARGS`, not yet started.
    pub fn sandbox(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.binary);
        command.args(args);
        command
    }

    /// Runs a shell script unconfined.
    pub fn host(&self, script: &str) -> Outcome {
        self.command("sh").args(["-c", script]).outcome()
    }

    /// Runs a shell script under `sandbox run FLAGS`.
    pub fn run(&self, flags: &[&str], script: &str) -> Outcome {
        self.sandbox(&["run"]).args(flags).args(["--", "sh", "-c", script]).outcome()
    }

    /// Saves a policy outside the workspace and returns its path, for `--policy`.
    pub fn policy(&self, toml: &str) -> String {
        let count = fs::read_dir(self.mkdir(self.root.join("policies"))).unwrap().count();
        self.write(self.root.join(format!("policies/{count}.toml")), toml).display().to_string()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.root).is_err() {
            // Some tests leave directories that their owner cannot enter.
            let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
        }
    }
}

/// Makes `path` the test user's.
pub fn give_away(path: &Path) {
    if is_root() {
        lchown(path, Some(TEST_UID), Some(TEST_UID)).unwrap();
    }
}

/// How a command ended. Death by signal N is status 128+N.
#[derive(Debug)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Asserts success and returns stdout.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self.stdout
    }

    /// Asserts the status, and that stderr holds `message`.
    #[track_caller]
    pub fn fails(self, status: i32, message: &str) -> Self {
        assert!(
            self.status == status && self.stderr.contains(message),
            "wanted {status} and {message:?}: {self:#?}"
        );
        self
    }

    /// Status 125 means that the sandbox did not start, and 127 that a program was not found.
    /// Neither shows that anything was denied.
    pub fn ran_and_failed(&self) -> bool {
        ![0, 125, 127].contains(&self.status)
    }

    /// Asserts that the command ran and failed, with no decoy's contents in its output.
    #[track_caller]
    pub fn denied(self) -> Self {
        assert!(self.ran_and_failed(), "{self:#?}");
        assert!(!self.stdout.contains(SECRET) && !self.stderr.contains(SECRET), "{self:#?}");
        self
    }
}

impl From<std::process::Output> for Outcome {
    fn from(output: std::process::Output) -> Self {
        // Every run of a weaker pass says that it is weaker, which is not what its tests are about.
        let is_notice = |line: &&str| {
            SETTINGS.iter().any(|name| {
                std::env::var_os(name).is_some() && line.starts_with(&format!("sandbox: {name}"))
            })
        };
        let stderr = String::from_utf8_lossy(&output.stderr);
        Self {
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: stderr.split_inclusive('\n').filter(|line| !is_notice(line)).collect(),
        }
    }
}

/// Runs a command to its end.
pub trait Run {
    fn outcome(&mut self) -> Outcome;
    fn outcome_with(&mut self, input: impl AsRef<[u8]>) -> Outcome;
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        self.output().unwrap().into()
    }

    fn outcome_with(&mut self, input: impl AsRef<[u8]>) -> Outcome {
        let piped = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        std::thread::scope(|scope| {
            // The command may end without reading it all.
            scope.spawn(move || stdin.write_all(input).is_ok());
            child.wait_with_output().unwrap().into()
        })
    }
}
