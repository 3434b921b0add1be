//! A caller whom only a directory service knows, such as SSSD, LDAP or systemd-homed.
//!
//! The service's sockets stay out of reach, so we ask it once, for this user and their groups.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{getegid, geteuid, getgroups};
use sandbox_confine::Level;
use sandbox_policy::Plan;
use sandbox_sys::search_path;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";
/// Without one of these, nss-systemd knows only root and nobody.
const SYSTEMD_RECORDS: [&str; 5] =
    ["/run/systemd/userdb", "/run/userdb", "/run/host/userdb", "/etc/userdb", "/usr/lib/userdb"];
/// A directory server that is down must not keep a run from starting.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_ANSWER: usize = 16 << 20;

/// The texts of /etc/passwd and /etc/group, with the caller in them.
pub struct Accounts {
    passwd: String,
    group: String,
}

/// The fields of each line of such a `table`.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

impl Accounts {
    /// `None` if /etc/passwd has the caller already, or nothing does.
    pub fn with_caller(plan: &Plan, level: Level) -> Option<Self> {
        let uid = geteuid().as_raw().to_string();
        if uid == "0" || plan.hides(Path::new(PASSWD)) {
            return None;
        }
        let mut passwd = read(PASSWD);
        if has_id(&passwd, &uid) || !has_directory_service() {
            return None;
        }
        let answer = look_up(plan, "passwd", std::slice::from_ref(&uid))?;
        let [user, _, _, gid, gecos, home, shell] = rows(&answer).next()?[..] else { return None };
        // NIS puts the hash of the password in the second field.
        add(&mut passwd, &[user, "x", &uid, gid, gecos, home, shell]);

        let mut gids = vec![getegid()];
        // In a user namespace the other groups have no number.
        if level == Level::Basic {
            gids.extend(getgroups().unwrap_or_default().into_iter().filter(|it| *it != getegid()));
        }
        let is_hidden = plan.hides(Path::new(GROUP));
        let mut group = if is_hidden { String::new() } else { read(GROUP) };
        let mut gids: Vec<_> = gids.iter().map(|gid| gid.as_raw().to_string()).collect();
        gids.retain(|gid| !is_hidden && !has_id(&group, gid));
        for row in rows(&look_up(plan, "group", &gids).unwrap_or_default()) {
            if let [name, _, number, _] = row[..] {
                // Who else belongs to it is no business of the command's.
                add(&mut group, &[name, "x", number, if number == gid { "" } else { user }]);
            }
        }
        Some(Self { passwd, group })
    }

    /// By the paths that a mount can cover.
    pub fn into_files(self) -> impl Iterator<Item = (PathBuf, Vec<u8>)> {
        let files = [(PASSWD, self.passwd), (GROUP, self.group)].into_iter();
        files.filter_map(|(path, text)| Some((Path::new(path).canonicalize().ok()?, text.into())))
    }
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into()
}

fn has_id(table: &str, id: &str) -> bool {
    table.lines().any(|line| line.split(':').nth(2) == Some(id))
}

fn add(table: &mut String, fields: &[&str]) {
    if !table.is_empty() && !table.ends_with('\n') {
        table.push('\n');
    }
    table.extend([&fields.join(":"), "\n"]);
}

/// Containers often run under a number that has no name, and need not pay for asking.
fn has_directory_service() -> bool {
    let mut switch = read("/etc/nsswitch.conf");
    if switch.is_empty() {
        switch = read("/usr/etc/nsswitch.conf");
    }
    let line = switch.lines().find_map(|line| line.trim_start().strip_prefix("passwd:"));
    let mut sources = line.unwrap_or_default().split_whitespace();
    sources.any(|source| match source {
        "files" => false,
        "systemd" => SYSTEMD_RECORDS.iter().any(|path| Path::new(path).exists()),
        _ => true,
    })
}

/// Asks `getent`, since a static binary cannot load the machine's name-service modules.
fn look_up(plan: &Plan, database: &str, keys: &[String]) -> Option<String> {
    // With no key it would list the whole directory.
    keys.first()?;
    let distrusts = |path: &Path| plan.distrusts(path);
    let getent =
        search_path::programs("getent".as_ref(), SYSTEM_PATH.as_ref(), &distrusts).next()?;
    let mut command = Command::new(getent.path);
    command.arg(database).args(keys).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let answer = child.stdout.take().and_then(read_in_time);
    if answer.is_none() {
        let _ = child.kill();
    }
    let _ = child.wait();
    Some(String::from_utf8_lossy(&answer?).into())
}

fn read_in_time(mut output: std::process::ChildStdout) -> Option<Vec<u8>> {
    let deadline = Instant::now() + PATIENCE;
    let (mut answer, mut chunk) = (Vec::new(), [0; 4096]);
    while answer.len() < MAX_ANSWER {
        let left = Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()?;
        if poll(&mut [PollFd::new(&output, PollFlags::IN)], Some(&left)).unwrap_or(0) == 0 {
            continue;
        }
        match output.read(&mut chunk).ok()? {
            0 => return Some(answer),
            length => answer.extend_from_slice(&chunk[..length]),
        }
    }
    None
}
