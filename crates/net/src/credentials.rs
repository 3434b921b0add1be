//! Keys that stay in the supervisor: the child shows a stand-in, and the upstream gets the real one.

use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, Method, Request};
use percent_encoding::percent_decode;
use rustix::rand::{GetRandomFlags, getrandom};
use sandbox_policy as policy;
use sandbox_policy::network::Environment;
use sandbox_policy::network::rules::Upstream;

use super::Error;

/// Has no `Debug`, so that nothing can print it.
pub struct Credential {
    pub upstream: Upstream,
    pub stand_in: String,
    header: HeaderName,
    value: HeaderValue,
}

impl Credential {
    pub fn new(entry: &policy::Credential, caller: Environment) -> Result<Self, Error> {
        let policy::Credential { env, header, format, upstream, .. } = entry;
        let fault = |what: &str| Error(format!("the credential for {upstream} {what}"));
        let secret = entry.secret(caller);
        if secret.is_empty() {
            return Err(fault(&format!("needs ${env}, which is not set; export it first")));
        }
        let header = HeaderName::try_from(header)
            .map_err(|_| fault("has an invalid `header`; write only its name, like x-api-key"))?;
        let mut value = HeaderValue::try_from(format.replace("{}", &secret))
            .map_err(|_| fault(&format!("cannot be sent: ${env} holds a control character")))?;
        value.set_sensitive(true);
        let mut random = [0; 16];
        getrandom(&mut random, GetRandomFlags::empty())
            .map_err(|error| fault(&format!("cannot get a random stand-in: {error}")))?;
        let stand_in = format!("sandbox-stand-in-{:032x}", u128::from_ne_bytes(random));
        Ok(Self { upstream: upstream.clone(), stand_in, header, value })
    }

    /// The path and query to ask the upstream for, or why `request` may not use the key.
    pub fn admit<B>(&self, request: &Request<B>) -> Result<String, &'static str> {
        if !request.headers().values().any(|value| contains(value.as_bytes(), &self.stand_in)) {
            return Err("no header of the request holds this run's stand-in for the key");
        }
        if request.method() == Method::TRACE {
            return Err("a TRACE request would echo the key");
        }
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        if !target.starts_with('/') || may_traverse(request.uri().path()) {
            return Err("the request's path leaves the upstream's");
        }
        Ok(format!("{}{target}", self.upstream.path))
    }

    /// Swaps the stand-in, in whichever header it came, for the real value.
    pub fn inject(&self, headers: &mut HeaderMap) {
        let holders: Vec<HeaderName> = headers
            .iter()
            .filter(|(_, value)| contains(value.as_bytes(), &self.stand_in))
            .map(|(name, _)| name.clone())
            .collect();
        for name in holders {
            headers.remove(name);
        }
        headers.insert(&self.header, self.value.clone());
    }
}

fn contains(bytes: &[u8], part: &str) -> bool {
    bytes.windows(part.len()).any(|window| window == part.as_bytes())
}

/// Whether some server could read a `..` segment in `path`. Each server in a chain may decode it.
fn may_traverse(path: &str) -> bool {
    let decode = |bytes: &[u8]| percent_decode(bytes).collect::<Vec<u8>>();
    let twice = decode(&decode(path.as_bytes()));
    let has_third_layer = decode(&twice) != twice;
    has_third_layer
        || twice.split(|byte| b"/\\;?#\0\t ".contains(byte)).any(|segment| segment == b"..")
}
