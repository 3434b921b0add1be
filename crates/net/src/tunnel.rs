//! A connection to an allowed host. Its bytes pass unchanged once the name they carry is checked.

use std::io;

use sandbox_policy::network::rules::{Destination, Host};

use super::gateway::{Gateway, Stage};
use super::hello::{self, Hello};
use super::http::Role;
use super::refusals::{Blocked, Reason};
use super::sniff::{self, Protocol};
use super::stream::Stream;

/// The fatal TLS alert `access_denied`.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// Why the relay stopped early.
enum Stop {
    /// Every request must be checked. `is_fresh` if the server has been sent nothing.
    Http {
        head: Vec<u8>,
        is_fresh: bool,
    },
    Refused(Reason),
    Broken,
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Broken
    }
}

pub async fn relay(
    gateway: &Gateway,
    mut client: Stream,
    mut server: Stream,
    destination: Destination,
) -> Option<(Stream, Stage)> {
    let (head, greeting) = (client.take_unread(), server.take_unread());
    let up = async {
        inspect(&client, &server, head, &destination).await?;
        Ok(client.copy_to(&server, &gateway.pipes).await?)
    };
    // Some servers speak first, so this direction does not wait for the check.
    let down = async {
        client.send(&greeting).await?;
        Ok(server.copy_to(&client, &gateway.pipes).await?)
    };
    match tokio::try_join!(up, down) {
        Ok(_) => {}
        Err(Stop::Http { head, is_fresh }) => {
            client.put_back(&head);
            let unused = if is_fresh { Some(server) } else { None };
            return Some((client, Stage::Http(Role::Host(destination), unused)));
        }
        Err(Stop::Refused(reason)) => {
            gateway.journal.blocked(&Blocked::new(&destination, reason));
            let _ = client.send(&ACCESS_DENIED).await;
        }
        Err(Stop::Broken) => {
            client.reset();
            server.reset();
        }
    }
    None
}

/// Reads the client's first bytes, and passes them on if the rest may follow unread.
async fn inspect(
    client: &Stream,
    server: &Stream,
    mut head: Vec<u8>,
    destination: &Destination,
) -> Result<(), Stop> {
    let mut sent = 0;
    let protocol = loop {
        if let Some(protocol) = sniff::protocol(&head, destination.port) {
            break protocol;
        }
        // A client may be waiting for the answer to these few bytes.
        server.send(&head[sent..]).await?;
        sent = head.len();
        if client.receive(&mut head).await? == 0 {
            return Ok(());
        }
    };
    match protocol {
        Protocol::Tls => check_server_name(client, &mut head, &destination.host).await?,
        Protocol::Http => return Err(Stop::Http { head, is_fresh: sent == 0 }),
        Protocol::Http2 if !destination.host.is_loopback() => {
            let why = "the host of an HTTP/2 request without TLS cannot be checked";
            return Err(Stop::Refused(Reason::Request(why)));
        }
        Protocol::Http2 | Protocol::Other => {}
    }
    Ok(server.send(&head[sent..]).await?)
}

/// Reads on to the end of the TLS hello.
async fn check_server_name(client: &Stream, head: &mut Vec<u8>, host: &Host) -> Result<(), Stop> {
    let mut reader = hello::Reader::default();
    let reason = loop {
        match reader.read(head) {
            Hello::Incomplete => {
                if client.receive(head).await? == 0 {
                    return Err(Stop::Broken);
                }
            }
            Hello::Malformed => break Reason::Request("its TLS hello is malformed"),
            Hello::Named(name) if !is_name_of(host, &name) => break Reason::other_name(&name),
            Hello::Named(_) | Hello::Nameless => return Ok(()),
        }
    };
    Err(Stop::Refused(reason))
}

fn is_name_of(host: &Host, name: &[u8]) -> bool {
    // A port of the host's own is allowed whole, whichever names its server goes by.
    if host.is_loopback() {
        return true;
    }
    // Clients that send an address, against the standard, write it without brackets.
    let name = String::from_utf8_lossy(name);
    if let Ok(address) = name.parse() {
        return host.agrees_with(&Host::Address(address));
    }
    name.parse().is_ok_and(|named| host.agrees_with(&named))
}
