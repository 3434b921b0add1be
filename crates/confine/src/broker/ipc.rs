//! System V IPC without an IPC namespace.
//!
//! The broker makes each object under a random key, so the command's keys and the host's never
//! meet. Every other call has the object's id in a register, and goes on if the object is ours.

use std::io;
use std::sync::Mutex;

use rustix::io::Errno;
use sandbox_sys::ipc::{Kind, random_key};
use sandbox_sys::locked;

use super::Answer;
use super::call::Call;
use crate::syscall::Syscall;

/// The machine has room for 4,096 segments, which one run must not use up.
const MAX_OBJECTS: usize = 1024;

/// `None` once the run is over.
pub struct Ipc(Mutex<Option<Vec<Object>>>);

struct Object {
    kind: Kind,
    id: i32,
    asked_key: i32,
    real_key: i32,
}

impl Object {
    fn has_its_key(&self) -> bool {
        self.kind.get(self.real_key, 0, 0).is_ok_and(|id| id == self.id)
    }

    /// The host can get the id of a removed object. A removed segment loses its key, but stays
    /// while it is attached.
    fn exists(&self) -> bool {
        self.has_its_key() || self.kind.is_segment_made_here(self.id)
    }
}

impl Ipc {
    pub fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// `None` for a call that is not ours.
    pub(super) fn answer(&self, syscall: Syscall, call: &Call) -> Option<io::Result<Answer>> {
        let (id, size) = (call.int(0), call.arguments[1] as usize);
        Some(match syscall {
            Syscall::shmget => self.get(Kind::Memory, call.int(0), size, call.int(2)),
            Syscall::semget => self.get(Kind::Semaphores, call.int(0), size, call.int(2)),
            Syscall::msgget => self.get(Kind::Queue, call.int(0), 0, call.int(1)),
            // The filter sends only the commands of `*ctl` that take an id, and not a table's index.
            Syscall::shmat | Syscall::shmctl => self.require_ours(Kind::Memory, id),
            Syscall::semop | Syscall::semtimedop | Syscall::semctl => {
                self.require_ours(Kind::Semaphores, id)
            }
            Syscall::msgsnd | Syscall::msgrcv | Syscall::msgctl => {
                self.require_ours(Kind::Queue, id)
            }
            _ => return None,
        })
    }

    fn get(&self, kind: Kind, key: i32, size: usize, flags: i32) -> io::Result<Answer> {
        const NEW: i32 = libc::IPC_CREAT | libc::IPC_EXCL;
        let mut objects = locked(&self.0);
        let objects = objects.as_mut().ok_or(Errno::NOSPC)?;
        if key != libc::IPC_PRIVATE {
            match objects
                .iter()
                .find(|it| it.kind == kind && it.asked_key == key && it.has_its_key())
            {
                Some(_) if flags & NEW == NEW => return Err(Errno::EXIST.into()),
                Some(object) => {
                    // The kernel checks the size and the mode.
                    kind.get(object.real_key, size, flags & !NEW)?;
                    return Ok(Answer::Value(object.id.into()));
                }
                None if flags & libc::IPC_CREAT == 0 => return Err(Errno::NOENT.into()),
                None => {}
            }
        }
        if objects.len() >= MAX_OBJECTS {
            objects.retain(Object::exists);
        }
        if objects.len() >= MAX_OBJECTS {
            return Err(Errno::NOSPC.into());
        }
        let real_key = random_key()?;
        // Other users get no rights.
        let id = kind.get(real_key, size, flags & !0o077 | NEW)?;
        objects.push(Object { kind, id, asked_key: key, real_key });
        Ok(Answer::Value(id.into()))
    }

    fn require_ours(&self, kind: Kind, id: i32) -> io::Result<Answer> {
        let is_ours = locked(&self.0)
            .iter()
            .flatten()
            .any(|it| it.kind == kind && it.id == id && it.exists());
        if is_ours { Ok(Answer::Proceed) } else { Err(Errno::INVAL.into()) }
    }

    /// Removes the run's objects, and makes no more.
    pub fn end(&self) {
        for object in locked(&self.0).take().into_iter().flatten().filter(Object::has_its_key) {
            let _ = object.kind.remove(object.id);
        }
    }
}
