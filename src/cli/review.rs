//! `sandbox review`.

mod print;
pub mod run;

use std::io::{self, IsTerminal, Write};
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Subcommand;
use serde_json::json;

use crate::review::{self, Applied, AttributeHelper, Recovered, Request, Review, Store};
use crate::text::{plain_json, plain_path, say};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// List the pending reviews of all workspaces
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what applying would change
    Diff {
        #[command(flatten)]
        which: Which,
        /// Show one line for each file
        #[arg(long, group = "format")]
        stat: bool,
        /// Print JSON
        #[arg(long, group = "format")]
        json: bool,
        /// Escape nothing, for `git apply`; refused on a terminal
        #[arg(long, group = "format")]
        raw: bool,
    },
    /// Write the changes to the workspace
    Apply {
        #[command(flatten)]
        which: Which,
        /// Overwrite files that also changed outside the sandbox
        #[arg(long)]
        force: bool,
        /// Apply only these files and directories, and keep the rest pending
        #[arg(last = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// Throw the changes away
    Discard {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(clap::Args)]
struct Which {
    /// The review [default: this workspace's newest]
    id: Option<String>,
}

impl Which {
    fn id(&self, store: &Store) -> Outcome<String> {
        match &self.id {
            Some(id) => Ok(id.clone()),
            None => Ok(store.newest(&std::env::current_dir()?, true)?),
        }
    }
}

pub fn main(args: Args) -> ExitCode {
    match execute(args.verb) {
        Err(error) if !is_broken_pipe(&*error) => {
            say(error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whether the reader of our output has closed it, as `head` does.
fn is_broken_pipe(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn execute(verb: Verb) -> Outcome {
    let helper = match verb {
        Verb::Apply { .. } => Some(AttributeHelper::start()?),
        _ => None,
    };
    review::gain_access_to_own_files();
    let store = Store::open()?;
    // Chosen before recovery: if that finishes the newest review, an older one must not take its place.
    let id = match &verb {
        Verb::List { .. } => Ok(String::new()),
        Verb::Diff { which, .. } | Verb::Apply { which, .. } | Verb::Discard { which } => {
            which.id(&store)
        }
    };
    let finished = recover(&store)?;
    let id = id?;
    match verb {
        Verb::Discard { .. } if finished.contains(&id) => {
            Err(format!("review {id} is applied, and cannot be discarded").into())
        }
        _ if finished.contains(&id) => Ok(()),
        Verb::List { json } => list(&store, json),
        Verb::Diff { stat, json, raw, .. } => {
            let mut review = store.current(&id)?;
            let changes = review.changes()?;
            let show = if stat {
                print::stat
            } else if json {
                print::json
            } else if raw {
                print::raw
            } else {
                print::diff
            };
            show(&review, &changes)
        }
        Verb::Apply { force, paths, .. } => {
            let review = store.current(&id)?;
            let paths = paths.iter().map(|path| from_workspace(review.workspace(), path)).collect();
            let helper = helper.as_ref().ok_or("the helper for attributes was not started")?;
            apply(review, &Request { paths, force, helper })
        }
        Verb::Discard { .. } => {
            let kept = store.discard(&id)?;
            say(format_args!("discarded review {id}"));
            if let Some(kept) = kept.map(plain_path) {
                say(format_args!("what was moved out of your tree may be yours, and is in {kept}"));
            }
            Ok(())
        }
    }
}

/// Ends interrupted applies, and returns the ids of the reviews that are gone as a result.
fn recover(store: &Store) -> Outcome<Vec<String>> {
    let mut finished = Vec::new();
    for (id, outcome) in store.recover()? {
        match outcome {
            Ok(Recovered::RolledBack) => {
                say(format_args!("rolled back an interrupted apply of review {id}"))
            }
            Ok(Recovered::Finished { pending }) => {
                say(format_args!("finished an interrupted apply of review {id}"));
                if pending == 0 {
                    finished.push(id);
                }
            }
            Err(error) => {
                say(format_args!("cannot finish an interrupted apply of review {id}: {error}"))
            }
        }
    }
    Ok(finished)
}

fn list(store: &Store, json: bool) -> Outcome {
    let (reviews, errors) = store.list()?;
    for error in errors {
        say(error);
    }
    let mut out = io::stdout().lock();
    let mut rows = Vec::new();
    for review in &reviews {
        let id = &review.id;
        let command = &review.command;
        let workspace = plain_path(&review.workspace);
        let created = humantime::format_rfc3339_seconds(review.created).to_string();
        let state = if store.is_in_use(id) { "in use" } else { "pending" };
        if json {
            rows.push(json!({ "id": id, "created": created, "state": state, "workspace": workspace, "command": command }));
        } else {
            writeln!(out, "{id}  {created}  {state:7}  {workspace}  {command}")?;
        }
    }
    if json {
        write!(out, "{}", plain_json(&json!(rows)))?;
    }
    Ok(())
}

fn apply(review: Review, request: &Request) -> Outcome {
    let id = review.id().to_owned();
    let interval = Duration::from_secs(if io::stderr().is_terminal() { 1 } else { 5 });
    let mut due = Instant::now() + Duration::from_secs(1);
    let Applied { changes, refused, pending } = review.apply(request, &mut |done, all| {
        if Instant::now() >= due {
            say(format_args!("applying: {done} of {all} changes copied"));
            due = Instant::now() + interval;
        }
    })?;
    say(format_args!(
        "applied review {id}: {}{}",
        print::counts(&changes),
        print::warnings(changes.iter().chain(&refused))
    ));
    if pending > 0 {
        say(format_args!("review {id} keeps the other changes"));
    }
    Ok(())
}

/// A path from the command line, which starts at the current directory if that is in the workspace.
fn from_workspace(workspace: &Path, path: &Path) -> PathBuf {
    let here = std::env::current_dir().ok().filter(|here| here.starts_with(workspace));
    let mut absolute = PathBuf::new();
    for part in here.as_deref().unwrap_or(workspace).join(path).components() {
        match part {
            Component::ParentDir => {
                absolute.pop();
            }
            _ => absolute.push(part),
        }
    }
    review::relative(workspace, &absolute)
}
