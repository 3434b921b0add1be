//! `sandbox fs`: a client of the RPC, whose server is the supervisor inside a sandbox and this
//! very process outside one.

pub(super) mod print;
mod shell;
mod verb;

use std::collections::{HashSet, VecDeque};
use std::fs::File;
use std::io::{self, BufRead as _, BufReader, IsTerminal as _, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::{Value, json};
use verb::Verb;

use super::flags::PolicyFlags;
use super::signals::Signals;
use crate::ask::{Asker, terminal};
use crate::audit::Audit;
use crate::exec::Tools;
use crate::rpc::{Client, Failure, Server};
use crate::text::{plain_json, say};
use crate::workspace::{Answer, ErrorKind, Operation, READ_LIMIT};

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask before a change, unless the policy's rpc.confirm demands it
    #[arg(short = 'y', long, global = true)]
    auto_confirm: bool,
    /// Report each operation on stderr
    #[arg(short, long, global = true)]
    verbose: bool,
    /// Print the result, or the failure, as JSON
    #[arg(short, long, global = true)]
    json: bool,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: PolicyFlags,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Verb(Verb),
    /// Type these commands at a prompt, with history and completion
    Shell,
}

/// Gives the text or patch that a command line left out.
type Input<'a> = &'a mut dyn FnMut() -> io::Result<Vec<u8>>;

struct Files {
    client: Client,
    /// The operations that we ask about ourselves, because the server is not ours.
    unconfirmed: HashSet<Operation>,
    /// Where `history` is read from, since a new process has none in memory.
    audit_log: Option<PathBuf>,
    is_verbose: bool,
    _signals: Option<Signals>,
}

pub fn main(args: Args) -> ExitCode {
    let outcome = Files::open(&args).and_then(|mut files| match &args.command {
        Command::Verb(verb) => files.run(verb, args.json, &mut read_stdin),
        Command::Shell => shell::run(Files { audit_log: None, ..files }, args.json).map(|()| true),
    });
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(failure) => {
            report(&failure, args.json);
            ExitCode::from(match failure.kind() {
                ErrorKind::NotFound => 1,
                ErrorKind::OutsideRoot | ErrorKind::PermissionDenied | ErrorKind::ReadOnly => 2,
                ErrorKind::Cancelled => 3,
                ErrorKind::Io => 5,
                _ => 4,
            })
        }
    }
}

fn report(failure: &Failure, as_json: bool) {
    const HINT: &str = "; use a terminal, or -y for what `rpc.confirm` does not list";
    let needs_flag = failure.to_string().contains("nobody to ask");
    say(format_args!("{failure}{}", if needs_flag { HINT } else { "" }));
    if as_json {
        let error = json!({ "error": { "kind": failure.kind(), "message": failure.to_string() } });
        let _ = io::stdout().write_all(plain_json(&error).as_bytes());
    }
}

fn read_stdin() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match io::stdin().take(READ_LIMIT + 1).read_to_end(&mut bytes)? as u64 {
        ..=READ_LIMIT => Ok(bytes),
        _ => Err(io::Error::other("the input is over 1 GiB")),
    }
}

impl Files {
    fn open(args: &Args) -> Result<Self, Failure> {
        let asked = if args.auto_confirm { &[] } else { Operation::ALL };
        let is_verbose = args.verbose;
        let socket = std::env::var_os("SANDBOX_RPC_SOCKET").filter(|socket| !socket.is_empty());
        if let Some(socket) = socket
            && !narrows(&args.flags)
        {
            return Ok(Self {
                client: Client::connect(socket.as_ref())?,
                unconfirmed: asked.iter().copied().collect(),
                audit_log: None,
                is_verbose,
                _signals: None,
            });
        }
        let refused = |error| Failure::new(ErrorKind::Invalid, error);
        let plan = args.flags.plan(None).map_err(refused)?;
        let audit = Audit::open_if(plan.audit_log())?;
        let workspace =
            crate::files::workspace(&plan, audit).map_err(refused)?.confirm(asked).open()?;
        let asker = Asker::new(&plan).map_err(refused)?;
        let signals = Signals::hold()?;
        let server = Server::new(&workspace, Tools::of(&plan), asker)?;
        let client = Client::Local(server.clone());
        signals.end_after(move || server.close())?;
        Ok(Self {
            client,
            unconfirmed: HashSet::new(),
            audit_log: plan.audit_log().map(Into::into),
            is_verbose,
            _signals: Some(signals),
        })
    }

    /// Carries out `verb` and prints its result. False is the answer of an `exists` that found nothing.
    fn run(&mut self, verb: &Verb, as_json: bool, input: Input) -> Result<bool, Failure> {
        let outcome = self.carry_out(verb, as_json, input);
        if self.is_verbose {
            let end = match &outcome {
                Ok(_) => "done".into(),
                Err(failure) => failure.kind().to_string(),
            };
            say(format_args!("{}: {end}", verb.summary()));
        }
        outcome
    }

    fn carry_out(&mut self, verb: &Verb, as_json: bool, input: Input) -> Result<bool, Failure> {
        let mut stdout = print::Stdout;
        let result = match (verb, &self.audit_log) {
            (Verb::Read { path, offset, length }, _) if !as_json && !io::stdout().is_terminal() => {
                self.client.read_into(path, *offset, *length, &mut stdout)?;
                return Ok(true);
            }
            (Verb::History, Some(log)) => json!({ "records": last_records(log)? }),
            _ => {
                let params = verb.params(input)?;
                self.confirm(verb)?;
                self.client.call(&format!("fs.{}", verb.name()), params)?
            }
        };
        let is_true = result["exists"] != false;
        stdout.write_all(print::result(verb, result, as_json)?.as_bytes())?;
        Ok(is_true)
    }

    fn confirm(&mut self, verb: &Verb) -> Result<(), Failure> {
        let Ok(operation) = verb.name().parse() else { return Ok(()) };
        if !self.unconfirmed.contains(&operation) {
            return Ok(());
        }
        let request = crate::workspace::Request::new(operation, &verb.summary());
        let answer = match terminal::open() {
            Some(tty) => terminal::ask(&tty, &request, None),
            None => Answer::Nobody,
        };
        if answer == Answer::Always {
            self.unconfirmed.remove(&operation);
        }
        Ok(answer.into_result()?)
    }
}

/// Whether a flag affects file operations. The supervisor cannot apply those, so we must.
pub(super) fn narrows(flags: &PolicyFlags) -> bool {
    flags.read_only
        || flags.workspace.is_some()
        || flags.repo
        || flags.audit_log.is_some()
        || !(flags.policy.is_empty() && flags.hide.is_empty() && flags.protect.is_empty())
        || !(flags.mask.is_empty() && flags.hold.is_empty())
}

fn last_records(log: &Path) -> io::Result<VecDeque<Value>> {
    let mut lines = VecDeque::new();
    for line in BufReader::new(File::open(log)?).split(b'\n') {
        lines.push_back(line?);
        if lines.len() > 100 {
            lines.pop_front();
        }
    }
    Ok(lines.iter().filter_map(|line| serde_json::from_slice(line).ok()).collect())
}
