//! The input is the size of the pieces in which a client's first bytes arrive, and then those bytes.
#![no_main]

#[path = "../../crates/net/src/hello.rs"]
mod hello;
#[path = "../../crates/net/src/sniff.rs"]
mod sniff;

use std::net::IpAddr;

use hello::{Hello, Reader};
use sniff::Protocol;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&piece, bytes)) = input.split_first() else { return };
    let heads =
        || (0..bytes.len()).step_by(1 + piece as usize).map(|end| &bytes[..end]).chain([bytes]);

    let whole = Reader::default().read(bytes);
    let mut reader = Reader::default();
    let first = heads().map(|head| reader.read(head)).find(|hello| *hello != Hello::Incomplete);
    assert_eq!(first.unwrap_or(Hello::Incomplete), whole, "the pieces change the name");

    let opinion = rustls_opinion(bytes);
    for port in [443, 8443] {
        let protocol = sniff::protocol(bytes, port);
        if heads().find_map(|head| sniff::protocol(head, port)) == Some(Protocol::Other) {
            assert_eq!(protocol, Some(Protocol::Other), "pieces escape the check");
        }
        assert!(opinion.is_none() || protocol == Some(Protocol::Tls), "a hello goes unchecked");
    }

    // A server never sees a name that we did not.
    match (whole, opinion) {
        (Hello::Malformed, _) | (_, None) | (Hello::Nameless, Some(None)) => {}
        (Hello::Named(ours), Some(Some(theirs))) => {
            let ours = ours.strip_suffix(b".").unwrap_or(&ours);
            assert!(ours.eq_ignore_ascii_case(theirs.trim_end_matches('.').as_bytes()));
        }
        (Hello::Named(ours), Some(None)) => {
            str::from_utf8(&ours).unwrap().parse::<IpAddr>().expect("rustls drops only addresses");
        }
        differing => panic!("{differing:?}"),
    }
});

/// The server name, if rustls takes `bytes` for a hello.
fn rustls_opinion(mut bytes: &[u8]) -> Option<Option<String>> {
    let mut acceptor = rustls::server::Acceptor::default();
    while acceptor.read_tls(&mut bytes).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some(accepted.client_hello().server_name().map(Into::into));
        }
    }
    None
}
