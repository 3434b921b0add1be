//! The Landlock rules that a process adds for itself, as an agent's own sandbox does.
//!
//! The kernel cannot apply them to what the broker does, so the broker notes them too. A process is
//! marked by a limit that has no other use: its children inherit that, and the filter keeps it as it is.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use landlock::AccessNet;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use sandbox_sys::locked;

use super::Answer;
use super::call::Call;
use super::view::View;
use crate::spec::Rights;
use crate::syscall::Syscall;

const MAX_DOMAINS: usize = 1024;
const MAX_RULES: usize = 1024;
/// The mark of the first domain. Those of later ones are lower, as a limit can only fall.
const FIRST_MARK: u64 = 1 << 40;
const PATH_BENEATH: i32 = 1;
const NET_PORT: i32 = 2;

/// Each layer must allow an access.
#[derive(Default, Clone, PartialEq)]
pub struct Domain(Vec<Arc<Layer>>);

#[derive(Default, Clone, PartialEq)]
struct Layer {
    handled: u64,
    rules: Vec<(PathBuf, u64)>,
    handled_net: u64,
    ports: BTreeMap<u16, u64>,
}

#[derive(Default)]
pub struct Domains {
    all: Mutex<Vec<Arc<Domain>>>,
    /// The ruleset that each thread has made last, with its descriptor once that is known.
    drafts: Mutex<HashMap<i32, (Option<i32>, Layer)>>,
}

impl Domain {
    pub fn allows(&self, path: &Path, rights: Rights) -> bool {
        self.0.iter().all(|layer| {
            let rules = layer.rules.iter().filter(|(top, _)| path.starts_with(top));
            rights.bits() & layer.handled & !rules.fold(0, |all, (_, given)| all | given) == 0
        })
    }

    pub fn require_port(&self, port: u16, right: AccessNet) -> io::Result<()> {
        let shut = |it: &Layer| it.handled_net & !it.ports.get(&port).unwrap_or(&0) & right as u64;
        if self.0.iter().all(|it| shut(it) == 0) { Ok(()) } else { Err(Errno::ACCESS.into()) }
    }
}

/// Whether this `prlimit64` would change a mark.
pub fn is_remarking(call: &Call) -> bool {
    call.int(1) == libc::RLIMIT_LOCKS as i32 && call.arguments[2] != 0
}

impl Domains {
    pub fn of(&self, call: &Call) -> io::Result<Option<Arc<Domain>>> {
        let all = locked(&self.all);
        if all.is_empty() {
            return Ok(None);
        }
        let mark = call.limit(libc::RLIMIT_LOCKS as _)?.and_then(|it| FIRST_MARK.checked_sub(it));
        Ok(mark.and_then(|index| all.get(index as usize).cloned()))
    }

    /// The kernel gets each call too, for what it still judges.
    pub fn answer(&self, syscall: Syscall, call: &Call, view: &View) -> io::Result<Answer> {
        // Both structures begin with rights, and go on with a second number.
        let word = |index: usize, offset, length| -> io::Result<u64> {
            let mut bytes = call.read(call.arguments[index].wrapping_add(offset), length)?;
            bytes.resize(8, 0);
            Ok(u64::from_le_bytes(bytes.try_into().map_err(|_| Errno::FAULT)?))
        };
        let mut drafts = locked(&self.drafts);
        match syscall {
            Syscall::landlock_create_ruleset if call.int(2) == 0 => {
                if drafts.len() > MAX_DOMAINS {
                    drafts.clear();
                }
                let handled_net = if call.arguments[1] >= 16 { word(0, 8, 8)? } else { 0 };
                let layer = Layer { handled: word(0, 0, 8)?, handled_net, ..Layer::default() };
                drafts.insert(call.thread, (None, layer));
            }
            Syscall::landlock_add_rule if matches!(call.int(1), PATH_BENEATH | NET_PORT) => {
                let (ruleset, layer) = drafts.get_mut(&call.thread).ok_or(Errno::OPNOTSUPP)?;
                if *ruleset.get_or_insert(call.int(0)) != call.int(0)
                    || layer.rules.len() == MAX_RULES
                {
                    return Err(Errno::OPNOTSUPP.into());
                }
                if call.int(1) == NET_PORT {
                    let port = u16::try_from(word(2, 8, 8)?).map_err(|_| Errno::INVAL)?;
                    *layer.ports.entry(port).or_default() |= word(2, 0, 8)?;
                } else {
                    let link = std::fs::read_link(call.link(word(2, 8, 4)? as i32));
                    let path = view.known_as(link.map_err(|_| Errno::BADF)?);
                    layer.rules.push((path, word(2, 0, 8)?));
                }
            }
            Syscall::landlock_restrict_self if call.int(0) >= 0 => {
                let status = call.status()?;
                // A ruleset may be made before a fork.
                let draft = drafts.get(&call.thread).or(drafts.get(&status.number("PPid")?));
                let (ruleset, layer) = draft.cloned().ok_or(Errno::OPNOTSUPP)?;
                // Its mark would be on every thread.
                if ruleset.is_some_and(|fd| fd != call.int(0)) || status.number("Threads")? != 1 {
                    return Err(Errno::OPNOTSUPP.into());
                }
                let mut domain = self.of(call)?.as_deref().cloned().unwrap_or_default();
                domain.0.push(Arc::new(layer));
                let mark = Some(FIRST_MARK - self.number(domain)? as u64);
                let limit = Rlimit { current: mark, maximum: mark };
                prlimit(Pid::from_raw(call.thread), Resource::Locks, limit)?;
            }
            _ => {}
        }
        Ok(Answer::Proceed)
    }

    fn number(&self, domain: Domain) -> io::Result<usize> {
        let mut all = locked(&self.all);
        if let Some(index) = all.iter().position(|known| **known == domain) {
            return Ok(index);
        }
        if all.len() == MAX_DOMAINS || domain.0.len() > 16 {
            return Err(Errno::TOOBIG.into());
        }
        all.push(Arc::new(domain));
        Ok(all.len() - 1)
    }
}
