//! The port on which a login comes back, on the host's loopback until it has.
//!
//! The command chose the port, so nothing is relayed. We make the request to it ourselves, without
//! the browser's cookies, and the browser gets a page of ours. So the command can neither pose as
//! a server of the host, nor run a script in the browser, nor send it on to another address.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt as _, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use sandbox_policy::network::login::Callback;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::gateway::Gateway;
use crate::layout::LOOPBACKS;
use crate::publish::connect_inside;
use crate::service::lacks_ipv6;
use crate::stream::Stream;

const TIME_TO_LOG_IN: Duration = Duration::from_secs(5 * 60);
/// The command may first exchange the code for a token.
const TIME_TO_ANSWER: Duration = Duration::from_secs(120);
const MAX_FORM: usize = 64 * 1024;
const MAX_REDIRECTS: usize = 4;

pub struct Published {
    login: Arc<Login>,
    listeners: JoinSet<()>,
}

struct Login {
    gateway: Arc<Gateway>,
    callback: Callback,
    is_over: watch::Sender<bool>,
}

impl Published {
    pub fn open(gateway: &Arc<Gateway>, callback: Callback) -> Result<Self, String> {
        let port = callback.at.port;
        let login =
            Arc::new(Login { gateway: gateway.clone(), callback, is_over: Default::default() });
        let mut listeners = JoinSet::new();
        for ip in LOOPBACKS {
            let address = SocketAddr::from((ip, port));
            if gateway.route(address).is_some() {
                return Err(format!(
                    "the login needs port {port}, which network.allow leaves to the host; remove that entry"
                ));
            }
            match listen(address) {
                Ok(listener) => drop(listeners.spawn(login.clone().accept(listener))),
                Err(error) if lacks_ipv6(ip, &error) => {}
                Err(error) => {
                    return Err(format!(
                        "the login needs {address} on the host: {error}; stop what is using the port, and log in again"
                    ));
                }
            }
        }
        Ok(Self { login, listeners })
    }

    /// The port is free on return.
    pub async fn close(mut self) {
        self.login.is_over.send_replace(true);
        self.listeners.shutdown().await;
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

impl Login {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let accepting = async {
            loop {
                let Ok((client, _)) = listener.accept().await else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (login, client) = (self.clone(), Stream::new(client));
                tokio::spawn(async move {
                    login.gateway.within_limits(client, |client| login.serve(client)).await;
                });
            }
        };
        let mut is_over = self.is_over.subscribe();
        tokio::select! {
            () = accepting => {}
            () = sleep(TIME_TO_LOG_IN) => {}
            _ = is_over.wait_for(|&is_over| is_over) => {}
        }
        self.is_over.send_replace(true);
    }

    async fn serve(&self, client: Stream) -> hyper::Result<()> {
        let service = hyper::service::service_fn(|request| async {
            let (status, text) = self.respond(request).await;
            let mut page = Response::new(Full::new(Bytes::from(format!("sandbox: {text}\n"))));
            *page.status_mut() = status;
            page.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            Ok::<_, Infallible>(page)
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.keep_alive(false).serve_connection(TokioIo::new(client), service).await
    }

    async fn respond(&self, request: Request<Incoming>) -> (StatusCode, String) {
        if *self.is_over.borrow()
            || self.callback.path.as_ref().is_some_and(|path| path != request.uri().path())
            || ![Method::GET, Method::POST].contains(request.method())
        {
            return (StatusCode::NOT_FOUND, "no login is expected at this address".into());
        }
        let problem = match timeout(TIME_TO_ANSWER, self.pass_on(request)).await {
            Ok(Some(status)) if status.is_success() || status.is_redirection() => {
                self.is_over.send_replace(true);
                let text = "the program has your login's result. You can close this tab.";
                return (StatusCode::OK, text.into());
            }
            Ok(Some(status)) => format!("answered {status}"),
            Ok(None) | Err(_) => "did not answer".into(),
        };
        (StatusCode::BAD_GATEWAY, format!("the program {problem}. Its terminal may say why."))
    }

    /// Returns the command's answer to the callback.
    async fn pass_on(&self, request: Request<Incoming>) -> Option<StatusCode> {
        let (head, body) = request.into_parts();
        let form = Limited::new(body, MAX_FORM).collect().await.ok()?.to_bytes();
        let mut first =
            Request::builder().method(head.method).uri(head.uri.path_and_query()?.as_str());
        if let Some(kind) = head.headers.get(header::CONTENT_TYPE) {
            first = first.header(header::CONTENT_TYPE, kind);
        }
        let (status, mut next) = self.ask(first.body(Full::new(form)).ok()?).await?;
        // Some programs finish only once their own last page has been fetched.
        for _ in 0..MAX_REDIRECTS {
            let Some(Ok(request)) = next.map(|to| Request::get(to).body(Full::default())) else {
                break;
            };
            next = self.ask(request).await.and_then(|(_, next)| next);
        }
        Some(status)
    }

    /// The status, and the path on the same port to which it redirects.
    async fn ask(&self, mut request: Request<Full<Bytes>>) -> Option<(StatusCode, Option<String>)> {
        let at = &self.callback.at;
        request.headers_mut().insert(header::HOST, at.to_string().parse().ok()?);
        request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        let server = connect_inside(&self.gateway, (LOOPBACKS[0], at.port).into()).await?;
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(server));
        let (mut sender, connection) = handshake.await.ok()?;
        let mut driver = JoinSet::new();
        driver.spawn(connection);
        let (head, body) = sender.send_request(request).await.ok()?.into_parts();
        // Closing early would make the command's write fail.
        let _ = Limited::new(body, 1 << 20).collect().await;
        let location = head.headers.get(header::LOCATION).and_then(|it| it.to_str().ok());
        let next =
            location.and_then(|location| location.parse::<hyper::Uri>().ok()).and_then(|to| {
                let is_own = to.authority().is_none() || to.port_u16() == Some(at.port);
                Some(to.path_and_query().filter(|_| is_own)?.to_string())
            });
        Some((head.status, next))
    }
}
