//! Streamable HTTP on the loopback address. The SDK checks `Host` and `Origin`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt as _, Full, LengthLimitError, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::io::AsyncWriteExt as _;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::gate::{Bucket, Token};
use super::handler::Handler;
use super::screen::{Passed, Refused, screen};
use crate::audit::{Audit, Record};
use crate::text::say;

/// How many connections may be open that have not shown the token. Past it, the oldest is closed.
const UNAUTHENTICATED_LIMIT: usize = 128;
/// A user may leave an agent idle for long.
const SESSION_IDLE: Duration = Duration::from_secs(24 * 60 * 60);
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];
const LINGER: Duration = Duration::from_secs(2);

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

pub struct Http {
    pub port: u16,
    pub secret: Vec<u8>,
    /// Requests a second; 0 for no limit.
    pub rate_limit: u32,
    pub body_limit: usize,
    /// The names in `Host` that are allowed beside loopback; `None` for all.
    pub hosts: Option<Vec<String>>,
}

struct Site {
    token: Token,
    /// Only requests with the token draw on it.
    requests: Bucket,
    /// Keeps clients without the token from filling the audit log.
    refusals: Bucket,
    body_limit: usize,
    audit: Audit,
    protocol: StreamableHttpService<Handler, LocalSessionManager>,
}

impl Http {
    pub(super) async fn serve(self, handler: Handler, audit: Audit) -> io::Result<()> {
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(|error| {
                let port = self.port;
                io::Error::other(format!(
                    "cannot listen on port {port}: {error}; choose one with --port"
                ))
            })?;
        let mut origins = LOOPBACK.map(|host| format!("http://{host}:*")).to_vec();
        origins.extend(self.hosts.iter().flatten().map(|host| format!("https://{host}")));
        let config = StreamableHttpServerConfig::default().with_allowed_origins(origins);
        let config = match self.hosts {
            Some(hosts) => {
                config.with_allowed_hosts(LOOPBACK.map(String::from).into_iter().chain(hosts))
            }
            None => config.disable_allowed_hosts(),
        };
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE);
        let site = Arc::new(Site {
            token: Token::new(&self.secret),
            requests: Bucket::new(self.rate_limit),
            refusals: Bucket::new(5),
            body_limit: self.body_limit,
            audit,
            protocol: StreamableHttpService::new(
                move || Ok(handler.clone()),
                sessions.into(),
                config,
            ),
        });
        say(format_args!("listening on http://{}/mcp", listener.local_addr()?));
        let mut unauthenticated: VecDeque<(Arc<AtomicBool>, JoinHandle<()>)> = VecDeque::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of descriptors: wait for some to be closed.
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            unauthenticated
                .retain(|(is_known, task)| !is_known.load(Relaxed) && !task.is_finished());
            if unauthenticated.len() == UNAUTHENTICATED_LIMIT
                && let Some((_, oldest)) = unauthenticated.pop_front()
            {
                oldest.abort();
            }
            let is_known = Arc::new(AtomicBool::new(false));
            let task = tokio::spawn(site.clone().talk(stream, is_known.clone()));
            unauthenticated.push_back((is_known, task));
            // Let the task read a token that has arrived already, before newer connections evict it.
            tokio::task::yield_now().await;
        }
    }
}

impl Site {
    async fn talk(self: Arc<Self>, mut stream: TcpStream, is_known: Arc<AtomicBool>) {
        let _ = stream.set_nodelay(true);
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.answer(request, &is_known).await)
        });
        let mut connection = hyper::server::conn::http1::Builder::new();
        let _ = connection
            .max_buf_size(64 << 10)
            .serve_connection(TokioIo::new(&mut stream), service)
            .await;
        // Closing on unread data sends a reset, and the client would lose the refusal.
        let _ = stream.shutdown().await;
        let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))
            .await;
    }

    async fn answer(&self, request: Request<Incoming>, is_known: &AtomicBool) -> Response {
        let has_token = self.token.is_in(request.headers());
        is_known.fetch_or(has_token, Relaxed);
        let response = if request.uri().path().trim_end_matches('/') != "/mcp" {
            refusal(StatusCode::NOT_FOUND, "the server is at /mcp")
        } else if !has_token {
            let mut response =
                refusal(StatusCode::UNAUTHORIZED, "send `Authorization: Bearer SECRET`");
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            response
        } else if !self.requests.take(Instant::now()) {
            let mut response = refusal(StatusCode::TOO_MANY_REQUESTS, "this is over --rate-limit");
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
            response
        } else {
            self.pass_on(request).await
        };
        let status = response.status();
        if matches!(status.as_u16(), 401 | 403 | 413 | 429) && self.refusals.take(Instant::now()) {
            self.audit.record(&Record::new("mcp").failed(status));
        }
        response
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Response {
        if request.method() != Method::POST {
            return self.protocol.handle(request).await;
        }
        let (mut parts, body) = request.into_parts();
        let screened = match Limited::new(body, self.body_limit).collect().await {
            Ok(body) => screen(&body.to_bytes()),
            Err(error) if error.is::<LengthLimitError>() => {
                return refusal(StatusCode::PAYLOAD_TOO_LARGE, "this is over --body-limit");
            }
            Err(_) => return refusal(StatusCode::BAD_REQUEST, "the body is cut off"),
        };
        match screened {
            Ok(Passed { text, arguments, .. }) => {
                parts.headers.remove(CONTENT_LENGTH);
                if let Some(arguments) = arguments {
                    parts.extensions.insert(arguments);
                }
                self.protocol.handle(Request::from_parts(parts, Full::<Bytes>::from(text))).await
            }
            Err(Refused(None)) => refusal(StatusCode::BAD_REQUEST, "the message is malformed"),
            Err(Refused(Some(reply))) => {
                let mut response = refusal(StatusCode::BAD_REQUEST, reply);
                let json = HeaderValue::from_static("application/json");
                response.headers_mut().insert(CONTENT_TYPE, json);
                response
            }
        }
    }
}

fn refusal(status: StatusCode, reason: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(reason.into()).boxed());
    *response.status_mut() = status;
    response
}
