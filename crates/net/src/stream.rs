//! A TCP stream that can take bytes back, and the relay between two of them.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, splice};
use sandbox_sys::locked;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

/// Pipes count against a quota that the user's other programs share, so there are few.
const PIPES: usize = 8;
const PIPE_SIZE: usize = 1 << 20;
/// What a direction holds while its reader is slow, when no pipe is free.
const CHUNK: usize = 16 << 10;

tokio::task_local! {
    /// Of the client that this task serves.
    pub static CLIENT: Activity;
}

/// Counts the ticks since a stream last moved a byte, and says whether it is cut off.
#[derive(Clone, Default)]
pub struct Activity(Arc<(AtomicU32, AtomicBool)>);

impl Activity {
    fn touch(&self) {
        self.0.0.store(0, Relaxed);
    }

    /// Has the stream reset when it is dropped.
    pub fn cut(&self) {
        self.0.1.store(true, Relaxed);
    }

    fn is_cut(&self) -> bool {
        self.0.1.load(Relaxed)
    }

    /// Returns once nothing has moved for `limit`.
    pub async fn idle_for(&self, limit: Duration) {
        const TICKS: u32 = 16;
        while self.0.0.fetch_add(1, Relaxed) < TICKS {
            tokio::time::sleep(limit / TICKS).await;
        }
    }
}

pub struct Stream {
    tcp: TcpStream,
    /// Read from the socket already, and next to be delivered.
    unread: Vec<u8>,
    pub activity: Activity,
    /// If it was made for a client, it is reset with that.
    client: Option<Activity>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.activity.is_cut() || self.client.as_ref().is_some_and(Activity::is_cut) {
            let _ = rustix::net::sockopt::set_socket_linger(&self.tcp, Some(Duration::ZERO));
        }
    }
}

impl Stream {
    pub fn new(tcp: TcpStream) -> Self {
        // The sender has already batched its writes; Nagle's algorithm here would only add delay.
        let _ = tcp.set_nodelay(true);
        let client = CLIENT.try_with(Activity::clone).ok();
        Self { tcp, unread: Vec::new(), activity: Activity::default(), client }
    }

    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread.splice(..0, bytes.iter().copied());
    }

    pub fn take_unread(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }

    /// Closes so that the peer sees a failure, and does not mistake it for the end of the data.
    pub fn reset(self) {
        self.activity.cut();
    }

    /// Appends what arrives next to `bytes`, which grows only then. Returns 0 at the end.
    pub async fn receive(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let read = || {
            let mut chunk = [0; CHUNK];
            let length = rustix::io::read(&self.tcp, &mut chunk)?;
            bytes.extend_from_slice(&chunk[..length]);
            Ok(length)
        };
        self.transfer(Interest::READABLE, read).await
    }

    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = || rustix::io::write(&self.tcp, bytes);
            bytes = &bytes[self.transfer(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    /// Runs a non-blocking `operation` once the socket is `ready`, and notes the activity.
    async fn transfer(
        &self,
        ready: Interest,
        mut operation: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        let length = self.tcp.async_io(ready, || Ok(operation()?)).await?;
        self.activity.touch();
        Ok(length)
    }

    /// Copies everything to `to`, then shuts down its writing side. Only a read error is returned:
    /// after a write error, what `to` has already sent must still be relayed the other way.
    pub async fn copy_to(&self, to: &Self, pipes: &Pipes) -> io::Result<()> {
        loop {
            self.tcp.readable().await?;
            let sent = match pipes.lend() {
                Some(pipe) => self.splice_to(pipe, to).await?,
                None => {
                    let mut bytes = Vec::new();
                    self.receive(&mut bytes).await? > 0 && to.send(&bytes).await.is_ok()
                }
            };
            if !sent {
                let _ = rustix::net::shutdown(&to.tcp, Shutdown::Write);
                return Ok(());
            }
        }
    }

    /// Moves what is waiting without copying it. Returns whether more may follow.
    async fn splice_to(&self, mut loan: Loan<'_>, to: &Self) -> io::Result<bool> {
        let Some((output, input)) = &loan.pipe else { return Ok(true) };
        let flags = SpliceFlags::NONBLOCK;
        let fill = || Ok(splice(&self.tcp, None, input, None, PIPE_SIZE, flags)?);
        loan.held = match self.tcp.try_io(Interest::READABLE, fill) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            filled => filled?,
        };
        self.activity.touch();
        while loan.held > 0 {
            let drain = || splice(output, None, &to.tcp, None, loan.held, flags);
            let Ok(length) = to.transfer(Interest::WRITABLE, drain).await else { return Ok(false) };
            loan.held -= length;
        }
        Ok(true)
    }

    /// Relays both ways until both have ended.
    pub async fn relay(self, other: Self, pipes: &Pipes) {
        if tokio::try_join!(self.copy_to(&other, pipes), other.copy_to(&self, pipes)).is_err() {
            self.reset();
            other.reset();
        }
    }
}

/// Pipes for `splice`, lent only while data flows, so that an idle connection holds no buffer.
#[derive(Default)]
pub struct Pipes {
    spare: Mutex<Vec<(OwnedFd, OwnedFd)>>,
    lent: AtomicUsize,
}

struct Loan<'a> {
    from: &'a Pipes,
    pipe: Option<(OwnedFd, OwnedFd)>,
    /// The bytes in the pipe.
    held: usize,
}

impl Pipes {
    fn lend(&self) -> Option<Loan<'_>> {
        if self.lent.load(Relaxed) == PIPES {
            return None;
        }
        let spare = locked(&self.spare).pop();
        let pipe = match spare {
            Some(pipe) => pipe,
            None => {
                let flags = PipeFlags::CLOEXEC | PipeFlags::NONBLOCK;
                let pipe = rustix::pipe::pipe_with(flags).ok()?;
                // This fails past the user's quota, and the pipe then keeps its default size.
                let _ = rustix::pipe::fcntl_setpipe_size(&pipe.0, PIPE_SIZE);
                pipe
            }
        };
        self.lent.fetch_add(1, Relaxed);
        Some(Loan { from: self, pipe: Some(pipe), held: 0 })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.from.lent.fetch_sub(1, Relaxed);
        // A pipe that still holds bytes is closed, or they would reach another connection.
        if self.held == 0
            && let Some(pipe) = self.pipe.take()
        {
            locked(&self.from.spare).push(pipe);
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            std::task::ready!(Pin::new(&mut self.tcp).poll_read(context, buffer))?;
            self.activity.touch();
            return Poll::Ready(Ok(()));
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread = self.unread.split_off(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written =
            std::task::ready!(Pin::new(&mut self.tcp).poll_write_vectored(context, slices));
        self.activity.touch();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(context)
    }
}
