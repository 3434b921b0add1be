//! The supervisor's side of the control socket. It is served from the supervisor's own loop.

mod client;
mod commands;
mod grants;
mod history;
mod questions;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::SystemTime;

use rustix::event::PollFlags;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sandbox_confine::{Error, Level, Order, Poll};
use sandbox_policy::{Plan, Policy};

use self::client::{Client, Role};
pub use self::history::History;
use super::Session;
use crate::ask::hosts::Prompter;
use crate::control::connection::Connection;
use crate::control::protocol::{Entry, Published, Reply, Request};
use crate::control::registry::{self, Registration};
use crate::text::{plain, plain_path};

/// Of those that stay. There is always room for one that grants, revokes or stops.
const MAX_CLIENTS: usize = 512;
/// How much of the first command an entry shows.
const MAX_WORDS: usize = 64;
const MAX_WORD: usize = 1024;

/// What makes a run one that the user can list, enter and widen.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    /// The one that the plan was made from.
    pub policy: &'a Policy,
    pub name: Option<&'a str>,
    /// A handle on the process with which the sandbox ends.
    pub owner: Option<BorrowedFd<'a>>,
    /// Whether nobody sees this process's stderr, which is then a file for `stop` to print.
    pub is_detached: bool,
    pub on_ready: &'a dyn Fn(&Entry) -> io::Result<()>,
}

pub struct Control<'a> {
    /// First, so that the entry is gone when a client sees the end. A run that was given no name
    /// goes on without one if the list cannot be written.
    registration: Option<Registration>,
    entry: Entry,
    live: Live<'a>,
    /// With the paths that have been granted since.
    widened: Option<Policy>,
    history: Arc<History>,
    prompter: Prompter,
    /// By a number that is also their command's.
    clients: BTreeMap<u64, Client>,
    count: u64,
}

#[derive(Clone, Copy)]
pub enum Event {
    Connection,
    Client(u64),
    Record,
    Prompt,
    OwnerEnded,
}

impl<'a> Control<'a> {
    pub fn new(
        (live, history): (Live<'a>, Arc<History>),
        plan: &Plan,
        command: &[OsString],
        level: Level,
    ) -> Result<Self, Error> {
        let root = &plan.workspace().root;
        let name = match live.name {
            Some(name) => name.into(),
            None => registry::new_name(root).map_err(Error::new)?,
        };
        let shorten = |word: &OsString| plain(&word.as_encoded_bytes()[..word.len().min(MAX_WORD)]);
        let mut entry = Entry {
            name,
            pid: std::process::id() as i32,
            workspace: plain_path(root),
            command: command.iter().take(MAX_WORDS).map(shorten).collect(),
            started: SystemTime::now(),
            isolation: level.to_string(),
            published: Vec::new(),
            control: -1,
        };
        let claimed = Registration::claim(&entry.name).and_then(|mut claimed| {
            entry.control = claimed.control();
            claimed.publish(&entry).map(|()| claimed)
        });
        let registration = match claimed {
            Ok(claimed) => Some(claimed),
            Err(_) if live.name.is_none() && !command.is_empty() => None,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let problem = format!("a live sandbox is named {} already", entry.name);
                return Err(Error::new(problem).with_remedy("Stop it, or choose another name"));
            }
            Err(error) => {
                return Err(Error::new(format!("cannot make the control socket: {error}"))
                    .with_remedy("It needs room in /tmp, or else in $XDG_STATE_HOME"));
            }
        };
        let (prompter, clients) = Default::default();
        Ok(Self { registration, entry, live, widened: None, history, prompter, clients, count: 0 })
    }

    pub fn watch<'p, T>(&'p self, poll: &mut Poll<'p, T>, tag: fn(Event) -> T) {
        poll.readable(self.registration.as_ref().map(|it| &it.listener), tag(Event::Connection));
        for (&id, client) in &self.clients {
            poll.add(Some(client.connection.as_fd()), client.interest(), tag(Event::Client(id)));
        }
        poll.readable(Some(&self.history.news), tag(Event::Record));
        poll.add(self.prompter.ended(), PollFlags::IN, tag(Event::Prompt));
        poll.add(self.live.owner, PollFlags::IN, tag(Event::OwnerEnded));
    }

    pub fn stay_listed(&mut self) {
        if let Some(registration) = &mut self.registration {
            // It is tried again the next time.
            let _ = registration.renew(&self.entry);
        }
    }

    /// Returns the new client's number.
    fn accept(&mut self) -> Option<u64> {
        if self.count == 0 {
            // Each client may bring a few.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        }
        let (socket, _) = self.registration.as_ref()?.listener.accept().ok()?;
        let peer = rustix::net::sockopt::socket_peercred(&socket).ok()?;
        socket.set_nonblocking(true).ok().filter(|()| peer.uid == rustix::process::geteuid())?;
        if self.clients.len() >= 2 * MAX_CLIENTS {
            let silent = |_: &u64, client: &mut Client| matches!(client.role, Role::New);
            self.clients.extract_if(.., silent).next();
        }
        self.count += 1;
        self.clients.insert(self.count, Client::new(Connection::new(socket)));
        Some(self.count)
    }

    fn note_ports(&mut self, network: &sandbox_net::Service) {
        let published = network.published().into_iter();
        self.entry.published =
            published.map(|it| Published { host_port: it.host_port, port: it.port }).collect();
        if let Some(registration) = &mut self.registration {
            // The listing then lacks a port, which has been told in any case.
            let _ = registration.publish(&self.entry);
        }
    }
}

impl<'a> Session<'a> {
    /// Tells whoever started the sandbox that it can be used.
    pub(super) fn announce(&mut self) -> Result<(), Error> {
        let Some(control) = &mut self.control else { return Ok(()) };
        if let Some(network) = self.network.service().filter(|it| !it.published().is_empty()) {
            control.note_ports(network);
        }
        (control.live.on_ready)(&control.entry)
            .map_err(|error| Error::new(format!("cannot report the start: {error}")))
    }

    /// Lends out the control, so that its handlers can use the rest of the session too.
    pub(super) fn with_control(&mut self, work: impl FnOnce(&mut Self, &mut Control<'a>)) {
        if let Some(mut control) = self.control.take() {
            work(self, &mut control);
            self.control = Some(control);
        }
    }

    pub(super) fn on_control(&mut self, control: &mut Control, event: Event) {
        match event {
            // Its request is there already, as a rule.
            Event::Connection => control.accept().into_iter().for_each(|id| self.hear(control, id)),
            Event::Client(id) => self.hear(control, id),
            Event::Record => control.history.acknowledge(),
            Event::Prompt => self.hear_prompt(control),
            Event::OwnerEnded => {
                control.live.owner = None;
                self.order(&Order::Stop);
            }
        }
    }

    /// Sends each client what it has yet to hear, and lets go of those that are done.
    pub(super) fn attend_clients(&mut self, control: &mut Control) {
        self.show_questions(control);
        let mut gone = Vec::new();
        for (&id, client) in &mut control.clients {
            let is_there = loop {
                if client.flush().is_err() {
                    break false;
                }
                if client.has_unsent() || !continue_log(client, &control.history) {
                    break client.has_unsent() || !matches!(client.role, Role::Served);
                }
            };
            gone.extend((!is_there).then_some(id));
        }
        for id in gone {
            self.dismiss(id, control.clients.remove(&id));
        }
    }

    fn hear(&mut self, control: &mut Control, id: u64) {
        let Some(mut client) = control.clients.remove(&id) else { return };
        let is_there = match client.connection.read() {
            Ok(is_there) => is_there,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                client.tell(&client::refusal(&Error::new(error)));
                // It is dismissed whether or not it hears why.
                let _ = client.flush();
                false
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        };
        while let Some(request) = client.connection.take().transpose() {
            let request = request.map_err(|error| Error::new(format!("not a request: {error}")));
            if let Err(error) = request.and_then(|it| self.obey(control, id, &mut client, it)) {
                self.kill_command_of(id, &client);
                client.finish(Err(error));
                break;
            }
        }
        if is_there {
            control.clients.insert(id, client);
        } else {
            self.dismiss(id, Some(client));
        }
    }

    fn dismiss(&mut self, id: u64, client: Option<Client>) {
        client.iter().for_each(|client| self.kill_command_of(id, client));
    }

    fn obey(
        &mut self,
        control: &mut Control,
        id: u64,
        client: &mut Client,
        request: Request,
    ) -> Result<(), Error> {
        let staying =
            || control.clients.values().filter(|it| !matches!(it.role, Role::New)).count();
        match (&client.role, request) {
            (_, Request::Run(_) | Request::Log { .. } | Request::Questions)
                if staying() >= MAX_CLIENTS =>
            {
                let problem =
                    format!("{MAX_CLIENTS} commands and readers are at work in this sandbox");
                return Err(Error::new(problem).with_remedy("Wait until some have ended"));
            }
            (Role::New, Request::Run(run)) => self.run_for(id, client, run)?,
            (Role::Opening(..), Request::Opened) => self.run_with_pipes(id, client)?,
            (Role::Running { is_led, .. }, Request::Signal { number }) => {
                self.signal_command(id, number, *is_led)
            }
            // It has crossed the command's end.
            (Role::Served, Request::Signal { .. }) => {}
            (Role::New, Request::Allow(grants)) => client.finish(self.allow(control, grants)),
            (Role::New, Request::Revoke { hosts }) => client.finish(self.revoke(&hosts)),
            (Role::New, Request::Log { follow }) => {
                if follow {
                    // Without it there are only no refused hosts to show.
                    let _ = self.network.wake();
                }
                client.role = Role::Reading { next: 0, follows: follow, has_caught_up: false };
            }
            (Role::New, Request::Questions) => {
                client.role = Role::Answering { told: Default::default() };
                questions::update(client, &self.questions());
                client.tell(&Reply::Done);
            }
            (Role::Answering { .. }, Request::Answer { id, answer }) => {
                if let Err(error) = self.answer(control, id, answer) {
                    client.tell(&client::refusal(&error));
                }
            }
            (Role::New, Request::Stop) => {
                let messages = io::stderr().as_fd().try_clone_to_owned().ok();
                client.tell_with(&Reply::Done, messages.filter(|_| control.live.is_detached));
                client.role = Role::Stopping;
                self.order(&Order::Stop);
            }
            _ => return Err(Error::new("that request does not belong here")),
        }
        Ok(())
    }
}

/// Says whether a reader of the log has been given more.
fn continue_log(client: &mut Client, history: &History) -> bool {
    let Role::Reading { next, follows, has_caught_up } = &mut client.role else { return false };
    let (replies, follows) = (history.since(next), *follows);
    if !replies.is_empty() {
        replies.iter().for_each(|reply| client.tell(reply));
    } else if std::mem::replace(has_caught_up, true) {
        return false;
    } else if follows {
        client.tell(&Reply::Done);
    } else {
        client.finish(Ok(Reply::Done));
    }
    true
}
