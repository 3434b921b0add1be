//! The Landlock ruleset, and the kernel's features by name.

use std::fmt;
use std::path::PathBuf;

pub use landlock::AccessFs;
use landlock::{ABI, Access as _, BitFlags};
use sandbox_guard::os_text;
use serde::{Deserialize, Serialize, Serializer};

pub type Rights = BitFlags<AccessFs>;

#[derive(Debug, Clone, Serialize)]
pub struct Landlock {
    pub abi: LandlockAbi,
    /// The rights on files that are denied wherever no rule gives them.
    #[serde(serialize_with = "names")]
    pub handled: Rights,
    /// No TCP socket may be bound or connected, except by the broker.
    pub denies_tcp: bool,
    /// Signals and abstract sockets stay inside.
    pub scoped: bool,
    pub rules: Vec<PathRule>,
}

#[derive(Debug, Clone, Serialize)]
pub struct PathRule {
    #[serde(with = "os_text")]
    pub path: PathBuf,
    #[serde(serialize_with = "names")]
    pub rights: Rights,
    /// Left out if the path is missing or closed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    /// Sorted paths below `path` that get none of the rights.
    #[serde(serialize_with = "os_text::list", skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<PathBuf>,
}

/// The version of Landlock in use. 0 means none.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LandlockAbi(pub u32);

impl LandlockAbi {
    /// Linux 5.19: files can be renamed and linked between directories.
    pub const REFER: Self = Self(2);
    /// Linux 6.2: truncation is denied without a read-only mount.
    pub const TRUNCATE: Self = Self(3);
    /// Linux 6.7: rules on TCP ports.
    pub const TCP: Self = Self(4);
    /// Linux 6.12: signals and abstract sockets can be kept inside.
    pub const SCOPES: Self = Self(6);
    /// Linux 7.1: rules on connecting to UNIX sockets by their paths.
    pub const UNIX_SOCKETS: Self = Self(9);

    pub fn has(self, feature: Self) -> bool {
        self >= feature
    }

    /// Every right on files that this version knows.
    pub fn rights(self) -> Rights {
        AccessFs::from_all(self.into())
    }
}

impl From<LandlockAbi> for ABI {
    fn from(abi: LandlockAbi) -> Self {
        Self::from(abi.0 as i32)
    }
}

impl fmt::Display for LandlockAbi {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn names<S: Serializer>(rights: &Rights, to: S) -> Result<S::Ok, S::Error> {
    let names: Vec<_> = rights.iter().map(|right| format!("{right:?}")).collect();
    to.serialize_str(&names.join(" "))
}
