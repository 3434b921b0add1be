//! Keeps GitHub's GraphQL, where one path does everything, to one repository's reading, pull
//! requests and comments.
//!
//! A mutation names its object by an opaque id. So an id counts only once the server has given it
//! in answer to a query about that repository.

pub mod clone_token;
mod query;
mod schema;

use std::collections::BTreeSet;
use std::sync::Mutex;

use http_body_util::{BodyExt as _, Limited};
use hyper::Request;
use hyper::body::Bytes;
use hyper::header;
use sandbox_sys::locked;
use serde_json::Value;
use tokio::time::timeout;

pub use self::query::Query;
use crate::gateway::Gateway;
use crate::http::Body;
use crate::refusals::Reason;

const MAX_REQUEST: usize = 1 << 20;
const MAX_ANSWER: usize = 16 << 20;
/// Past this, they are learnt afresh.
const MAX_IDS: usize = 100_000;
const MAX_ID: usize = 256;

/// The ids of what belongs to the repository.
#[derive(Default)]
pub struct Known(Mutex<BTreeSet<String>>);

pub async fn admit(
    gateway: &Gateway,
    request: &mut Request<Body>,
    repository: &str,
) -> Result<Query, Reason> {
    let reading = Limited::new(std::mem::take(request.body_mut()), MAX_REQUEST).collect();
    let Ok(Ok(body)) = timeout(gateway.limits.header_time, reading).await else {
        return Err(Reason::Request("a GraphQL request must come whole, and in at most 1 MiB"));
    };
    let is_known = |id: &str| locked(&gateway.github.0).contains(id);
    let (query, body) =
        Query::check(&body.to_bytes(), repository, &is_known).map_err(Reason::graphql)?;
    // The server gets what we understood, so a key that is given twice cannot mean two things.
    let headers = request.headers_mut();
    headers.remove(header::TRANSFER_ENCODING);
    headers.remove(header::CONTENT_ENCODING);
    headers.insert(header::CONTENT_LENGTH, body.len().into());
    *request.body_mut() = Body::whole(body);
    Ok(query)
}

/// Notes the ids in the answer to `query`.
pub async fn learn_from(gateway: &Gateway, query: &Query, body: Body) -> Result<Body, String> {
    let bytes = read_answer(body).await?;
    let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let mut known = locked(&gateway.github.0);
    if known.len() > MAX_IDS {
        known.clear();
    }
    known.extend(
        query.ids_in(&answer).into_iter().filter(|id| id.len() <= MAX_ID).map(String::from),
    );
    Ok(Body::whole(bytes))
}

async fn read_answer(body: Body) -> Result<Bytes, String> {
    let read = Limited::new(body, MAX_ANSWER).collect().await;
    Ok(read.map_err(|error| format!("its answer, of at most 16 MiB: {error}"))?.to_bytes())
}
