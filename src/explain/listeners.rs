//! Who listens on a loopback port, read from /proc without connecting.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// Whether TCP `port` has a listener in the network of `process`, which is an id or `self`.
pub fn listens(process: &str, port: u16) -> bool {
    let wanted = format!(":{port:04X}");
    ["tcp", "tcp6"].into_iter().any(|table| {
        let Ok(file) = File::open(format!("/proc/{process}/net/{table}")) else { return false };
        let rows = BufReader::new(file).lines().skip(1).map_while(Result::ok);
        // Listeners come first; the rest of the table is slow to read.
        let mut listeners =
            rows.map_while(|row| match row.split_ascii_whitespace().collect::<Vec<_>>()[..] {
                [_, local, _, "0A", ..] => Some(local.to_owned()),
                _ => None,
            });
        listeners.any(|local| local.ends_with(&wanted))
    })
}
