//! Opens a file for the command, and hands it the descriptor.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, pipe, tee};
use sandbox_sys::handle::{by_handle, open_without_links};

use super::Request;
use super::procfs::already_open;
use crate::broker::view::{self, Named, Reached, Spot, Treatment, identity, type_of};
use crate::broker::{Answer, has_hung_up, terminal};
use crate::spec::{AccessFs, Rights};
use crate::syscall::{OpenFlags, PathArgument};

/// How often to start again when a link appears on the way, or a file where there was none.
const ATTEMPTS: usize = 8;
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// The flags that the kernel knows on every architecture. `open` ignores others, and `openat2` does not.
const KNOWN: u32 = 0o37_777_703;

#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub flags: OFlags,
    mode: u64,
}

impl Wish {
    pub fn writes(self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC)
    }

    fn changes(self) -> bool {
        self.writes() || self.flags.contains(OFlags::CREATE)
    }

    fn waits(self) -> bool {
        !self.flags.contains(OFlags::NONBLOCK)
    }

    fn rights(self, kind: FileType) -> Rights {
        let mut rights = Rights::EMPTY;
        rights.set(
            if kind.is_dir() { AccessFs::ReadDir } else { AccessFs::ReadFile },
            !self.flags.contains(OFlags::WRONLY),
        );
        rights.set(AccessFs::WriteFile, self.flags.intersects(OFlags::RWMODE));
        rights.set(AccessFs::Truncate, self.flags.contains(OFlags::TRUNC) && kind.is_file());
        rights
    }

    /// We must not wait in the call, nor empty a file that we have yet to recognise.
    fn first_flags(self) -> OFlags {
        (self.flags - OFlags::TRUNC) | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC
    }
}

impl Request<'_> {
    pub(super) fn open(&self, path: PathArgument, flags: OpenFlags) -> io::Result<Answer> {
        let given = |index: usize| self.call.arguments[index];
        let (flags, mode) = match flags {
            OpenFlags::Given { flags, mode } => (given(flags) as u32 & KNOWN, given(mode)),
            OpenFlags::OfCreat { mode } => {
                ((libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC) as u32, given(mode))
            }
            OpenFlags::BehindPointer(_) => return Err(Errno::NOSYS.into()),
        };
        let mut wish = Wish { flags: OFlags::from_bits_retain(flags), mode };
        if wish.flags.contains(OFlags::PATH) {
            // Such a handle opens nothing, and the flag is in a register.
            match self.lead_to(path, !wish.flags.contains(OFlags::NOFOLLOW))? {
                Answer::Detour(_) if wish.flags.contains(OFlags::DIRECTORY) => {
                    wish.flags &= OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                }
                answer => return Ok(answer),
            }
        }
        if wish.flags.intersects(OFlags::CREATE | OFlags::TRUNC) {
            self.require_free_descriptor()?;
        }
        let fd = self.open_named(&self.named(path)?, wish)?;
        Ok(Answer::Descriptor { fd, close_on_exec: wish.flags.contains(OFlags::CLOEXEC) })
    }

    /// As in the kernel, an open that will fail for want of a number must first change nothing.
    fn require_free_descriptor(&self) -> io::Result<()> {
        let limit = self.call.limit(libc::RLIMIT_NOFILE as _).ok().flatten().unwrap_or(u64::MAX);
        let mut numbers = (0..i32::try_from(limit).unwrap_or(i32::MAX)).rev();
        let has_room = numbers.any(|fd| fs::lstat(self.call.link(fd)).is_err());
        if has_room { Ok(()) } else { Err(Errno::MFILE.into()) }
    }

    pub(super) fn truncate(&self, path: PathArgument) -> io::Result<Answer> {
        let length = i64::try_from(self.call.arguments[1]).map_err(|_| Errno::INVAL)?;
        let wish = Wish { flags: OFlags::WRONLY | OFlags::NONBLOCK, mode: 0 };
        let file = self.open_named(&self.named(path)?, wish)?;
        // The limit on a file's size is the caller's, and not ours.
        if self.call.limit(libc::RLIMIT_FSIZE as _)?.is_some_and(|limit| length as u64 > limit) {
            return Err(Errno::FBIG.into());
        }
        fs::ftruncate(file, length as u64)?;
        Ok(Answer::Done)
    }

    fn open_named(&self, named: &Named, mut wish: Wish) -> io::Result<OwnedFd> {
        if wish.flags.contains(OFlags::CREATE | OFlags::DIRECTORY) {
            return Err(Errno::INVAL.into());
        }
        if named.ends_in_slash() {
            if wish.flags.contains(OFlags::CREATE) {
                self.find(named, false)?;
                return Err(Errno::ISDIR.into());
            }
            wish.flags = (wish.flags | OFlags::DIRECTORY) - OFlags::NOFOLLOW;
        }
        let (fd, status) = loop {
            match self.try_open(named, wish) {
                // A FIFO with no reader, a lease that is being broken, or a `.env` that the host is saving.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && wish.waits() => {
                    self.call.pause(LOOK_EVERY)?;
                }
                other => break other?,
            }
        };
        match type_of(&status) {
            FileType::Directory if wish.flags.intersects(OFlags::CREATE | OFlags::TRUNC) => {
                return Err(Errno::ISDIR.into());
            }
            FileType::RegularFile if wish.flags.contains(OFlags::TRUNC) => {
                if status.st_size > 0 {
                    // The kernel empties even a file that is opened for reading.
                    fs::ftruncate(&fd, 0).or_else(|_| {
                        reopen(
                            &fd,
                            OFlags::WRONLY | OFlags::TRUNC | OFlags::NONBLOCK | OFlags::CLOEXEC,
                        )
                        .map(drop)
                    })?;
                } else {
                    // Only the file's owner may; and truncating would make ext4 write at the close.
                    let _ = fs::futimens(&fd, &super::metadata::NOW);
                }
            }
            FileType::Fifo if wish.waits() && !wish.writes() && status.st_dev != pipes()? => {
                // Looks into it, and finds the end unless it has a writer. One may have come and gone.
                let (_reader, writer) = pipe()?;
                while tee(&fd, &writer, 1, SpliceFlags::NONBLOCK) == Ok(0)
                    && !has_hung_up(fd.as_fd())
                {
                    self.call.pause(LOOK_EVERY)?;
                }
            }
            _ => {}
        }
        if wish.waits() {
            fs::fcntl_setfl(&fd, wish.flags)?;
        }
        Ok(fd)
    }

    fn try_open(&self, named: &Named, wish: Wish) -> io::Result<(OwnedFd, Stat)> {
        let _names = wish.changes().then(|| self.lock_names());
        let follow = !wish.flags.contains(OFlags::NOFOLLOW)
            && !wish.flags.contains(OFlags::CREATE | OFlags::EXCL);
        let mut guess = self.view.guess(named).filter(|spot| !spot.is_in("/dev/pts"));
        for _ in 0..ATTEMPTS {
            let opened = match guess.take() {
                Some(spot) => self.open_spot(&spot, wish),
                None => match self.view.walk(self.call, named, follow)? {
                    Reached::Spot(spot, _) => self.open_spot(&spot, wish),
                    Reached::Handle(link) => self.reopen(&link, wish),
                },
            };
            if !opened.as_ref().is_err_and(|it| it.raw_os_error() == Some(libc::ELOOP)) {
                return opened;
            }
        }
        let is_link = wish.flags.contains(OFlags::DIRECTORY | OFlags::NOFOLLOW);
        Err(if is_link { Errno::NOTDIR } else { Errno::LOOP }.into())
    }

    /// Fails with ELOOP if `spot` is not what the path leads to after all.
    fn open_spot(&self, spot: &Spot, wish: Wish) -> io::Result<(OwnedFd, Stat)> {
        if spot.treatment == Treatment::Hidden || self.is_brokers_own(spot) {
            // A link may lead elsewhere.
            view::open(&spot.real, OFlags::PATH, Mode::empty()).map_err(|errno| match errno {
                Errno::NOENT if wish.flags.contains(OFlags::CREATE) => Errno::ACCESS,
                other => other,
            })?;
            return Err(Errno::ACCESS.into());
        }
        let opened = if spot.real.as_os_str() == "/dev/tty" {
            terminal::open_controlling(self.call, wish.first_flags())
        } else if spot.is_in("/proc") && !wish.writes() {
            let (process, rest) = self.in_proc(&spot.real)?;
            Ok(open_without_links(
                process,
                rest,
                wish.first_flags() - OFlags::CREATE,
                Mode::empty(),
            )?)
        } else if wish.changes() {
            self.open_to_change(spot, wish)
        } else {
            view::open(&spot.real, wish.first_flags(), Mode::empty()).map_err(Into::into)
        };
        let is_fifo = || spot.status().is_ok_and(|it| type_of(&it) == FileType::Fifo);
        let fd = match opened {
            Err(error)
                if error.raw_os_error() == Some(libc::ENXIO) && wish.waits() && is_fifo() =>
            {
                return Err(Errno::AGAIN.into());
            }
            Err(error)
                if error.raw_os_error() == Some(libc::EACCES)
                    && self.view.is_granted(spot)
                    && (!wish.writes() || spot.treatment == Treatment::Writable) =>
            {
                self.view.errands.open(&spot.real, wish.first_flags())?
            }
            // As under mounts. Programs do without an optional file only if it is missing.
            Err(error)
                if error.raw_os_error() == Some(libc::EACCES)
                    && spot.place.is_none()
                    && !self.view.is_pinned(&spot.path) =>
            {
                return Err(Errno::NOENT.into());
            }
            other => other?,
        };
        let status = fs::fstat(&fd)?;
        self.require(&spot.path, wish.rights(type_of(&status)))?;
        // Another /proc would have our own process for `self`.
        let is_stray_proc = status.st_size == 0
            && !wish.writes()
            && !spot.is_in("/proc")
            && fs::fstatfs(&fd)?.f_type == fs::PROC_SUPER_MAGIC;
        match self.view.judge.rule_elsewhere(&spot.path, &status) {
            _ if is_stray_proc => Err(Errno::ACCESS.into()),
            Some(guard) if guard.conceals() || wish.writes() => Err(Errno::ACCESS.into()),
            _ if spot.is_maskable && spot.is_hosts() => self.vet_maskable(spot, wish, fd, status),
            _ => Ok((fd, status)),
        }
    }

    /// The host may have saved a secret there since it was judged.
    fn vet_maskable(
        &self,
        spot: &Spot,
        wish: Wish,
        fd: OwnedFd,
        status: Stat,
    ) -> io::Result<(OwnedFd, Stat)> {
        let (masks, judge) = (&self.view.masks, &self.view.judge);
        if type_of(&status).is_file() && masks.is_news(&status) {
            match masks.copy(&spot.path, &fd, judge)? {
                // A save in place begins with an empty file.
                (copy, differs)
                    if !wish.writes()
                        && (differs || status.st_size == 0 || masks.is_fresh(&status)) =>
                {
                    let copy = view::open(&copy, OFlags::RDONLY, Mode::empty())?;
                    return Ok((copy, status));
                }
                (_, true) => return Err(Errno::ROFS.into()),
                (_, false) if masks.is_fresh(&status) => return Err(Errno::AGAIN.into()),
                (_, false) => {}
            }
        }
        if wish.writes() {
            masks.note_commands(&fd, wish.flags.intersects(OFlags::RWMODE));
        }
        Ok((fd, status))
    }

    fn open_to_change(&self, spot: &Spot, wish: Wish) -> io::Result<OwnedFd> {
        let (flags, creates) = (wish.first_flags(), wish.flags.contains(OFlags::CREATE));
        let is_exclusive = creates && flags.contains(OFlags::EXCL);
        if flags.contains(OFlags::TMPFILE) {
            spot.status()?;
            self.may_change(spot)?;
            let directory = self.view.changeable(spot)?;
            return self.create(directory, directory, wish, flags);
        }
        if spot.treatment == Treatment::Writable && !is_exclusive {
            self.may_change(spot)?;
            match view::open(&spot.real, flags - OFlags::CREATE, Mode::empty()) {
                Err(Errno::NOENT) if creates => {}
                other => return Ok(other?),
            }
        } else if spot.treatment != Treatment::Writable || self.domain.is_some() {
            // Otherwise nothing refuses it, and making it tells whether it is there.
            let last = if is_exclusive { OFlags::NOFOLLOW } else { OFlags::empty() };
            match view::open(&spot.real, OFlags::PATH | last, Mode::empty()) {
                Err(Errno::NOENT) if creates => {}
                Ok(_) if is_exclusive => return Err(Errno::EXIST.into()),
                found => {
                    let found = found?;
                    let kind = type_of(&fs::fstat(&found)?);
                    let is_device =
                        matches!(kind, FileType::CharacterDevice | FileType::BlockDevice);
                    // Landlock knows which devices are granted.
                    if !wish.writes() || (is_device && spot.treatment == Treatment::Unwritable) {
                        return Ok(reopen(&found, flags)?);
                    } else if kind.is_dir() {
                        return Err(Errno::ISDIR.into());
                    }
                    let real = self.view.changeable(spot)?;
                    return Ok(view::open(real, flags - OFlags::CREATE, Mode::empty())?);
                }
            }
        }
        self.may_make(spot)?;
        self.require_for_name(spot, FileType::RegularFile, true)?;
        let real = self.view.make_room(spot)?;
        let fd = match self.create(real, real.parent().unwrap_or(real), wish, flags | OFlags::EXCL)
        {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !is_exclusive => {
                return Err(Errno::LOOP.into());
            }
            other => other?,
        };
        if spot.is_maskable {
            self.view.masks.note_commands(&fd, false);
        }
        Ok(fd)
    }

    fn create(&self, at: &Path, parent: &Path, wish: Wish, flags: OFlags) -> io::Result<OwnedFd> {
        let (mode, afterwards) = self.mode(wish.mode, parent)?;
        let fd = view::open(at, flags, mode)?;
        afterwards.map_or(Ok(()), |mode| fs::fchmod(&fd, mode))?;
        Ok(fd)
    }

    /// Opens what a link in /proc leads to: for what it is open for already, or else by its name.
    fn reopen(&self, link: &Path, wish: Wish) -> io::Result<(OwnedFd, Stat)> {
        let (process, rest) = self.in_proc(link)?;
        let link = by_handle(&process).join(rest);
        if let Some(handle) = already_open(&link, wish)? {
            return Ok((reopen(&handle, wish.first_flags())?, fs::fstat(&handle)?));
        }
        self.open_spot(&self.view.spot_of(&link)?, wish)
    }

    /// Landlock lets the broker at these, and the command must not have them by way of the broker.
    fn is_brokers_own(&self, spot: &Spot) -> bool {
        let is_foreign = || !spot.status().is_ok_and(|it| terminal::is_callers(self.call, &it));
        spot.place.is_none() && (spot.is_in("/proc") || (spot.is_in("/dev/pts") && is_foreign()))
    }
}

fn reopen(handle: &OwnedFd, flags: OFlags) -> Result<OwnedFd, Errno> {
    fs::open(by_handle(handle), flags - OFlags::CREATE - OFlags::NOFOLLOW, Mode::empty())
}

/// The device of the pipes that have no name, whose readers wait for no writer.
fn pipes() -> io::Result<u64> {
    Ok(identity(&fs::fstat(pipe()?.0)?).0)
}
