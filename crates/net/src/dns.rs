//! The stub resolver, for clients that ignore the proxy variables. It forwards no query: an allowed
//! name gets a loopback address of its own, where we listen. So does one that the user may be asked
//! about, and any other name does not exist.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use sandbox_policy::network::rules::{Host, HostName};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::UdpSocket;

use super::allow_list::Decision;
use super::gateway::Gateway;
use super::stream::Stream;

/// A name keeps its address for the whole run.
const TIME_TO_LIVE: u32 = 3600;
/// Where we listen for a name that is yet to be asked about.
const USUAL_PORTS: [u16; 3] = [22, 80, 443];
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
    loop {
        let length = usize::from(client.read_u16().await?);
        if length > QUERY_LIMIT {
            break;
        }
        let mut query = vec![0; length];
        client.read_exact(&mut query).await?;
        let Some(reply) = reply(gateway, &query) else { break };
        client.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
    Ok(())
}

fn reply(gateway: &Arc<Gateway>, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    if query.has_flags(PacketFlag::RESPONSE) {
        return None;
    }
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    let ([question], OPCODE::StandardQuery) = (&query.questions[..], query.opcode()) else {
        *reply.rcode_mut() = RCODE::NotImplemented;
        return reply.build_bytes_vec().ok();
    };
    match answer(gateway, &question.qname, question.qtype) {
        Ok(Some(address)) => {
            let data = RData::A(address.into());
            let record = ResourceRecord::new(question.qname.clone(), CLASS::IN, TIME_TO_LIVE, data);
            reply.answers.push(record);
        }
        Ok(None) => {}
        Err(code) => *reply.rcode_mut() = code,
    }
    reply.questions.push(question.clone());
    reply.build_bytes_vec_compressed().ok()
}

/// `None` if the name exists, but has no record of this type.
fn answer(gateway: &Arc<Gateway>, name: &Name<'_>, kind: QTYPE) -> Result<Option<Ipv4Addr>, RCODE> {
    let name = host_name(name).ok_or(RCODE::NameError)?;
    let host = Host::Name(name.clone());
    let wants_address = kind == TYPE::A.into();
    // This answer grants nothing: it is the sandbox's own loopback.
    let loopback = if wants_address { Some(Ipv4Addr::LOCALHOST) } else { None };
    let mut ports = match gateway.allow_list.decide(&host, None) {
        _ if host.is_localhost() => return Ok(loopback),
        Decision::Allow { ports } => ports,
        Decision::Deny(_) if name.as_str().ends_with(".localhost") => return Ok(loopback),
        // The question comes with the connection, which tells the port and can wait.
        Decision::Deny(blocked)
            if gateway.allow_list.may_ask(&blocked) && gateway.has_room_for(&name) =>
        {
            USUAL_PORTS.into()
        }
        Decision::Deny(blocked) => {
            if wants_address || kind == TYPE::AAAA.into() {
                gateway.journal.blocked(&blocked);
            }
            return Err(RCODE::NameError);
        }
    };
    if !wants_address {
        return Ok(None);
    }
    ports.extend(gateway.allow_list.questions.passed_ports(&host));
    match gateway.address_of(&name, &ports) {
        Ok(address) => Ok(Some(address)),
        Err(error) => {
            let advice = "clients that use $HTTPS_PROXY can still reach it";
            let message = format!("cannot give {name} an address: {error}; {advice}");
            gateway.journal.warn("names", message);
            Err(RCODE::ServerFailure)
        }
    }
}

fn host_name(name: &Name) -> Option<HostName> {
    let mut labels = Vec::new();
    for label in name.as_bytes() {
        let label = str::from_utf8(label).ok()?;
        // Once joined, it would read as two labels.
        if label.contains('.') {
            return None;
        }
        labels.push(label);
    }
    labels.join(".").parse().ok()
}
