//! The way through an upstream proxy, in the protocol that it speaks.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use sandbox_policy::network::rules::{Destination, Host};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::{Protocol, ProxyMode, UpstreamProxy};
use crate::egress::Egress;
use crate::refusals::Failure;
use crate::stream::Stream;

/// Ends a TLS connection that the proxy keeps open after our side has gone.
const IDLE_TIME: Duration = Duration::from_secs(2 * 3600);
const SOCKS: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;

impl UpstreamProxy {
    /// A stream to `to`, or to the proxy itself if that is to forward the requests.
    pub async fn connect(
        &self,
        egress: &Egress,
        to: &Destination,
        mode: ProxyMode,
    ) -> Result<Stream, Failure> {
        let mut hosts = vec![to.host.clone()];
        if self.protocol == Protocol::Socks5 {
            let mut addresses = egress.permitted_addresses(to).await?;
            // The proxy's network need not be like ours, and more of them have IPv4.
            addresses.sort_by_key(IpAddr::is_ipv6);
            hosts = addresses.into_iter().map(Host::Address).collect();
        }
        let mut first_error = None;
        for host in hosts {
            match self.open(egress, &Destination { host, port: to.port }, mode).await {
                Ok(stream) => return Ok(stream),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let error = first_error.unwrap_or(io::Error::other("no address"));
        Err(Failure::Unreachable(to.clone(), format!("the proxy at {}: {error}", self.address)))
    }

    async fn open(&self, egress: &Egress, to: &Destination, mode: ProxyMode) -> io::Result<Stream> {
        let mut stream = egress.dial_unchecked(&self.address).await?;
        if self.protocol == Protocol::Https {
            stream = decrypted(egress.start_tls(stream, &self.address.host).await?)?;
        }
        match self.protocol {
            _ if self.forwards(mode) => Ok(stream),
            Protocol::Http | Protocol::Https => self.ask_for_tunnel(stream, to).await,
            Protocol::Socks5 | Protocol::Socks5h => {
                self.log_in(&mut stream).await?;
                ask_for_connection(&mut stream, to).await?;
                Ok(stream)
            }
        }
    }

    async fn ask_for_tunnel(&self, stream: Stream, to: &Destination) -> io::Result<Stream> {
        let mut request = Request::connect(to.to_string()).header(header::HOST, to.to_string());
        if let Some(authorization) = self.authorization() {
            request = request.header(header::PROXY_AUTHORIZATION, authorization);
        }
        let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
        let mut builder = hyper::client::conn::http1::Builder::new();
        let handshake = builder.title_case_headers(true).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
        let accepted = async {
            match sender.send_request(request).await.map_err(io::Error::other)?.status() {
                status if status.is_success() => Ok(()),
                status => Err(io::Error::other(format!("it answered {status}"))),
            }
        };
        let handed_back = async { connection.without_shutdown().await.map_err(io::Error::other) };
        let ((), parts) = tokio::try_join!(accepted, handed_back)?;
        let mut stream = parts.io.into_inner();
        stream.put_back(&parts.read_buf);
        Ok(stream)
    }

    /// The greeting of RFC 1928, and the password of RFC 1929.
    async fn log_in(&self, stream: &mut Stream) -> io::Result<()> {
        let methods: &[u8] = if self.login.is_some() { &[NO_LOGIN, PASSWORD] } else { &[NO_LOGIN] };
        stream.write_all(&[&[SOCKS][..], &counted(methods)?].concat()).await?;
        let refused = || io::Error::other("it wants a valid password");
        match (next(stream).await?, &self.login) {
            ([SOCKS, NO_LOGIN], _) => Ok(()),
            ([SOCKS, PASSWORD], Some((user, password))) => {
                stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat()).await?;
                if let [_, 0] = next(stream).await? { Ok(()) } else { Err(refused()) }
            }
            ([SOCKS, _], _) => Err(refused()),
            _ => Err(io::Error::other("it does not speak SOCKS5")),
        }
    }
}

async fn ask_for_connection(stream: &mut Stream, to: &Destination) -> io::Result<()> {
    let (kind, address) = match &to.host {
        Host::Address(IpAddr::V4(address)) => (IPV4, address.octets().into()),
        Host::Address(IpAddr::V6(address)) => (IPV6, address.octets().into()),
        Host::Name(name) => (NAME, counted(name.as_str().as_bytes())?),
    };
    let request = [&[SOCKS, CONNECT, 0, kind][..], &address, &to.port.to_be_bytes()];
    stream.write_all(&request.concat()).await?;
    let length = match next(stream).await? {
        [SOCKS, 0, _, IPV4] => 4,
        [SOCKS, 0, _, IPV6] => 16,
        [SOCKS, 0, _, NAME] => stream.read_u8().await?.into(),
        [_, 2, ..] => return Err(io::Error::other("its rules refuse the connection")),
        [_, code, ..] => return Err(io::Error::other(format!("it answered SOCKS error {code}"))),
    };
    // The proxy's own address and port.
    stream.read_exact(&mut vec![0; length + 2]).await.map(drop)
}

async fn next<const N: usize>(stream: &mut Stream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn counted(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let length = u8::try_from(bytes.len())
        .map_err(|_| io::Error::other("SOCKS5 takes no name or password over 255 bytes"))?;
    Ok([&[length], bytes].concat())
}

/// A socket that carries what is inside `tls`, since the relay splices between sockets.
fn decrypted(mut tls: TlsStream<Stream>) -> io::Result<Stream> {
    let adopt = |end: UnixStream| {
        end.set_nonblocking(true)?;
        // Only calls that every stream socket takes are made on it.
        TcpStream::from_std(OwnedFd::from(end).into())
    };
    let (near, far) = UnixStream::pair()?;
    let (near, mut far) = (adopt(near)?, adopt(far)?);
    let activity = tls.get_ref().0.activity.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = tokio::io::copy_bidirectional_with_sizes(&mut far, &mut tls, 64 << 10, 64 << 10) => {}
            () = activity.idle_for(IDLE_TIME) => {}
        }
    });
    Ok(Stream::new(near))
}
