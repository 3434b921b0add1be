//! A terminal that a test types on and reads, as a user would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::{Fixture, TEST_UID, eventually, is_root};

pub struct Terminal {
    pub master: File,
    pub slave: File,
    pub child: Child,
    /// Everything shown so far.
    pub screen: String,
    /// How much of `screen` earlier calls of `expect` have passed.
    seen: usize,
}

impl Terminal {
    /// Starts `words` as the test user, leading a session on a new terminal.
    pub fn start(fixture: &Fixture, words: &[&str]) -> Self {
        let mut command = fixture.command("setsid");
        // A suite that a script starts in the background inherits an ignored SIGINT.
        command.args(["--ctty", "env", "--default-signal"]).args(words);
        Self::attach(command)
    }

    /// Starts `command` with a new terminal as its standard streams.
    pub fn attach(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).unwrap());
        unlockpt(&master).unwrap();
        let slave = File::from(ioctl_tiocgptpeer(&master, flags).unwrap());
        if is_root() {
            std::os::unix::fs::fchown(&slave, Some(TEST_UID), None).unwrap();
        }
        fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        tcsetwinsize(&master, size(24, 80)).unwrap();
        let stream = || slave.try_clone().unwrap();
        let child = command.stdin(stream()).stdout(stream()).stderr(stream()).spawn().unwrap();
        Self { master, slave, child, screen: String::new(), seen: 0 }
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        tcsetwinsize(&self.master, size(rows, columns)).unwrap();
    }

    /// Waits until `text` appears after what earlier calls matched.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        eventually(text, || {
            self.read();
            let found = self.screen[self.seen..].find(text);
            found.inspect(|at| self.seen += at + text.len()).is_some()
        });
    }

    /// Waits for the program's end and returns its status, 128+N for signal N.
    #[track_caller]
    pub fn wait(&mut self) -> i32 {
        eventually("the program ends", || {
            self.read();
            self.child.try_wait().unwrap().is_some()
        });
        self.read();
        let status = self.child.wait().unwrap();
        status.code().unwrap_or_else(|| 128 + status.signal().unwrap())
    }

    fn read(&mut self) {
        let mut bytes = Vec::new();
        // Ends with `WouldBlock`, keeping what was read.
        let _ = self.master.read_to_end(&mut bytes);
        self.screen.push_str(&String::from_utf8_lossy(&bytes));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the terminal showed:\n{}", self.screen.escape_debug());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}
