//! The whole gateway, byte by byte, between a pretend namespace and a pretend internet. Whatever
//! address it dials, it reaches the test's own listener.

mod addresses;
mod decisions;
mod limits;
mod live;
mod names;
mod relay;
mod targets;

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox_log::audit::Audit;
use sandbox_policy::network::rules::HostName;
use sandbox_policy::{Network, Origin};

use super::egress::{Dialler, Dialling, Resolver};
use super::gateway::{Gateway, Limits};
use super::layout::STUB_RESOLVER;
use super::{Namespace, Service, Setup};
use crate::SocketKind;

/// Stands for a public address, and is never really dialled.
const PUBLIC: &str = "100.0.0.1";
/// Stands for a public address of this machine.
const OWN: &str = "100.0.0.2";
/// Only keeps a broken test from hanging.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

struct World {
    server: TcpListener,
    answers: Mutex<Vec<IpAddr>>,
    resolved: Mutex<Vec<String>>,
    dialled: Mutex<Vec<String>>,
    /// Where each address inside really is.
    inside: Mutex<BTreeMap<SocketAddr, SocketAddr>>,
    stub: UdpSocket,
}

impl Resolver for World {
    fn resolve(&self, name: &HostName) -> io::Result<Vec<IpAddr>> {
        self.resolved.lock().unwrap().push(name.to_string());
        Ok(self.answers.lock().unwrap().clone())
    }

    fn own_addresses(&self) -> io::Result<Vec<IpAddr>> {
        Ok(vec![OWN.parse().unwrap()])
    }
}

impl Dialler for World {
    fn dial(&self, address: SocketAddr) -> Dialling {
        self.dialled.lock().unwrap().push(address.to_string());
        // This one swallows packets.
        if address.ip().to_string() == "100.0.0.99" {
            return Box::pin(std::future::pending());
        }
        Box::pin(tokio::net::TcpStream::connect(self.server.local_addr().unwrap()))
    }
}

impl Namespace for Arc<World> {
    fn socket(&self, kind: SocketKind, address: SocketAddr) -> io::Result<OwnedFd> {
        if kind == SocketKind::RawTcp {
            return Err(io::ErrorKind::Unsupported.into());
        }
        if kind == SocketKind::Udp {
            self.stub.set_nonblocking(true)?;
            return Ok(self.stub.try_clone()?.into());
        }
        let listener = TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        self.inside.lock().unwrap().insert(address, listener.local_addr()?);
        Ok(listener.into())
    }

    fn claim(&self, _: IpAddr, _: usize) -> io::Result<()> {
        Ok(())
    }
}

struct Rig {
    world: Arc<World>,
    gateway: Arc<Gateway>,
    service: Service,
    proxy: SocketAddr,
}

fn allowing(rules: &[&str]) -> Network {
    let allow = rules.iter().map(|rule| Origin::default().with(rule.parse().unwrap()));
    Network { allow: allow.collect(), ..Network::default() }
}

impl Rig {
    fn new(rules: &[&str]) -> Self {
        Self::with(&allowing(rules), &[], Limits::default())
    }

    fn with(network: &Network, variables: &[(&str, &str)], limits: Limits) -> Self {
        let caller = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.into());
        Self::serving(Setup::new(network, &caller).unwrap().unwrap(), limits)
    }

    fn serving(setup: Setup, limits: Limits) -> Self {
        let world = Arc::new(World {
            server: TcpListener::bind("127.0.0.1:0").unwrap(),
            answers: Mutex::new(vec![PUBLIC.parse().unwrap()]),
            resolved: Mutex::default(),
            dialled: Mutex::default(),
            inside: Mutex::default(),
            stub: UdpSocket::bind("127.0.0.1:0").unwrap(),
        });
        let timeout = rustix::net::sockopt::Timeout::Recv;
        rustix::net::sockopt::set_socket_timeout(&world.server, timeout, PATIENCE).unwrap();
        let (proxy, namespace) = (setup.layout.proxy, Box::new(world.clone()));
        let internet = (world.clone() as _, world.clone() as _);
        let gateway = Gateway::new(setup, namespace, internet, Audit::default(), limits);
        let service = Service::serve(gateway.clone(), None).unwrap();
        Self { world, gateway, service, proxy }
    }

    fn answer_with(&self, addresses: &[&str]) {
        *self.world.answers.lock().unwrap() =
            addresses.iter().map(|a| a.parse().unwrap()).collect();
    }

    /// The names resolved since the last call.
    fn resolved(&self) -> Vec<String> {
        std::mem::take(&mut self.world.resolved.lock().unwrap())
    }

    /// The addresses dialled since the last call.
    fn dialled(&self) -> Vec<String> {
        std::mem::take(&mut self.world.dialled.lock().unwrap())
    }

    fn connect(&self, inside: impl Into<SocketAddr>) -> Peer {
        let real = self.world.inside.lock().unwrap()[&inside.into()];
        Peer::new(TcpStream::connect(real).unwrap())
    }

    /// A connection to the proxy, on which `request` is sent.
    fn ask(&self, request: impl AsRef<[u8]>) -> Peer {
        let mut client = self.connect(self.proxy);
        client.send(request);
        client
    }

    /// The far end of the next connection that was dialled.
    fn accept(&self) -> Peer {
        Peer::new(self.world.server.accept().unwrap().0)
    }

    /// Both ends of a tunnel.
    fn tunnel(&self, destination: &str) -> (Peer, Peer) {
        let mut client = self.ask(format!("CONNECT {destination} HTTP/1.1\r\n\r\n"));
        assert_eq!(client.head(), "HTTP/1.1 200 OK\r\n\r\n");
        (client, self.accept())
    }

    /// Asks the stub resolver for an IPv4 address.
    fn look_up(&self, name: &str) -> Result<std::net::Ipv4Addr, simple_dns::RCODE> {
        use simple_dns::rdata::RData;
        use simple_dns::{CLASS, Name, Packet, Question, TYPE};
        let mut query = Packet::new_query(7);
        let name = Name::new_unchecked(name);
        query.questions.push(Question::new(name, TYPE::A.into(), CLASS::IN.into(), false));
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(PATIENCE).unwrap();
        socket
            .send_to(&query.build_bytes_vec().unwrap(), self.world.stub.local_addr().unwrap())
            .unwrap();
        let mut bytes = [0; 512];
        let length = socket.recv(&mut bytes).unwrap();
        let reply = Packet::parse(&bytes[..length]).unwrap();
        match reply.answers.first().map(|answer| &answer.rdata) {
            Some(RData::A(record)) => Ok(record.address.into()),
            _ => Err(reply.rcode()),
        }
    }
}

struct Peer(TcpStream);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(PATIENCE).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    fn half_close(&self) {
        self.0.shutdown(std::net::Shutdown::Write).unwrap();
    }

    #[track_caller]
    fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let mut got = vec![0; bytes.as_ref().len()];
        self.0.read_exact(&mut got).unwrap();
        assert!(got == bytes.as_ref(), "got {}", got[..got.len().min(300)].escape_ascii());
    }

    /// Reads up to an empty line.
    #[track_caller]
    fn head(&mut self) -> String {
        let (mut head, mut byte) = (Vec::new(), [0]);
        while !head.ends_with(b"\r\n\r\n") {
            self.0.read_exact(&mut byte).unwrap();
            head.extend(byte);
        }
        String::from_utf8(head).unwrap()
    }

    /// Reads until the connection ends, in good order or not.
    #[track_caller]
    fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Asserts that the answer is a refusal of ours that holds `words`.
    #[track_caller]
    fn is_refused(&mut self, words: &str) {
        let head = self.head();
        assert!(head.starts_with("HTTP/1.1 403"), "{head}");
        let body = self.rest();
        assert!(body.contains(words), "{body}");
    }
}

const NO_CONTENT: &str = "HTTP/1.1 204 No Content\r\n\r\n";
