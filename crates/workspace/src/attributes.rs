//! A file's mode, owner, ACL and extended attributes.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, fchown};

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;

const ACL: &[u8] = b"system.posix_acl_access";
const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
/// These give privilege to the old contents or vouch for them, or are an overlay's own.
const DROPPED: [&[u8]; 5] = [
    b"security.capability",
    b"security.ima",
    b"security.evm",
    b"user.overlay.",
    b"trusted.overlay.",
];
/// A directory with this bit gives its group to new entries.
const SET_GROUP: u32 = 0o2000;
/// Tags of an ACL's entries.
const MASK: u8 = 0x10;
const OTHERS: u8 = 0x20;
/// The kernel's limit on one value, and on the list of names.
const LONGEST: usize = 64 << 10;

#[derive(Clone)]
pub struct Attributes {
    /// Without setuid, setgid and sticky bits.
    pub mode: u32,
    user: u32,
    group: u32,
    extended: BTreeMap<Vec<u8>, Vec<u8>>,
    /// Whether an ACL that a new file got from its directory may stay.
    inherits: bool,
    /// Whether a directory gives its group to new entries; `None` leaves that as it was made.
    passes_group: Option<bool>,
}

impl Attributes {
    pub fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        let (user, group) = (metadata.uid(), metadata.gid());
        let mode = metadata.mode() & 0o777;
        Ok(Self {
            mode,
            user,
            group,
            extended: extended(file)?,
            inherits: false,
            passes_group: None,
        })
    }

    /// The attributes of a copy. One that replaces a file grants only what both files granted.
    pub fn for_copy(mut self, replaced: Option<Self>) -> Self {
        let Some(mut replaced) = replaced else {
            // A new file gets its security label from its directory.
            self.extended.retain(|name, _| !name.starts_with(b"security."));
            return Self { inherits: true, ..self };
        };
        let is_same_group =
            self.group == replaced.group && self.extended.get(ACL) == replaced.extended.get(ACL);
        // The rights that everyone has. The group or an ACL entry may have fewer than "others".
        let mut everyone = self.mode >> 3 & self.mode & 0o007;
        for entry in self.extended.get(ACL).iter().flat_map(|acl| entries(acl)) {
            everyone &= u32::from(entry[2]);
        }
        let shared = if is_same_group { self.mode & 0o077 } else { everyone << 3 | everyone };
        // Whoever may read the old file may run the new one.
        replaced.mode = self.mode & 0o700 | shared & (replaced.mode | (replaced.mode & 0o044) >> 2);
        replaced
    }

    /// The attributes for a file from a review's overlay, of which only the ACL and `user.*` are trusted.
    /// `parent` is the nearest real directory above it, and `replaced` the real file.
    #[cfg(unix)]
    pub fn for_review(file: &File, parent: &File, replaced: Option<&File>) -> io::Result<Self> {
        let mut new = Self::of(file)?;
        new.extended.retain(|name, _| name.starts_with(b"user.") || name == ACL);
        if let Some(replaced) = replaced {
            // An ACL that the overlay gave to a rewritten file must not open the real one further.
            new.extended.remove(ACL);
            let mut replaced = Self::of(replaced)?;
            replaced.extended.append(&mut new.extended);
            return Ok(Self { mode: new.mode, ..replaced });
        }
        if let Some(default) = extended(parent)?.remove(DEFAULT_ACL) {
            new.extended.entry(ACL.into()).or_insert(default.clone());
            if file.metadata()?.is_dir() {
                new.extended.insert(DEFAULT_ACL.into(), default);
            }
        }
        let parent = parent.metadata()?;
        new.passes_group = Some(parent.mode() & SET_GROUP != 0);
        if new.passes_group == Some(true) {
            new.group = parent.gid();
        }
        Ok(new)
    }

    /// Gives them to a `file` that is new and still private. What cannot be kept is an error,
    /// but for an owner or a group that is not this user's to give.
    pub fn give_to(mut self, file: &File) -> io::Result<()> {
        if fchown(file, Some(self.user), Some(self.group)).is_err() {
            let _ = fchown(file, None, Some(self.group));
        }
        let metadata = file.metadata()?;
        if metadata.gid() != self.group {
            if self.extended.contains_key(ACL) {
                let problem = "its ACL cannot be kept, as you are not in its group; use `chgrp`";
                return Err(io::Error::other(problem));
            }
            // Users move between "group" and "others", so both keep only the rights they share.
            let common = self.mode >> 3 & self.mode & 0o007;
            self.mode = self.mode & 0o700 | common << 3 | common;
        }
        let present = extended(file)?;
        for name in [ACL, DEFAULT_ACL] {
            if present.contains_key(name) && !self.extended.contains_key(name) && !self.inherits {
                fremovexattr(file, name)?;
            }
        }
        // An ACL may take away our right to set the rest, so it comes last.
        let acl =
            self.extended.remove_entry(ACL).map(|(name, acl)| (name, with_mode(acl, self.mode)));
        for (name, value) in self.extended.into_iter().chain(acl) {
            if present.get(&name) != Some(&value) {
                fsetxattr(file, &name[..], &value, XattrFlags::empty()).map_err(|error| {
                    let name = sandbox_log::text::plain(&name);
                    io::Error::other(format!("its attribute {name} cannot be kept: {error}"))
                })?;
            }
        }
        let passes_group = self.passes_group.unwrap_or(metadata.mode() & SET_GROUP != 0);
        let inherited = if metadata.is_dir() && passes_group { SET_GROUP } else { 0 };
        file.set_permissions(Permissions::from_mode(self.mode & 0o777 | inherited))
    }
}

/// Takes the setuid, setgid and sticky bits from a file whose mode is `mode`.
pub fn drop_privilege(file: &File, mode: u32) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(mode & 0o777))
}

/// Has new entries of the directory `to` get the modes that a default ACL gives them in `from`.
/// The users and groups that it names are left out, as a user namespace cannot name them.
#[cfg(unix)]
pub fn pass_on_default_modes(from: &File, to: &File) -> io::Result<()> {
    const OWNER: u8 = 0x01;
    const GROUP: u8 = 0x04;
    let Some(acl) = extended(from)?.remove(DEFAULT_ACL) else { return Ok(()) };
    let mut bare: Vec<u8> = acl.iter().copied().take(4).collect();
    let mask = entries(&acl).find(|entry| entry[0] == MASK);
    for entry in entries(&acl).filter(|entry| [OWNER, GROUP, OTHERS].contains(&entry[0])) {
        let rights = match mask {
            Some(mask) if entry[0] == GROUP => mask,
            _ => entry,
        };
        bare.extend(entry[..2].iter().chain(&rights[2..]));
    }
    Ok(fsetxattr(to, DEFAULT_ACL, &bare, XattrFlags::empty())?)
}

/// After an ACL's version come entries of a tag, permissions and an id, in little endian.
fn entries(acl: &[u8]) -> impl Iterator<Item = &[u8]> {
    acl.get(4..).unwrap_or_default().chunks_exact(8)
}

/// Setting an ACL sets the mode too, so it must not be wider than `mode` even for a moment.
fn with_mode(mut acl: Vec<u8>, mode: u32) -> Vec<u8> {
    for entry in acl.get_mut(4..).unwrap_or_default().chunks_exact_mut(8) {
        match entry[0] {
            MASK => entry[2] = (mode >> 3 & 0o7) as u8,
            OTHERS => entry[2] = (mode & 0o7) as u8,
            _ => {}
        }
    }
    acl
}

fn extended(file: &File) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut found = BTreeMap::new();
    // Most files have none, so try before allocating. With any name, a one-byte buffer is an error.
    if matches!(flistxattr(file, &mut [0_u8; 1]), Ok(0) | Err(Errno::NOTSUP)) {
        return Ok(found);
    }
    let (mut names, mut value) = (vec![0_u8; LONGEST], vec![0_u8; LONGEST]);
    let length = flistxattr(file, &mut names[..])?;
    for name in names[..length].split(|&byte| byte == 0) {
        if name.is_empty() || DROPPED.iter().any(|dropped| name.starts_with(dropped)) {
            continue;
        }
        match fgetxattr(file, name, &mut value[..]) {
            Ok(length) => {
                found.insert(name.into(), value[..length].into());
            }
            Err(Errno::NODATA) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(found)
}
