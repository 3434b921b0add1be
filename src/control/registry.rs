//! The user's live sandboxes: a file for each, in a directory that every sandbox hides.
//!
//! An entry counts while its supervisor holds a lock on it. The kernel takes that away with the
//! process, however it ends.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, FlockOperation, fcntl_lock, flock, unlinkat};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, socket_with};
use rustix::process::{Flock, FlockType, fcntl_getlk};
use sandbox_policy::dirs;
use sandbox_sys::handle::{by_handle, locate};

use super::connection::line;
use super::protocol::Entry;
use crate::text::plain_path;

const MAX_NAME: usize = 64;

/// A supervisor's own entry and control socket. Dropping it takes both away.
pub struct Registration {
    pub listener: UnixListener,
    /// The socket's file, which has no name.
    way_in: OwnedFd,
    place: Place,
}

struct Place {
    file: File,
    path: PathBuf,
    /// Locked, which keeps systemd's cleaner of /tmp out.
    directory: File,
}

/// Checks the value of `--name`.
pub fn name(text: &str) -> Result<String, String> {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && text.len() <= MAX_NAME && text.chars().all(is_in_names) {
        return Ok(text.into());
    }
    Err(format!(
        "a name is up to {MAX_NAME} letters, digits, `-`, `_` and dots, and starts with a letter or digit"
    ))
}

fn is_in_names(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

/// One for a sandbox that was given none.
pub fn new_name(workspace: &Path) -> io::Result<String> {
    let own = workspace.file_name().unwrap_or_default().to_string_lossy();
    let own = own.trim_start_matches(|c: char| !c.is_ascii_alphanumeric());
    let stem = String::from_iter(own.chars().filter(|&c| is_in_names(c)).take(24));
    let stem = if stem.is_empty() { "sandbox" } else { &stem };
    Ok(format!("{stem}-{}", &sandbox_sys::random_name()?[..6]))
}

/// Our state stands in where /tmp cannot be written, or somebody else has taken the name.
fn directory() -> io::Result<PathBuf> {
    let is_private = |it: fs::Metadata| {
        it.is_dir() && it.uid() == rustix::process::geteuid().as_raw() && it.mode() & 0o077 == 0
    };
    match dirs::live() {
        usual if usual.symlink_metadata().is_ok_and(is_private) => Ok(usual),
        _ => Ok(dirs::state().map_err(io::Error::other)?.join("live")),
    }
}

/// What the entries' files start with. Runs with another state directory have a list of their own.
fn prefix() -> String {
    dirs::path_id(&dirs::state().unwrap_or_default()) + "."
}

/// Call it before planning, so that the plan finds the directory and hides it.
pub fn prepare() {
    // `Registration::claim` reports what is wrong.
    let _ = DirBuilder::new().mode(0o700).create(dirs::live());
    if let Some(other) = directory().ok().filter(|it| *it != dirs::live()) {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(other);
    }
}

impl Registration {
    /// Fails with `AlreadyExists` if a live sandbox has the name.
    pub fn claim(name: &str) -> io::Result<Self> {
        let place = Place::take(name)?;
        let (listener, way_in) = nameless_socket(&place.directory)?;
        Ok(Self { listener, way_in, place })
    }

    /// Puts the entry back if something has cleared /tmp.
    pub fn renew(&mut self, entry: &Entry) -> io::Result<()> {
        if self.place.is_gone() {
            prepare();
            self.place = Place::take(&entry.name)?;
            self.publish(entry)?;
        }
        Ok(())
    }

    /// For [`Entry::control`].
    pub fn control(&self) -> i32 {
        self.way_in.as_raw_fd()
    }

    /// A reader takes the last whole line, so it never meets half of a change.
    pub fn publish(&mut self, entry: &Entry) -> io::Result<()> {
        self.place.file.write_all(&line(entry)?)
    }
}

impl Place {
    fn take(name: &str) -> io::Result<Self> {
        let path = directory()?;
        let directory = File::open(&path)?;
        // Without it, the entry is put back.
        let _ = flock(&directory, FlockOperation::NonBlockingLockShared);
        let path = path.join(prefix() + name);
        Ok(Self { file: lock(&path)?, path, directory })
    }

    fn is_gone(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.nlink() == 0)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        if !self.is_gone() {
            // Otherwise the next listing removes it.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A listing holds the lock of a stale entry for a moment, to remove it.
fn lock(path: &Path) -> io::Result<File> {
    for _ in 0..4 {
        let file = open(path, true)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).map_err(io::Error::from) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::PermissionDenied) =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(error) => return Err(error),
            Ok(()) => match file.metadata()? {
                found if found.nlink() == 0 => {}
                found if found.len() == 0 => return Ok(file),
                _ => return file.set_len(0).map(|()| file),
            },
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

fn open(path: &Path, creates: bool) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.read(true).append(true).create(creates).mode(0o600);
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

/// It takes no connection until its name is gone.
fn nameless_socket(directory: &File) -> io::Result<(UnixListener, OwnedFd)> {
    let name = PathBuf::from(format!(".{}", sandbox_sys::random_name()?));
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new(by_handle(directory).join(&name))?)?;
    let way_in = locate(directory, &name);
    unlinkat(directory, &name, AtFlags::empty())?;
    rustix::net::listen(&socket, libc::SOMAXCONN)?;
    Ok((socket.into(), way_in?))
}

/// Oldest first.
pub fn list() -> io::Result<Vec<Entry>> {
    let directory = directory()?;
    let files = match fs::read_dir(&directory) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => {
            let problem = format!("cannot list {}: {error}", plain_path(&directory));
            return Err(io::Error::new(error.kind(), problem));
        }
        Ok(files) => files,
    };
    let (mut entries, prefix) = (Vec::new(), prefix());
    for file in files {
        let file = file?;
        let is_listed = file.file_name().as_encoded_bytes().starts_with(prefix.as_bytes());
        entries.extend(read(&file.path()).filter(|_| is_listed));
    }
    entries.sort_by_key(|entry| entry.started);
    Ok(entries)
}

/// `None` unless its supervisor lives, and is where this process can reach it.
fn read(path: &Path) -> Option<Entry> {
    let mut file = open(path, false).ok()?;
    let Some(holder) = fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()? else {
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).ok()?;
        // The name may have passed to a new sandbox since it was opened.
        if file.metadata().ok()?.nlink() > 0 {
            fs::remove_file(path).ok()?;
        }
        return None;
    };
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let entry: Entry = serde_json::from_str(text[..text.rfind('\n')?].lines().last()?).ok()?;
    // On another machine the number means something else. In another pid namespace too, and a
    // sandboxed command, which has one, must not pass for a supervisor.
    let namespace = |pid: &str| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
    let is_apart =
        namespace(&entry.pid.to_string()).is_some_and(|it| Some(it) != namespace("self"));
    (holder.pid?.as_raw_pid() == entry.pid && !is_apart).then_some(entry)
}

/// The one with `name`, or else the only one whose workspace holds the current directory.
pub fn find(name: Option<&str>) -> io::Result<Entry> {
    let refuse = |problem: String| Err(io::Error::other(problem));
    if let Some(name) = name {
        return match read(&directory()?.join(prefix() + name)) {
            Some(entry) => Ok(entry),
            None => refuse(format!("no live sandbox is named {name}; `sandbox ps` lists them")),
        };
    }
    let (mut entries, here) = (list()?, PathBuf::from(plain_path(std::env::current_dir()?)));
    entries.retain(|entry| here.starts_with(&entry.workspace));
    let innermost = entries.iter().map(|entry| entry.workspace.len()).max();
    entries.retain(|entry| Some(entry.workspace.len()) == innermost);
    match &entries[..] {
        [only] => Ok(only.clone()),
        [] => refuse("no live sandbox has this directory in its workspace; name one from `sandbox ps`, or `sandbox start` one".into()),
        several => {
            let names = Vec::from_iter(several.iter().map(|entry| entry.name.as_str()));
            refuse(format!("this workspace has several sandboxes; name one of {}", names.join(", ")))
        }
    }
}
