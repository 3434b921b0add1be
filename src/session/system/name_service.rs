//! Answers for users and groups in `basic` isolation, where no mount can replace /etc/passwd.
//!
//! The C library asks nscd before it reads that file, and the broker leads the question here.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::net::sockopt::socket_peercred;

use super::accounts::{Accounts, rows};

const VERSION: u32 = 2;
const USER_BY_NAME: u32 = 0;
const USER_BY_ID: u32 = 1;
const GROUP_BY_NAME: u32 = 2;
const GROUP_BY_ID: u32 = 3;
const GROUPS_OF_USER: u32 = 15;
const MAX_KEY: u32 = 1024;
/// A client sends its question at once, and one that does not must not hold up the others.
const PATIENCE: Duration = Duration::from_secs(2);

/// Does nothing unless it was made to listen.
#[derive(Default)]
pub struct NameService {
    served: Option<Arc<(UnixListener, Accounts)>>,
    thread: Option<JoinHandle<()>>,
}

impl NameService {
    /// Returns the name of the abstract socket.
    pub(super) fn listen(&mut self, accounts: Accounts) -> io::Result<String> {
        let name = format!("sandbox-names-{}", sandbox_sys::random_name()?);
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        self.served = Some(Arc::new((listener, accounts)));
        Ok(name)
    }

    pub fn start(mut self) -> io::Result<Self> {
        let Some(served) = self.served.clone() else { return Ok(self) };
        let serve = move || {
            let (listener, accounts) = &*served;
            while let Ok((client, _)) = listener.accept() {
                // A client that gets no answer looks in the files.
                let _ = serve(client, accounts);
            }
        };
        self.thread = Some(thread::Builder::new().name("names".into()).spawn(serve)?);
        Ok(self)
    }
}

impl Drop for NameService {
    fn drop(&mut self) {
        if let (Some(served), Some(thread)) = (&self.served, self.thread.take()) {
            let _ = rustix::net::shutdown(&served.0, Shutdown::Read);
            let _ = thread.join();
        }
    }
}

fn serve(mut client: UnixStream, accounts: &Accounts) -> io::Result<()> {
    if socket_peercred(&client)?.uid != rustix::process::geteuid() {
        return Ok(());
    }
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let mut header = [[0; 4]; 3];
    client.read_exact(header.as_flattened_mut())?;
    let [VERSION, question, length @ ..=MAX_KEY] = header.map(u32::from_ne_bytes) else {
        return Ok(());
    };
    let mut key = vec![0; length as usize];
    client.read_exact(&mut key)?;
    let key = String::from_utf8_lossy(&key);
    client.write_all(&answer(accounts, question, key.trim_end_matches('\0')).unwrap_or_default())
}

/// `None` for a question about hosts or anything else.
fn answer(accounts: &Accounts, question: u32, key: &str) -> Option<Vec<u8>> {
    let column = if matches!(question, USER_BY_ID | GROUP_BY_ID) { 2 } else { 0 };
    let find = |table| rows(table).find(|row| row.get(column) == Some(&key)).unwrap_or_default();
    let size = |text: &str| text.len() as u32 + 1;
    let (mut numbers, mut texts) = (vec![VERSION], Vec::new());
    match question {
        USER_BY_NAME | USER_BY_ID => match find(&accounts.passwd)[..] {
            [name, password, uid, gid, gecos, home, shell] => {
                numbers.extend([1, size(name), size(password), uid.parse().ok()?]);
                numbers.extend([gid.parse().ok()?, size(gecos), size(home), size(shell)]);
                texts.extend([name, password, gecos, home, shell]);
            }
            _ => numbers.extend([0; 8]),
        },
        GROUP_BY_NAME | GROUP_BY_ID => match find(&accounts.group)[..] {
            [name, password, gid, members] => {
                let members: Vec<_> = members.split_terminator(',').collect();
                let count = members.len() as u32;
                numbers.extend([1, size(name), size(password), gid.parse().ok()?, count]);
                numbers.extend(members.iter().map(|member| size(member)));
                texts.extend([name, password].into_iter().chain(members));
            }
            _ => numbers.extend([0; 5]),
        },
        GROUPS_OF_USER => {
            let has_user =
                |row: &Vec<&str>| row.len() == 4 && row[3].split(',').any(|it| it == key);
            let groups = rows(&accounts.group).filter(has_user);
            let gids: Vec<u32> = groups.filter_map(|row| row[2].parse().ok()).collect();
            numbers.extend([1, gids.len() as u32].into_iter().chain(gids));
        }
        _ => return None,
    }
    let texts = texts.iter().flat_map(|text| text.bytes().chain([0]));
    Some(numbers.iter().flat_map(|number| number.to_ne_bytes()).chain(texts).collect())
}
