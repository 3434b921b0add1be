//! The stub resolver, for clients that ignore the proxy variables. It asks nobody: an allowed name
//! gets a loopback address of its own, where we listen, and any other name does not exist.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use sandbox_policy::network::rules::{Host, HostName};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::UdpSocket;

use super::gateway::Gateway;
use super::refusals::{Blocked, Reason};
use super::stream::Stream;

/// A name keeps its address for the whole run.
const TIME_TO_LIVE: u32 = 3600;
const QUERY_LIMIT: usize = 1232;

pub async fn serve_datagrams(gateway: Arc<Gateway>, socket: UdpSocket) {
    let mut query = [0; QUERY_LIMIT];
    while let Ok((length, client)) = socket.recv_from(&mut query).await {
        if let Some(reply) = reply(&gateway, &query[..length]) {
            let _ = socket.send_to(&reply, client).await;
        }
    }
}

pub async fn serve_stream(gateway: &Arc<Gateway>, mut client: Stream) -> io::Result<()> {
    while let length @ ..=QUERY_LIMIT = client.read_u16().await?.into() {
        let mut query = vec![0; length];
        client.read_exact(&mut query).await?;
        let Some(reply) = reply(gateway, &query) else { break };
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
    Ok(())
}

fn reply(gateway: &Arc<Gateway>, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let ([question], OPCODE::StandardQuery) = (&query.questions[..], query.opcode()) else {
        *reply.rcode_mut() = RCODE::NotImplemented;
        return reply.build_bytes_vec().ok();
    };
    match answer(gateway, &question.qname, question.qtype) {
        Ok(address) => reply.answers.extend(address.map(|address| {
            let data = RData::A(address.into());
            ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, data)
        })),
        Err(code) => *reply.rcode_mut() = code,
    }
    reply.questions.push(question.clone());
    reply.build_bytes_vec_compressed().ok()
}

/// `None` if the name exists, but has no record of this type.
fn answer(gateway: &Arc<Gateway>, name: &Name, kind: QTYPE) -> Result<Option<Ipv4Addr>, RCODE> {
    let name = host_name(name).ok_or(RCODE::NameError)?;
    let host = Host::Name(name.clone());
    let wants_address = kind == TYPE::A.into();
    let ports = gateway.ports_of(&host);
    if host.is_localhost() || (ports.is_empty() && name.as_str().ends_with(".localhost")) {
        return Ok(wants_address.then_some(Ipv4Addr::LOCALHOST));
    }
    if ports.is_empty() {
        if wants_address || kind == TYPE::AAAA.into() {
            gateway.journal.blocked(&Blocked { host, port: None, reason: Reason::NotAllowed });
        }
        return Err(RCODE::NameError);
    }
    wants_address.then(|| gateway.address_of(&name, &ports)).transpose().map_err(|error| {
        let advice = "clients that use $HTTPS_PROXY can still reach it";
        gateway.journal.warn("names", format!("cannot give {name} an address: {error}; {advice}"));
        RCODE::ServerFailure
    })
}

fn host_name(name: &Name) -> Option<HostName> {
    let labels =
        name.as_bytes().map(|label| str::from_utf8(label).ok().filter(|l| !l.contains('.')));
    labels.collect::<Option<Vec<_>>>()?.join(".").parse().ok()
}
