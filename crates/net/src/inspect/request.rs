//! One request to a host that has a credential or a rule: judged, given the real key, and its
//! answer rid of that key.

use hyper::body::{Body as _, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use sandbox_policy::network::inspection::Permit;
use sandbox_policy::network::rules::{Destination, Host};

use super::github::{self, Query, clone_token};
use super::push;
use crate::credentials::scrub::Scrubber;
use crate::credentials::{self, Credential};
use crate::gateway::Gateway;
use crate::http::{Body, Endpoint, RawTarget};
use crate::refusals::{Blocked, Failure, Reason};

/// Frameworks let these say another method, path or host than the request's own.
const OVERRIDES: [&str; 10] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-forwarded-uri",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

pub struct Exchange<'a> {
    gateway: &'a Gateway,
    to: Destination,
    /// The credentials that go with the request, and their values.
    used: Vec<(&'a Credential, String)>,
    /// The name for git's login, where we add that ourselves.
    git_user: Option<String>,
    query: Option<Query>,
    has_clone_token: bool,
    pub scrubber: Scrubber,
}

impl<'a> Exchange<'a> {
    /// `forwarded` is the credential at whose local address the request came.
    ///
    /// The inner error is a refusal in the words of the request's own protocol.
    pub async fn begin(
        gateway: &'a Gateway,
        request: &mut Request<Body>,
        endpoint: &Endpoint,
        forwarded: Option<&'a Credential>,
    ) -> Result<Result<Self, Response<Body>>, Failure> {
        let to = &endpoint.destination;
        let refuse = |reason| Blocked::new(to, reason);
        let by_host = Vec::from_iter(gateway.credentials.iter().filter(|it| it.entry.is_for(to)));
        let mut used = by_host.clone();
        used.retain(|it| forwarded.is_none() && it.is_shown_in(request.headers()));
        used.extend(forwarded);

        let (method, target) = (request.method().clone(), RawTarget::of(request));
        let judged =
            gateway.allow_list.judge_request(to, (method.as_str(), &target), !used.is_empty());
        let permit = judged.map_err(|refusal| refuse(Reason::Rule(refusal)))?;
        let is_limited = !matches!(permit, Permit::Open);
        if is_limited {
            check_unambiguous(request).map_err(|why| refuse(Reason::Request(why)))?;
        }
        let mut git_user = None;
        if let (Permit::Fetch(rule) | Permit::Push(rule), []) = (&permit, &used[..]) {
            used.extend(by_host.last());
            git_user = Some(rule.user.clone());
        }
        if !used.is_empty() && method == Method::TRACE {
            return Err(refuse(Reason::Request("a TRACE request would echo the key")).into());
        }
        if !used.is_empty() && !endpoint.tls && !stays_here(gateway, &to.host) {
            return Err(
                refuse(Reason::Request("http would expose the credential; use https")).into()
            );
        }

        let mut line = format!("{method} {}", request.uri().path());
        let mut query = None;
        match &permit {
            Permit::Push(rule) => match push::admit(gateway, request, to, rule).await? {
                Ok(refs) => line += &format!(" {refs}"),
                Err(report) => return Ok(Err(report)),
            },
            Permit::GraphQl(repository) => {
                let admitted = github::admit(gateway, request, repository).await;
                line += &format!(" {}", query.insert(admitted.map_err(refuse)?).summary);
            }
            Permit::Open | Permit::Listed(_) | Permit::Fetch(_) => {}
        }
        if is_limited || !used.is_empty() {
            gateway.journal.requested(
                if used.is_empty() { "request" } else { "credential" },
                to,
                &line,
            );
        }

        let mut with_values = Vec::new();
        for credential in used {
            with_values.push((credential, credential.value(&gateway.journal).await));
        }
        // Also where this request has no key, since the server may have kept one.
        let needles = by_host.into_iter().chain(forwarded).flat_map(Credential::needles);
        let scrubber = Scrubber::new(needles.collect());
        let has_clone_token = clone_token::comes_from(gateway, to, request.uri().path());
        let (to, used) = (to.clone(), with_values);
        Ok(Ok(Self { gateway, to, used, git_user, query, has_clone_token, scrubber }))
    }

    /// The last change to the request's headers.
    pub fn complete(&self, headers: &mut HeaderMap) {
        if !self.scrubber.is_idle() || self.query.is_some() {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
            headers.remove(header::TE);
        }
        if self.query.is_some() {
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        for (credential, value) in &self.used {
            if let Some(to) = credential.entry.forwarding() {
                credentials::inject(credential, to, headers, value);
            } else if let Some(user) = &self.git_user {
                headers.remove(header::AUTHORIZATION);
                let login = credentials::basic(format!("{user}:{value}").as_bytes());
                headers.extend(login.map(|login| (header::AUTHORIZATION, login)));
            } else {
                credential.swap(headers, value);
            }
        }
    }

    pub async fn finish(self, response: Response<Incoming>) -> Result<Response<Body>, Failure> {
        let (mut head, body) = response.into_parts();
        if head.status == StatusCode::UNAUTHORIZED {
            for (credential, _) in &self.used {
                credential.note_rejection().await;
            }
        }
        let unreadable = |why: &str| Failure::Unreachable(self.to.clone(), why.into());
        if !self.scrubber.is_idle() {
            if !self.used.is_empty() && !body.is_end_stream() && is_compressed(&head.headers) {
                return Err(unreadable(
                    "it compressed its answer although asked not to, so that cannot be searched for the key",
                ));
            }
            head.extensions.remove::<ReasonPhrase>();
            self.scrubber.scrub_headers(&mut head.headers);
        }
        let mut body = Body::streamed(body, self.scrubber);
        if let Some(query) = &self.query {
            body = github::learn_from(self.gateway, query, body)
                .await
                .map_err(|why| unreadable(&why))?;
        }
        if self.has_clone_token {
            body = clone_token::withhold(body).await.map_err(|why| unreadable(&why))?;
        }
        Ok(Response::from_parts(head, body))
    }
}

/// Refuses what could make the server act on another request than the one that was judged.
fn check_unambiguous(request: &Request<Body>) -> Result<(), &'static str> {
    let headers = request.headers();
    if headers.get_all(header::HOST).iter().count() > 1 {
        return Err("the request has two Host headers");
    }
    // CGI makes the same variable of `-` and `_`.
    let mut names = headers.keys().map(|name| name.as_str().replace('_', "-"));
    let query = percent_encoding::percent_decode_str(request.uri().query().unwrap_or_default());
    let query = query.decode_utf8_lossy().to_lowercase();
    let mut keys = query.split(['&', ';']).filter_map(|pair| pair.split('=').next());
    if names.any(|name| OVERRIDES.contains(&&*name)) || keys.any(is_method_key) {
        return Err("the request asks the server to take another method, path or host for it");
    }
    let codings = Vec::from_iter(headers.get_all(header::TRANSFER_ENCODING));
    if !matches!(codings[..], [] | [_]) || codings.iter().any(|it| **it != "chunked") {
        return Err("the request's Transfer-Encoding is not just `chunked`");
    }
    let is_read = [Method::GET, Method::HEAD, Method::OPTIONS].contains(request.method());
    if is_read && !request.body().is_end_stream() {
        return Err("a server could take the body of this request for another request");
    }
    if headers.get_all(header::UPGRADE).iter().any(|it| !is_harmless_upgrade(it)) {
        return Err("only a WebSocket may take over a connection to a host with rules");
    }
    Ok(())
}

/// PHP drops the blanks before a key, and reads a `.` or a `[` as `_`.
fn is_method_key(key: &str) -> bool {
    key.trim_start_matches([' ', '+'])
        .strip_prefix(['_', '.', '['])
        .is_some_and(|rest| rest.starts_with("method"))
}

/// Java offers `h2c` unasked, and that offer is never passed on.
fn is_harmless_upgrade(protocol: &HeaderValue) -> bool {
    protocol.as_bytes().eq_ignore_ascii_case(b"websocket") || protocol == "h2c"
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let is_other = |name, plain: &str| {
        headers.get_all(name).iter().any(|it| !it.as_bytes().eq_ignore_ascii_case(plain.as_bytes()))
    };
    is_other(header::CONTENT_ENCODING, "identity") || is_other(header::TRANSFER_ENCODING, "chunked")
}

fn stays_here(gateway: &Gateway, host: &Host) -> bool {
    match host {
        Host::Name(name) if !host.is_loopback() => {
            gateway.egress.hosts.get(name).is_some_and(|address| address.is_loopback())
        }
        _ => host.is_loopback(),
    }
}
