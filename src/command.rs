//! Runs a program in a sandbox, from any thread.
//!
//! Namespaces can be entered only by a process with one thread, so each run starts a fresh
//! launcher process, and no Rust runs between its fork and exec.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use sandbox_sys::search_path;

/// The launcher takes `--env NAME` from the variable with this prefix, if there is one. So a
/// value neither shows in the process list nor, like `LD_PRELOAD`, acts on the launcher itself.
pub(crate) const VALUE_PREFIX: &str = "SANDBOX_VALUE_OF_";
pub(crate) const LAUNCHER: &str = "sandbox";

pub(crate) static IS_OWN_LAUNCHER: AtomicBool = AtomicBool::new(false);

/// A program to run confined, built like a [`std::process::Command`].
///
/// The exit status is that of `sandbox run`: the program's own, 124 after a timeout, 125 if the
/// sandbox failed or refused, 126 or 127 if the program could not be run, 128+N for signal N.
///
/// ```standalone_crate
/// # #[cfg(feature = "cli")] {
/// # sandbox::init();
/// # let project = tempfile::tempdir()?;
/// let output = sandbox::Command::new("touch").arg("new").workspace(&project).output()?;
/// assert!(output.status.success() && project.path().join("new").exists());
/// # }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Command {
    words: Vec<OsString>,
    options: Options,
    directory: Option<PathBuf>,
    streams: [Option<Stdio>; 3],
}

/// What a launcher is told.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub flags: Vec<OsString>,
    pub values: Vec<(OsString, OsString)>,
    pub launcher: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        // What the user has answered for their own runs does not widen a program's.
        Self { flags: vec!["--no-repo".into()], values: Vec::new(), launcher: None }
    }
}

impl Options {
    pub fn add_flag(&mut self, name: &str, value: &OsStr) {
        self.flags.push(OsString::from_iter([format!("--{name}=").as_ref(), value]));
    }

    pub fn set_value(&mut self, name: &OsStr, value: &OsStr) {
        self.values.push((OsString::from_iter([VALUE_PREFIX.as_ref(), name]), value.into()));
    }

    pub fn command(&self, verb: &str) -> io::Result<process::Command> {
        let mut command = launcher(self.launcher.as_deref())?;
        command.arg(verb).args(&self.flags).envs(self.values.clone());
        Ok(command)
    }
}

/// The methods of a builder that has `options`.
macro_rules! policy_methods {
    () => {
        /// Applies a policy: the name of one, or the path of a file.
        pub fn policy(&mut self, policy: impl AsRef<Path>) -> &mut Self {
            self.flag("policy", policy.as_ref())
        }

        /// Applies a policy that is shaped like the TOML, such as one made by `serde_json::json!`.
        pub fn policy_object(&mut self, policy: &serde_json::Value) -> &mut Self {
            let variable = format!("SANDBOX_POLICY_{}", self.options.values.len());
            self.options.values.push((variable.clone().into(), policy.to_string().into()));
            self.flag("policy", format!("json:{variable}"))
        }

        /// Sets the workspace. The default is the current directory.
        pub fn workspace(&mut self, directory: impl AsRef<Path>) -> &mut Self {
            self.flag("workspace", directory.as_ref())
        }

        /// Makes the whole work tree of the git repository around the workspace the workspace.
        pub fn repo(&mut self) -> &mut Self {
            self.options.flags.push("--repo".into());
            self
        }

        /// Lets nothing change the workspace.
        pub fn read_only(&mut self) -> &mut Self {
            self.options.flags.push("--read-only".into());
            self
        }

        /// Allows reading and executing `path`.
        pub fn read(&mut self, path: impl AsRef<Path>) -> &mut Self {
            self.flag("read", path.as_ref())
        }

        /// Allows changing `path`.
        pub fn write(&mut self, path: impl AsRef<Path>) -> &mut Self {
            self.flag("write", path.as_ref())
        }

        /// Keeps what matches the gitignore `pattern` from changing.
        pub fn protect(&mut self, pattern: &str) -> &mut Self {
            self.flag("protect", pattern)
        }

        /// Keeps what matches the gitignore `pattern` from being read or changed.
        pub fn hide(&mut self, pattern: &str) -> &mut Self {
            self.flag("hide", pattern)
        }

        /// Shows what matches the gitignore `pattern` with its secret values replaced.
        pub fn mask(&mut self, pattern: &str) -> &mut Self {
            self.flag("mask", pattern)
        }

        /// Lets the program change only its own version of what matches the gitignore `pattern`.
        pub fn hold(&mut self, pattern: &str) -> &mut Self {
            self.flag("hold", pattern)
        }

        /// Allows connections to `HOST` or `HOST:PORT`.
        pub fn allow_host(&mut self, host: &str) -> &mut Self {
            self.flag("allow-host", host)
        }

        /// Ends each program, and all that it started, after `duration`.
        pub fn timeout(&mut self, duration: std::time::Duration) -> &mut Self {
            self.flag("timeout", duration.as_secs_f64().to_string())
        }

        /// Sets a variable for the program.
        pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
            self.options.set_value(name.as_ref(), value.as_ref());
            self.flag("env", name)
        }

        /// Gives any other flag of `sandbox run` its value, as in `flag("isolation", "full")`.
        pub fn flag(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
            self.options.add_flag(name, value.as_ref());
            self
        }

        /// Names the `sandbox` binary. The default is this program after `init`, otherwise
        /// `$SANDBOX_BIN`, otherwise `sandbox` on `PATH`.
        pub fn launcher(&mut self, path: impl AsRef<Path>) -> &mut Self {
            self.options.launcher = Some(path.as_ref().into());
            self
        }
    };
}
pub(crate) use policy_methods;

impl Command {
    /// Starts building a run of `program`, under the policy that `sandbox run` would choose.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let words = vec![program.as_ref().into()];
        Self { words, options: Options::default(), directory: None, streams: Default::default() }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.words.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    policy_methods!();

    /// Sets the directory that the program starts in, and that relative paths start at.
    pub fn current_dir(&mut self, directory: impl AsRef<Path>) -> &mut Self {
        self.directory = Some(directory.as_ref().into());
        self
    }

    /// Sets the standard input of the next run.
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = Some(stream.into());
        self
    }

    /// Sets the standard output of the next run.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = Some(stream.into());
        self
    }

    /// Sets the standard error of the next run.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = Some(stream.into());
        self
    }

    /// Starts the run. Killing the returned process ends everything in the sandbox.
    pub fn spawn(&mut self) -> io::Result<Child> {
        self.prepare()?.spawn()
    }

    /// Runs the program to its end.
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        self.prepare()?.status()
    }

    /// Runs the program to its end, and collects its output.
    pub fn output(&mut self) -> io::Result<Output> {
        self.prepare()?.output()
    }

    fn prepare(&mut self) -> io::Result<process::Command> {
        let mut command = self.options.command("run")?;
        command.arg("--").args(&self.words);
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        let [stdin, stdout, stderr] = std::mem::take(&mut self.streams);
        if let Some(stream) = stdin {
            command.stdin(stream);
        }
        if let Some(stream) = stdout {
            command.stdout(stream);
        }
        if let Some(stream) = stderr {
            command.stderr(stream);
        }
        Ok(command)
    }
}

/// The launcher, with no arguments yet.
pub(crate) fn launcher(named: Option<&Path>) -> io::Result<process::Command> {
    if named.is_none() && IS_OWN_LAUNCHER.load(Ordering::Relaxed) {
        return Ok(ourselves());
    }
    let path = if let Some(path) = named {
        path.into()
    } else if let Some(path) = std::env::var_os("SANDBOX_BIN") {
        path.into()
    } else if let Some(path) = launcher_on_path() {
        path
    } else {
        let missing = "the `sandbox` binary is not on PATH; install it, set SANDBOX_BIN, or call sandbox::init() first in main";
        return Err(io::Error::new(io::ErrorKind::NotFound, missing));
    };
    Ok(process::Command::new(std::path::absolute(path)?))
}

/// No workspace is known here, so no directory is distrusted. Relative entries are still skipped.
fn launcher_on_path() -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    Some(search_path::programs(LAUNCHER.as_ref(), &path, &|_| false).next()?.path)
}

/// A fresh copy of the running launcher, even if its file has been replaced since.
pub(crate) fn ourselves() -> process::Command {
    let mut command = process::Command::new("/proc/self/exe");
    command.arg0(LAUNCHER);
    command
}
