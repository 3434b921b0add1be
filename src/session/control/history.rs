//! The latest records of a run, for `sandbox log`.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::event::{EventfdFlags, eventfd};
use sandbox_sys::locked;

use crate::audit::Record;
use crate::control::protocol::Reply;

const KEPT: usize = 1000;
/// How many a client is handed at a time.
const BATCH: usize = 64;

pub struct History {
    /// How many have been dropped, and the rest.
    records: Mutex<(u64, VecDeque<Record>)>,
    /// Readable after a record, which any thread may add.
    pub news: OwnedFd,
}

impl History {
    pub fn new() -> io::Result<Self> {
        let news = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { records: Mutex::default(), news })
    }

    pub fn add(&self, record: &Record) {
        let (dropped, records) = &mut *locked(&self.records);
        if records.len() == KEPT {
            records.pop_front();
            *dropped += 1;
        }
        records.push_back(record.clone());
        // It cannot fill up.
        let _ = rustix::io::write(&self.news, &1_u64.to_ne_bytes());
    }

    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.news, &mut [0; 8]);
    }

    /// Some of the records from number `next`, which moves past them.
    pub fn since(&self, next: &mut u64) -> Vec<Reply> {
        let ((dropped, records), mut replies) = (&*locked(&self.records), Vec::new());
        if *next < *dropped {
            replies.push(Reply::Lost { count: dropped - std::mem::replace(next, *dropped) });
        }
        for record in records.iter().skip((*next - dropped) as usize).take(BATCH) {
            replies.push(Reply::Record(record.clone()));
            *next += 1;
        }
        replies
    }
}
