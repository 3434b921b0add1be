//! GitHub describes a private repository with a token that clones it, which must stay outside too.

use sandbox_policy::network::request::RequestPath;
use sandbox_policy::network::rules::Destination;

use crate::gateway::Gateway;
use crate::http::Body;

const KEY: &[u8] = b"\"temp_clone_token\"";

/// Whether the REST API's answer at `path` is such a description.
pub fn comes_from(gateway: &Gateway, to: &Destination, path: &str) -> bool {
    let Ok(path) = RequestPath::parse(path.as_bytes()) else { return false };
    let mut segments = path.segments().iter().rev().filter(|it| !it.is_empty());
    segments.nth(2).is_some_and(|it| it == "repos") && {
        let rules = gateway.allow_list.network().rules;
        rules.iter().any(|rule| rule.github_graphql.is_some() && rule.host.names(to))
    }
}

/// Overwrites each token. The length stays, so the headers hold.
pub async fn withhold(body: Body) -> Result<Body, String> {
    let answer = super::read_answer(body).await?;
    let mut blanked = answer.to_vec();
    for at in memchr::memmem::find_iter(&answer, KEY) {
        let mut rest = blanked[at + KEY.len()..].iter_mut();
        if rest.find(|byte| !b": \t\r\n".contains(byte)).is_some_and(|byte| *byte == b'"') {
            rest.take_while(|byte| **byte != b'"').for_each(|byte| *byte = b'*');
        }
    }
    Ok(Body::whole(blanked))
}
