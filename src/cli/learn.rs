//! `sandbox learn`

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_confine::Error;
use sandbox_policy::{Origin, Plan, Policy, WORKSPACE_POLICY};

use super::flags::PolicyFlags;
use crate::explain::learn::{HEADING, Lesson};
use crate::explain::{self, Untraced};
use crate::text::{plain_path, say, shell_word};

const OUTPUT: Origin = Origin::Flag("--output");

#[derive(clap::Args)]
pub struct Args {
    /// Write the policy to FILE [default: stdout, with the command's output on stderr]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

pub fn main(args: Args) -> ExitCode {
    match learn(&args) {
        Ok(status) => status.into(),
        Err(error) => {
            say(&error);
            error.status.into()
        }
    }
}

fn learn(args: &Args) -> Result<u8, Error> {
    let mut policy = args.policy.policy_asking(&args.command, &|_| false)?;
    let named = args.output.clone().filter(|path| path != "-" && path != "/dev/stdout");
    let behind_stdout = fs::read_link("/proc/self/fd/1").ok().filter(|path| path.is_file());
    if let Some(path) = named.as_ref().or(behind_stdout.as_ref()) {
        policy.outputs.push(OUTPUT.with(path.clone()));
    }
    let plan = crate::session::ready(|| Plan::new(&policy))?;
    let output = match &named {
        Some(path) => Output::file(path, &policy, &plan)?,
        None => Output::stdout(behind_stdout.filter(|path| plan.lets_write(path)))
            .map_err(|error| Error::failed_to("use stdout", error))?,
    };
    let (ended, denials) = explain::run(&plan, &args.command, Untraced::Refuse, None);
    let Some(denials) = denials else {
        output.abandon();
        return ended.map(|ended| ended.outcome.status());
    };
    let status = match ended {
        Ok(ended) => ended.outcome.status(),
        Err(error) => {
            say(&error);
            error.status
        }
    };
    let lesson = Lesson::new(&plan, &denials);
    output.write(&lesson.toml(&args.command, &extends(args, &policy)))?;
    say(advice(args, &policy, &lesson, status));
    Ok(status)
}

/// The policies that the learned one extends. The workspace's sandbox.toml is left out, since
/// `extends` would skip its trust check.
fn extends(args: &Args, policy: &Policy) -> Vec<PathBuf> {
    if args.policy.policy.is_empty() {
        let overrides = args.policy.overrides();
        let name = args.command.first().and_then(|program| overrides.builtin_for(program));
        return Vec::from_iter(name.map(PathBuf::from));
    }
    let file = |name: &Path| {
        let source = policy.sources.iter().find(|source| Path::new(&source.name) == name)?;
        source.path.clone()
    };
    args.policy.policy.iter().map(|name| file(name).unwrap_or(name.clone())).collect()
}

fn advice(args: &Args, policy: &Policy, lesson: &Lesson, status: u8) -> String {
    const SHOWN: usize = 20;
    let mut lines = vec![match lesson.suggestions() {
        0 => "learned nothing to add".to_owned(),
        1 => "learned 1 entry; check it, since the command chose what to try".into(),
        count => {
            format!("learned {count} entries; check them, since the command chose what to try")
        }
    }];
    lines.extend(lesson.policies().map(|fix| format!("a built-in policy fits: {fix}")));
    lines.extend(lesson.refused.iter().take(SHOWN).map(|line| format!("refused: {line}")));
    if lesson.refused.len() > SHOWN {
        lines.push("the policy lists more refusals".into());
    }
    lines.extend(lesson.blind_spots.iter().cloned());
    if lesson.suggestions() > 0 {
        let file = args
            .output
            .as_ref()
            .map_or("FILE".into(), |path| shell_word(Path::new(".").join(path)));
        let has_own = args.policy.policy.is_empty()
            && policy.sources.iter().any(|source| source.path.is_some());
        lines.push(match has_own {
            true => format!(
                "to use it, copy the entries into {WORKSPACE_POLICY} and run `sandbox policy trust`"
            ),
            false => format!("to use it, run with `--policy {file}` and your other flags"),
        });
        if status != 0 {
            lines.push("the command failed, and may need more once it gets further; learn again with these entries".into());
        }
    }
    lines.join("\n  ")
}

/// Where the policy is written. The command must not be able to write there itself.
struct Output {
    file: File,
    /// Present for a regular file that is ours to replace, or that the command could reach.
    path: Option<PathBuf>,
    /// How much of that file is not ours to replace.
    keep: u64,
    is_new: bool,
}

impl Output {
    fn file(path: &Path, policy: &Policy, plan: &Plan) -> Result<Self, Error> {
        let path = plan.output_path(path, &OUTPUT)?;
        let name = plain_path(&path);
        let failed = |error| Error::new(format!("cannot write {name}: {error}"));
        let mut in_use =
            policy.sources.iter().filter_map(|source| source.path.as_ref()?.canonicalize().ok());
        if in_use.any(|source| source == path) {
            return Err(Error::new(format!(
                "{name} is a policy of this run; give --output another file"
            )));
        }
        let is_new = !path.exists();
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).custom_flags(libc::O_NOCTTY);
        let file = options.open(&path).map_err(failed)?;
        let path = if path.is_file() { Some(path) } else { None };
        if path.is_some() {
            let mut start = Vec::new();
            (&file).take(HEADING.len() as u64).read_to_end(&mut start).map_err(failed)?;
            if !start.is_empty() && start != HEADING.as_bytes() {
                return Err(Error::new(format!(
                    "{name} exists and is not a learned policy; remove it, or give --output another file"
                )));
            }
        }
        Ok(Self { file, path, keep: 0, is_new })
    }

    /// `path` is the file behind stdout, if the command could reach it.
    fn stdout(path: Option<PathBuf>) -> io::Result<Self> {
        let file = File::from(rustix::stdio::stdout().try_clone_to_owned()?);
        rustix::stdio::dup2_stdout(io::stderr())?;
        let stream = file.metadata()?;
        let is_also_stderr =
            fs::metadata("/proc/self/fd/2").is_ok_and(|other| is_same(&stream, &other));
        Ok(Self {
            file,
            path: if is_also_stderr { None } else { path },
            keep: stream.len(),
            is_new: false,
        })
    }

    fn abandon(self) {
        if self.is_new
            && let Some(path) = self.path
        {
            let _ = fs::remove_file(path);
        }
    }

    fn write(mut self, text: &str) -> Result<(), Error> {
        let mut write = || {
            // The host, or a command in another run, may have replaced it.
            if let Some(path) = &self.path {
                let ours = self.file.metadata()?;
                if !path.symlink_metadata().is_ok_and(|now| is_same(&now, &ours)) {
                    let name = plain_path(path);
                    return Err(io::Error::other(format!(
                        "{name} was replaced during the run; do not use it"
                    )));
                }
                self.file.set_len(self.keep)?;
                self.file.seek(io::SeekFrom::End(0))?;
            }
            self.file.write_all(text.as_bytes())
        };
        write().map_err(|error| Error::new(format!("cannot write the policy: {error}")))
    }
}

fn is_same(a: &fs::Metadata, b: &fs::Metadata) -> bool {
    (a.dev(), a.ino()) == (b.dev(), b.ino())
}
