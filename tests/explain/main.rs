//! `sandbox why`, `sandbox run --explain` and `sandbox learn`.

#![allow(clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;

mod beyond;
mod judge;
mod learn;
mod run;
mod why;

use std::io::{Read, Write};
use std::net::TcpListener;

/// A shell command that runs `code` in Python.
fn python(code: &str) -> String {
    format!("python3 -c 'import ctypes, os, socket, sys\n{code}'")
}

/// Starts a server on the host's loopback that answers every request with `hello`.
fn server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream.read(&mut [0; 4096]);
            let _ = stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nhello");
        }
    });
    port
}
