//! Reading lines from a client without letting it decide how much memory we use.

use std::io::{self, BufRead, Read as _};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::MESSAGE_LIMIT;
use crate::workspace::{Error, Result};

/// What one request may hold without drawing on the budget, so that small ones always work.
const ALLOWANCE: usize = 256 << 10;
const BUDGET: usize = 4 * MESSAGE_LIMIT;
/// A longer line moves to a buffer as large as the limit. That is a mapping of its own, which takes
/// memory only as it fills and goes back to the system when dropped; the allocator would keep a
/// smaller one for each thread.
const HEAP_LIMIT: usize = 1 << 20;

/// The bytes of large messages that all clients have in hand.
#[derive(Default)]
pub struct Budget(AtomicUsize);

/// One request's part of the [`Budget`], given back when dropped.
pub struct Lease<'a> {
    budget: &'a Budget,
    size: usize,
}

impl Budget {
    pub fn lease(&self) -> Lease<'_> {
        Lease { budget: self, size: 0 }
    }
}

impl Lease<'_> {
    pub fn grow(&mut self, bytes: usize) -> Result<()> {
        let more = (self.size + bytes).saturating_sub(ALLOWANCE) - self.drawn();
        let add = |used: usize| if used + more <= BUDGET { Some(used + more) } else { None };
        if more > 0 && self.budget.0.fetch_update(Relaxed, Relaxed, add).is_err() {
            let reason = "other large messages are under way; try again, or in smaller pieces";
            return Err(Error::TooLarge { reason: reason.into() });
        }
        self.size += bytes;
        Ok(())
    }

    fn drawn(&self) -> usize {
        self.size.saturating_sub(ALLOWANCE)
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.drawn(), Relaxed);
    }
}

pub enum Line<'a> {
    Whole(Vec<u8>, Lease<'a>),
    /// What was read of it is dropped, and the rest is still to be skipped.
    Refused(Error),
    End,
}

pub fn read<'a>(input: &mut impl BufRead, budget: &'a Budget) -> io::Result<Line<'a>> {
    let mut line = Vec::new();
    let mut lease = budget.lease();
    loop {
        let room = (MESSAGE_LIMIT + 1 - line.len()).min(ALLOWANCE / 4);
        if room == 0 {
            let reason = format!("a message may have at most {} MiB", MESSAGE_LIMIT >> 20);
            return Ok(Line::Refused(Error::TooLarge { reason }));
        }
        if let Err(error) = lease.grow(room) {
            return Ok(Line::Refused(error));
        }
        if line.len() >= HEAP_LIMIT
            && line.try_reserve_exact(MESSAGE_LIMIT + 1 - line.len()).is_err()
        {
            return Ok(Line::Refused(Error::TooLarge {
                reason: "there is no memory for it".into(),
            }));
        }
        match input.take(room as u64).read_until(b'\n', &mut line)? {
            0 if line.is_empty() => return Ok(Line::End),
            count if count < room || line.ends_with(b"\n") => return Ok(Line::Whole(line, lease)),
            _ => {}
        }
    }
}
