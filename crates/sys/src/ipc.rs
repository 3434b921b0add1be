//! System V shared memory, semaphores and message queues.

use std::{io, mem, ptr};

use super::checked;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Semaphores,
    Queue,
}

impl Kind {
    /// The id for `key`. `size` counts bytes or semaphores.
    pub fn get(self, key: i32, size: usize, flags: i32) -> io::Result<i32> {
        // SAFETY: these calls take plain numbers.
        checked(unsafe {
            match self {
                Self::Memory => libc::shmget(key, size, flags),
                Self::Semaphores => libc::semget(key, size as i32, flags),
                Self::Queue => libc::msgget(key, flags),
            }
        })
    }

    pub fn remove(self, id: i32) -> io::Result<()> {
        // SAFETY: IPC_RMID reads no buffer.
        checked(unsafe {
            match self {
                Self::Memory => libc::shmctl(id, libc::IPC_RMID, ptr::null_mut()),
                Self::Semaphores => libc::semctl(id, 0, libc::IPC_RMID),
                Self::Queue => libc::msgctl(id, libc::IPC_RMID, ptr::null_mut()),
            }
        })
        .map(drop)
    }

    /// Whether `id` is shared memory that this process made.
    pub fn is_segment_made_here(self, id: i32) -> bool {
        // SAFETY: all zeros is a valid `shmid_ds`.
        let mut status: libc::shmid_ds = unsafe { mem::zeroed() };
        self == Self::Memory
            // SAFETY: IPC_STAT fills in one `shmid_ds`.
            && unsafe { libc::shmctl(id, libc::IPC_STAT, &raw mut status) } == 0
            && status.shm_cpid as u32 == std::process::id()
    }
}

/// A key that is not `IPC_PRIVATE`, and that nobody can take in advance.
pub fn random_key() -> io::Result<i32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(i32::from_ne_bytes(bytes) | 1)
}
