//! The server name in a TLS client's hello.
//!
//! rustls cannot tell us: it reports a name that is an address as no name, and a server that routes
//! by name would go there. Whatever two servers could read in two ways is malformed here.

use super::sniff::HEAD_LIMIT;

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: [u8; 2] = [0, 0];
const HOST_NAME: [u8; 1] = [0];

#[derive(Debug, PartialEq, Eq)]
pub enum Hello {
    Incomplete,
    Malformed,
    Nameless,
    Named(Vec<u8>),
}

/// Joins the records that a hello comes in.
#[derive(Default)]
pub struct Reader {
    message: Vec<u8>,
    joined: usize,
}

impl Reader {
    /// `head` is all that the client has sent, the bytes of earlier calls included.
    pub fn read(&mut self, head: &[u8]) -> Hello {
        let mut records = &head[self.joined..head.len().min(HEAD_LIMIT)];
        while let Some(&[kind, _, _]) = records.split_off(..3) {
            if kind != HANDSHAKE {
                return Hello::Malformed;
            }
            let Some(fragment) = vector(&mut records, 2) else { break };
            self.joined += 5 + fragment.len();
            self.message.extend_from_slice(fragment);
            let [CLIENT_HELLO, rest @ ..] = &self.message[..] else { return Hello::Malformed };
            if vector(&mut &*rest, 3).is_some() {
                return only_vector(rest, 3).and_then(server_name).unwrap_or(Hello::Malformed);
            }
        }
        if head.len() < HEAD_LIMIT { Hello::Incomplete } else { Hello::Malformed }
    }
}

/// Reads a `ClientHello` (RFC 8446, 4.1.2) and its `server_name` (RFC 6066, 3).
fn server_name(mut body: &[u8]) -> Option<Hello> {
    let _version_and_random = body.split_off(..34)?;
    let _session = vector(&mut body, 1)?;
    let _ciphers = vector(&mut body, 2)?;
    let _compressions = vector(&mut body, 1)?;
    let mut extensions = if body.is_empty() { body } else { only_vector(body, 2)? };
    let mut hello = Hello::Nameless;
    while !extensions.is_empty() {
        let (kind, data) = (extensions.split_off(..2)?, vector(&mut extensions, 2)?);
        if kind == SERVER_NAME {
            // With two names, a server might use the one that we did not check.
            if hello != Hello::Nameless {
                return None;
            }
            let entry = only_vector(data, 2)?;
            hello = Hello::Named(only_vector(entry.strip_prefix(&HOST_NAME)?, 2)?.to_vec());
        }
    }
    Some(hello)
}

/// Takes a length of `width` bytes off `bytes`, and then that many bytes.
fn vector<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = bytes.split_off(..width)?.iter().fold(0, |sum, &byte| sum << 8 | byte as usize);
    bytes.split_off(..length)
}

/// A [`vector`] that nothing follows.
fn only_vector(mut bytes: &[u8], width: usize) -> Option<&[u8]> {
    let contents = vector(&mut bytes, width)?;
    if bytes.is_empty() { Some(contents) } else { None }
}
