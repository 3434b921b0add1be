//! The child's ports, offered on the host's loopback.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use sandbox_policy::network::publish::Publish;
use tokio::net::{TcpSocket, TcpStream};

use super::Error;
use super::gateway::Gateway;
use super::layout::LOOPBACKS;
use super::service::lacks_ipv6;
use super::stream::Stream;
use crate::SocketKind;

/// Listens on the host's loopback, in both families. Returns the entry with the port that it got.
pub fn listen(gateway: &Arc<Gateway>, mut entry: Publish) -> Result<Publish, Error> {
    let mut listeners = Vec::new();
    for ip in LOOPBACKS {
        let address = SocketAddr::from((ip, entry.host_port));
        match bind(address) {
            Ok((listener, port)) => {
                entry.host_port = port;
                listeners.push((listener, SocketAddr::from((ip, entry.port))));
            }
            Err(error) if lacks_ipv6(ip, &error) => {}
            Err(error) => return Err(unavailable(address, error)),
        }
    }
    for (listener, inside) in listeners {
        let serve = move |gateway: Arc<Gateway>, client| async move {
            gateway.within_limits(Stream::new(client), |it| relay(&gateway, it, inside)).await;
        };
        gateway.accept(listener.into(), serve).map_err(|error| unavailable(inside, error))?;
    }
    Ok(entry)
}

fn bind(address: SocketAddr) -> io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let port = listener.local_addr()?.port();
    Ok((listener, port))
}

fn unavailable(address: SocketAddr, error: io::Error) -> Error {
    let advice = "stop what is using the port, or give another above 1023 as HOST_PORT:PORT";
    Error(format!("cannot publish {address}: {error}; {advice}"))
}

async fn relay(gateway: &Gateway, client: Stream, asked: SocketAddr) {
    match connect_inside(gateway, asked).await {
        Some(server) => client.relay(Stream::new(server), &gateway.pipes).await,
        None => client.reset(),
    }
}

/// A connection to the child's own server on the port of `asked`.
pub async fn connect_inside(gateway: &Gateway, asked: SocketAddr) -> Option<TcpStream> {
    if gateway.namespace.broker().is_some() {
        let socket = gateway.namespace.socket(SocketKind::TcpStream, asked).ok()?;
        let server = std::net::TcpStream::from(socket);
        return server.set_nonblocking(true).and_then(|()| TcpStream::from_std(server)).ok();
    }
    // A server that listens on `localhost` may have taken either family.
    let mut inside = LOOPBACKS;
    inside.sort_by_key(|&ip| ip != asked.ip());
    for ip in inside {
        if let Ok(server) = connect_at(gateway, ip, asked.port()).await {
            return Some(server);
        }
    }
    None
}

async fn connect_at(gateway: &Gateway, ip: IpAddr, port: u16) -> io::Result<TcpStream> {
    let address = SocketAddr::from((ip, port));
    let socket = gateway.namespace.socket(SocketKind::TcpStream, address)?;
    let server = TcpSocket::from_std_stream(socket.into()).connect(address).await?;
    // With nothing listening, a socket that is given this very port connects to itself.
    if server.local_addr()? == address {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(server)
}
