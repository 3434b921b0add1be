//! Tells from a client's first bytes whether they carry a host name that must be checked.

/// The most that is read to find out, and the most that a request's headers may hold.
pub const HEAD_LIMIT: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Protocol {
    Tls,
    Http,
    /// HTTP/2 without TLS.
    Http2,
    /// Something that names no host.
    Other,
}

/// `None` while more bytes could change the answer. No server can act on a host name until then.
///
/// This errs towards TLS and HTTP, taking in whatever a lenient server would accept as either.
pub fn protocol(bytes: &[u8], port: u16) -> Option<Protocol> {
    match bytes {
        // Servers skip alerts and other records before the hello, and some ignore their version.
        [20..=24, 3, ..] => return Some(Protocol::Tls),
        [20..=24, ..] if port == 443 => return Some(Protocol::Tls),
        [22, 0..=15, _, _, _, 1, ..] => return Some(Protocol::Tls),
        [20..=24] | [22, 0..=15, ..] if bytes.len() < 6 => return None,
        _ => {}
    }
    // Python's servers split a request line at any of these bytes.
    let is_space = |byte: &u8| matches!(byte, b'\t'..=b'\r' | 0x1c..=b' ' | 0x85 | 0xa0);
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    let text = &bytes[bytes.iter().take_while(|byte| is_space(byte)).count()..];
    let line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let words: Vec<_> = line.split(is_space).filter(|word| !word.is_empty()).collect();
    let is_version = |word: &&[u8]| word.get(..5).is_some_and(|w| w.eq_ignore_ascii_case(b"HTTP/"));
    match &words[..] {
        [method, ..] if !method.iter().all(is_token) => Some(Protocol::Other),
        [b"PRI", b"*", version] if is_version(version) => Some(Protocol::Http2),
        [_, rest @ ..] if rest.iter().any(is_version) => Some(Protocol::Http),
        // HTTP/0.9 has no version, and nginx routes it by the host in its target.
        [b"GET", url] if line.len() < text.len() && url.windows(3).any(|part| part == b"://") => {
            Some(Protocol::Http)
        }
        _ if line.len() < text.len() => Some(Protocol::Other),
        _ if bytes.len() < HEAD_LIMIT => None,
        // An endless first line is bulk data, unless it may yet be a request with a long target.
        [word] if word.len() == bytes.len() => Some(Protocol::Other),
        [_, target, _, ..] if !target.contains(&b'/') => Some(Protocol::Other),
        _ => Some(Protocol::Http),
    }
}
