//! `xdg-open` and `$BROWSER` inside a sandbox: asks the supervisor to open a page.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use sandbox_net::OPENED;
use sandbox_policy::lower::{BROWSER_CONTACT, BROWSER_NAMES};
use sandbox_policy::network::login::MAX_ADDRESS;

use crate::text::{plain, say};

/// `xdg-open`'s statuses for wrong arguments and for a failed action.
const USAGE: u8 = 1;
const NOT_OPENED: u8 = 4;

/// Whether this process was started under a browser's name.
pub fn is_called() -> bool {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    BROWSER_NAMES.iter().any(|name| program.ends_with(name))
}

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    let [program, address] = &words[..] else {
        say("give one address to open");
        return USAGE.into();
    };
    let why = match ask(program.as_ref(), address) {
        Ok(answer) if answer == OPENED => return ExitCode::SUCCESS,
        Ok(answer) => plain(answer),
        Err(error) => format!("the sandbox does not answer ({error})"),
    };
    say(format_args!("not opened in the browser: {why}\n  {}", plain(address.as_encoded_bytes())));
    NOT_OPENED.into()
}

fn ask(program: &Path, address: &OsStr) -> io::Result<String> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    let beside = program.parent().filter(|_| program.is_absolute()).map(PathBuf::from);
    let contact = (beside.into_iter().chain(std::env::split_paths(&search_path)))
        .find_map(|directory| std::fs::read_to_string(directory.join(BROWSER_CONTACT)).ok());
    let (at, token) =
        contact.as_ref().and_then(|it| it.split_once(' ')).ok_or(io::ErrorKind::NotFound)?;
    let mut supervisor = TcpStream::connect(at.parse::<SocketAddr>().map_err(io::Error::other)?)?;
    // One byte too many is enough to be told so.
    let address = &address.as_encoded_bytes()[..address.len().min(MAX_ADDRESS + 1)];
    supervisor.write_all(&[token.as_bytes(), b"\n", address].concat())?;
    supervisor.shutdown(Shutdown::Write)?;
    let mut answer = String::new();
    match supervisor.read_to_string(&mut answer)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(answer),
    }
}
