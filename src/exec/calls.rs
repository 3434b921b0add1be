//! The calls under way: how many may run at once, and ending them early.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};

use sandbox_sys::locked;

use crate::workspace::{Error, Result};

/// Further calls wait for their turn.
const AT_ONCE: usize = 16;

/// Ends a call from another thread. Clones share their state.
#[derive(Debug, Clone, Default)]
pub struct Cancel(Arc<Mutex<Switch>>);

#[derive(Debug, Default)]
struct Switch {
    is_cancelled: bool,
    /// A launcher ends its program when its socket is shut.
    launchers: Vec<Weak<UnixStream>>,
}

impl Cancel {
    /// Ends the program and all that it started. The call fails as [`Error::Cancelled`].
    pub fn cancel(&self) {
        let mut switch = locked(&self.0);
        switch.is_cancelled = true;
        for socket in switch.launchers.iter().filter_map(Weak::upgrade) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        match locked(&self.0).is_cancelled {
            true => Err(Error::Cancelled { reason: "the call was ended" }),
            false => Ok(()),
        }
    }

    pub(crate) fn attach(&self, socket: &Arc<UnixStream>) {
        let mut switch = locked(&self.0);
        switch.launchers.retain(|socket| socket.strong_count() > 0);
        switch.launchers.push(Arc::downgrade(socket));
        if switch.is_cancelled {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

#[derive(Debug, Default)]
pub struct Calls {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    is_closed: bool,
    running: Vec<Cancel>,
}

/// One call's slot among [`Calls`], freed when dropped.
pub struct Slot<'a>(&'a Calls, Cancel);

impl Calls {
    pub fn enter(&self, cancel: &Cancel) -> Result<Slot<'_>> {
        let mut state = self.wait_while(|state| !state.is_closed && state.running.len() >= AT_ONCE);
        if state.is_closed {
            cancel.cancel();
        }
        cancel.check()?;
        state.running.push(cancel.clone());
        Ok(Slot(self, cancel.clone()))
    }

    pub fn close(&self) {
        let mut state = locked(&self.state);
        state.is_closed = true;
        for call in &state.running {
            call.cancel();
        }
        drop(state);
        drop(self.wait_while(|state| !state.running.is_empty()));
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        let state = self.changed.wait_while(locked(&self.state), condition);
        state.unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let running = &mut locked(&self.0.state).running;
        let ours = running.iter().position(|cancel| Arc::ptr_eq(&cancel.0, &self.1.0));
        if let Some(index) = ours {
            running.swap_remove(index);
        }
        self.0.changed.notify_all();
    }
}
