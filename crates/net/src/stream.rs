//! A TCP stream that can take bytes back, and the relay between two of them.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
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

/// Counts the ticks since a stream last moved a byte.
#[derive(Clone, Default)]
pub struct Activity(Arc<AtomicU32>);

impl Activity {
    fn note(&self) {
        self.0.store(0, Relaxed);
    }

    /// Returns once nothing has moved for `limit`.
    pub async fn silence(&self, limit: Duration) {
        const TICKS: u32 = 16;
        while self.0.fetch_add(1, Relaxed) < TICKS {
            tokio::time::sleep(limit / TICKS).await;
        }
    }
}

pub struct Stream {
    tcp: TcpStream,
    /// Read from the socket already, and next to be delivered.
    unread: Vec<u8>,
    pub activity: Activity,
}

impl Stream {
    pub fn new(tcp: TcpStream) -> Self {
        // The two ends have already chosen when to send.
        let _ = tcp.set_nodelay(true);
        Self { tcp, unread: Vec::new(), activity: Activity::default() }
    }

    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread.splice(..0, bytes.iter().copied());
    }

    pub fn take_unread(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.unread)
    }

    /// Closes so that the peer sees a failure, and does not mistake it for the end of the data.
    pub fn reset(self) {
        let _ = rustix::net::sockopt::set_socket_linger(&self.tcp, Some(Duration::ZERO));
    }

    /// Appends what arrives next to `bytes`, which grows only then. Returns 0 at the end.
    pub async fn receive(&self, bytes: &mut Vec<u8>) -> io::Result<usize> {
        let read = || {
            let mut chunk = [0; CHUNK];
            let length = rustix::io::read(&self.tcp, &mut chunk)?;
            bytes.extend_from_slice(&chunk[..length]);
            Ok(length)
        };
        self.when(Interest::READABLE, read).await
    }

    pub async fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let write = || rustix::io::write(&self.tcp, bytes);
            bytes = &bytes[self.when(Interest::WRITABLE, write).await?..];
        }
        Ok(())
    }

    async fn when(
        &self,
        ready: Interest,
        mut transfer: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        let length = self.tcp.async_io(ready, || Ok(transfer()?)).await?;
        self.activity.note();
        Ok(length)
    }

    /// Passes everything on to `to`, the end of the data included. An error is this stream's: if
    /// `to` stops listening, what it has already said must still get through.
    pub async fn pour(&self, to: &Self, pipes: &Pipes) -> io::Result<()> {
        loop {
            self.tcp.readable().await?;
            let sent = match pipes.lend() {
                Some(pipe) => self.pour_through(pipe, to).await?,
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
    async fn pour_through(&self, mut loan: Loan<'_>, to: &Self) -> io::Result<bool> {
        let Some((output, input)) = &loan.pipe else { return Ok(true) };
        let flags = SpliceFlags::NONBLOCK;
        let fill = || Ok(splice(&self.tcp, None, input, None, PIPE_SIZE, flags)?);
        loan.held = match self.tcp.try_io(Interest::READABLE, fill) {
            Ok(0) => return Ok(false),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            filled => filled?,
        };
        self.activity.note();
        while loan.held > 0 {
            let drain = || splice(output, None, &to.tcp, None, loan.held, flags);
            let Ok(length) = to.when(Interest::WRITABLE, drain).await else { return Ok(false) };
            loan.held -= length;
        }
        Ok(true)
    }

    /// Relays both ways until both have ended.
    pub async fn join(self, other: Self, pipes: &Pipes) {
        if tokio::try_join!(self.pour(&other, pipes), other.pour(&self, pipes)).is_err() {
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
        let pipe = locked(&self.spare).pop().or_else(|| {
            let pipe = rustix::pipe::pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Past the quota it keeps its smaller size.
            let _ = rustix::pipe::fcntl_setpipe_size(&pipe.0, PIPE_SIZE);
            Some(pipe)
        })?;
        self.lent.fetch_add(1, Relaxed);
        Some(Loan { from: self, pipe: Some(pipe), held: 0 })
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.from.lent.fetch_sub(1, Relaxed);
        // One connection's bytes must never reach another.
        if self.held == 0 {
            locked(&self.from.spare).extend(self.pipe.take());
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
            let read = Pin::new(&mut self.tcp).poll_read(context, buffer);
            return read.map_ok(|()| self.activity.note());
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
        self.activity.note();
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
