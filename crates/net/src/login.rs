//! Hears the command's requests to open a page, and has the user's browser show those that are listed.
//!
//! A request is the run's token, a line break and an address. The answer is [`OPENED`] or the reason.

mod callback;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox_policy::Network;
use sandbox_policy::network::login::{LoginPage, MAX_ADDRESS};
use sandbox_sys::locked;
use tokio::io::AsyncReadExt as _;
use tokio::net::TcpStream;
use tokio::time::timeout;

use self::callback::Published;
use super::gateway::Gateway;
use super::stream::Stream;

pub const OPENED: &str = "opened";
/// The most pages that open in a minute, and in a run.
const PER_MINUTE: usize = 3;
const PER_RUN: usize = 20;
const TIME_TO_ASK: Duration = Duration::from_secs(30);

/// The user's browser.
pub trait Browser: Send + Sync {
    /// May block for a moment. An error says why the page is not shown.
    fn open(&self, page: &LoginPage) -> Result<(), String>;
}

pub struct Logins {
    /// Where the command asks.
    pub address: SocketAddr,
    /// Where the host's network is shared: there every user of the machine can connect.
    pub host_listener: Option<TcpListener>,
    pub token: String,
    pub browser: Option<Box<dyn Browser>>,
    entries: Vec<LoginPage>,
    /// The ports that are published for the whole run.
    always_published: Vec<u16>,
    opened: Mutex<Vec<Instant>>,
    /// A new login takes the place of the last one.
    published: tokio::sync::Mutex<Option<Published>>,
}

impl Logins {
    /// `inside` is a free address of the command's own network.
    pub fn new(network: &Network, inside: SocketAddr) -> io::Result<Self> {
        let (mut address, mut host_listener) = (inside, None);
        if network.unrestricted {
            let listener = TcpListener::bind((inside.ip(), 0))?;
            listener.set_nonblocking(true)?;
            (address, host_listener) = (listener.local_addr()?, Some(listener));
        }
        Ok(Self {
            address,
            host_listener,
            token: sandbox_sys::random_name()? + &sandbox_sys::random_name()?,
            browser: None,
            entries: network.logins.iter().map(|entry| entry.value.clone()).collect(),
            always_published: network.publish.iter().map(|entry| entry.host_port).collect(),
            opened: Mutex::default(),
            published: Default::default(),
        })
    }

    pub async fn serve(self: Arc<Self>, gateway: Arc<Gateway>, client: TcpStream) {
        gateway.within_limits(Stream::new(client), |client| self.answer(&gateway, client)).await;
    }

    async fn answer(self: Arc<Self>, gateway: &Arc<Gateway>, mut client: Stream) -> Option<()> {
        let mut request = Vec::new();
        let mut bounded = (&mut client).take(2 * MAX_ADDRESS as u64);
        timeout(TIME_TO_ASK, bounded.read_to_end(&mut request)).await.ok()?.ok()?;
        let request = String::from_utf8_lossy(&request);
        let (_, address) = request.split_once('\n').filter(|(token, _)| *token == self.token)?;
        let result = match address.parse::<LoginPage>() {
            Ok(page) => self.open(gateway, page).await,
            Err(why) => Err(why.into()),
        };
        gateway.journal.browsed(address, result.as_ref().err());
        client.send(result.as_ref().err().map_or(OPENED, String::as_str).as_bytes()).await.ok()
    }

    async fn open(self: Arc<Self>, gateway: &Arc<Gateway>, page: LoginPage) -> Result<(), String> {
        let callback = page.admit(&self.entries)?;
        let mut published = self.published.lock().await;
        if !has_room(&mut locked(&self.opened), Instant::now()) {
            return Err(format!("at most {PER_MINUTE} pages open in a minute, {PER_RUN} in a run"));
        }
        if let Some(callback) = callback
            && self.host_listener.is_none()
            && !self.always_published.contains(&callback.at.port)
        {
            if let Some(last) = published.take() {
                last.close().await;
            }
            // If the port is another program's, the browser would hand that one the login.
            let opened = Published::open(gateway, callback);
            *published = Some(opened.inspect_err(|why| gateway.journal.warn("login", why))?);
        }
        // Without a browser the port stays published, since the user can open the page.
        let logins = self.clone();
        let open = move || logins.browser.as_ref().ok_or("there is no browser")?.open(&page);
        tokio::task::spawn_blocking(open).await.map_err(|error| error.to_string())?
    }
}

/// Counts one more page at `now`, unless that would be too many.
fn has_room(opened: &mut Vec<Instant>, now: Instant) -> bool {
    let recent = opened.iter().filter(|&&then| now - then < Duration::from_secs(60)).count();
    if recent >= PER_MINUTE || opened.len() >= PER_RUN {
        return false;
    }
    opened.push(now);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_every_second_meets_both_limits() {
        let (mut opened, start) = (Vec::new(), Instant::now());
        let mut seconds = Vec::from_iter(0..3600);
        seconds.retain(|&second| has_room(&mut opened, start + Duration::from_secs(second)));
        assert_eq!(seconds[..5], [0, 1, 2, 60, 61]);
        assert_eq!(seconds.len(), PER_RUN);
    }
}
