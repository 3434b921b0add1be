//! What this machine can enforce, found by trying.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use nix::sched::CloneFlags;
use rustix::mount::{MountFlags, mount};
use sandbox_confine::{Error, Level};
use sandbox_policy::guarantee::Conditions;
use sandbox_policy::{Isolation, Origin, Plan, Policy, WorkspaceAccess};
use sandbox_sys::confine::install_filter;
use serde::Serialize;

use super::fork::Fork;
use crate::session::{self, ABI_CAP, Job, Session, at_best_level, can_use_cgroup};

#[derive(Serialize)]
pub struct Feature {
    pub name: &'static str,
    pub available: bool,
    pub detail: String,
    pub fix: Option<String>,
}

pub struct Machine {
    pub landlock_abi: u32,
    pub features: Vec<Feature>,
    /// What a run at the level asked for would have, if it can start at all.
    pub conditions: Option<Conditions>,
}

/// The process must not have started threads.
pub fn examine(isolation: Isolation) -> Result<Machine, Error> {
    let landlock_abi = session::landlock_abi()?.0;
    let full = try_level(Isolation::Full);
    let basic = try_level(Isolation::Basic);

    let capped = std::env::var_os(ABI_CAP).is_some_and(|cap| !cap.is_empty());
    let landlock = match landlock_abi {
        0 => Err("missing, switched off or filtered".into()),
        1 => Err("ABI 1, whose rules would break renames, so mounts alone confine files".into()),
        abi if capped => Ok(format!("ABI {abi}, capped by {ABI_CAP}")),
        abi => Ok(format!("ABI {abi}")),
    };
    let outcome = |result: io::Result<()>, success: &str| {
        result.map(|()| success.to_owned()).map_err(|error| Error::namespace_cause(&error))
    };
    let namespaces = outcome(in_namespaces(|| Ok(())), "can be created and mounted in");
    let namespace_fix = match &full {
        Err(Error { needs_namespaces: true, remedy: Some(remedy), .. }) => remedy,
        _ => "Mend what keeps `full` isolation from starting, then ask again",
    };
    let overlay_fix = match namespaces {
        Ok(_) => "`run --review` needs it; load it with `sudo modprobe overlay`",
        Err(_) => "`run --review` needs it, and it needs user namespaces",
    };
    let cgroup = match can_use_cgroup() {
        true => Ok("v2, with memory and pids delegated".into()),
        false => {
            Err("none delegated, so `limits.memory` holds for each process, not for their sum"
                .into())
        }
    };
    let mut features = vec![
        feature("landlock", landlock, "Boot Linux 6.2 or later with `landlock` in its `lsm=` list"),
        feature("user-namespaces", namespaces, namespace_fix),
        feature(
            "seccomp",
            outcome(try_seccomp(), "filters can be installed"),
            "Boot a kernel built with CONFIG_SECCOMP_FILTER, and let any outer filter allow `seccomp`",
        ),
        feature("overlayfs", outcome(in_namespaces(mount_overlay), "can be mounted"), overlay_fix),
        feature("cgroups", cgroup, "Start it as `systemd-run --user --scope sandbox run ...`"),
    ];
    for (name, level) in [("full-isolation", &full), ("basic-isolation", &basic)] {
        let (detail, fix) = match level {
            Ok(_) => ("starts".into(), None),
            Err(error) => (error.problem.clone(), error.remedy.clone()),
        };
        features.push(Feature { name, available: level.is_ok(), detail, fix });
    }
    let conditions = match (isolation, full) {
        (Isolation::Basic, _) | (Isolation::Auto, Err(Error { needs_namespaces: true, .. })) => {
            basic.ok()
        }
        (_, full) => full.ok(),
    };
    Ok(Machine { landlock_abi, features, conditions })
}

fn feature(name: &'static str, found: Result<String, String>, fix: &str) -> Feature {
    let fix = if found.is_ok() { None } else { Some(fix.into()) };
    Feature { name, available: found.is_ok(), detail: found.unwrap_or_else(|problem| problem), fix }
}

/// The level that a run of `plan` would get. For `auto`, only building a sandbox tells.
pub fn level_for(plan: &Plan) -> Result<Level, Error> {
    at_best_level(plan, |level| {
        if level == Level::Full && **plan.isolation() == Isolation::Auto {
            try_level(Isolation::Full)?;
        }
        Ok(level)
    })
}

/// Runs our own program in a real sandbox that shows nothing of the user's.
pub fn try_level(isolation: Isolation) -> Result<Conditions, Error> {
    let origin = Origin::Rule("sandbox doctor");
    let mut policy = Policy::base()?;
    policy.isolation = origin.with(isolation);
    policy.workspace.path = Some(Origin::Flag("--workspace").with("/usr".into()));
    policy.workspace.access = origin.with(WorkspaceAccess::ReadOnly);
    // The search for secrets would go through all of it.
    policy.workspace.mask.clear();
    let plan = Plan::new(&policy)?;
    let null = File::options().read(true).write(true).open("/dev/null").map_err(Error::new)?;
    let command = ["sandbox", "--version"].map(OsString::from);
    at_best_level(&plan, |level: Level| {
        let job = Job { streams: [null.as_fd(); 3], ..Job::new(&command, level) };
        let ended = Session::start(&plan, job)?.wait()?;
        match ended.outcome.status() {
            0 => Ok(ended.conditions),
            status => Err(Error::new(format!("a trivial command ended with status {status}"))),
        }
    })
}

fn try_seccomp() -> io::Result<()> {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let allow_all = [seccompiler::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }];
    let install = || {
        rustix::thread::set_no_new_privs(true)?;
        install_filter(&allow_all, false).map(drop)
    };
    Fork::start(CloneFlags::empty(), install)?.wait()
}

/// Runs `body` in new namespaces, with an empty /tmp. AppArmor refuses only after their creation.
fn in_namespaces(body: fn() -> io::Result<()>) -> io::Result<()> {
    let (uid, gid) = (nix::unistd::geteuid(), nix::unistd::getegid());
    let enter = || {
        sandbox_sys::procfs::map_ids(uid.as_raw(), gid.as_raw())?;
        mount("tmpfs", "/tmp", "tmpfs", MountFlags::empty(), None)?;
        body()
    };
    Fork::start(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS, enter)?.wait()
}

fn mount_overlay() -> io::Result<()> {
    for directory in ["/tmp/lower", "/tmp/upper", "/tmp/work"] {
        fs::create_dir(directory)?;
    }
    let options = c"lowerdir=/tmp/lower,upperdir=/tmp/upper,workdir=/tmp/work,userxattr";
    Ok(mount("overlay", "/tmp/lower", "overlay", MountFlags::empty(), options)?)
}

pub const PACKAGED_PROFILE: &str = include_str!("../../dist/apparmor/sandbox");
/// The programs that it is for.
pub const PACKAGED_PATHS: [&str; 2] = ["/usr/bin/sandbox", "/usr/local/bin/sandbox"];

/// The AppArmor profile that lets `program` use user namespaces, and changes nothing else.
pub fn apparmor_profile(program: &Path) -> Result<String, Error> {
    const USUAL_PATHS: &str = "/usr/{,local/}bin/sandbox";
    let is_literal = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let path = program.to_str().filter(|path| path.chars().all(is_literal)).ok_or_else(|| {
        Error::new("this program's path has characters that AppArmor would read as a pattern")
            .with_remedy("Install it as /usr/local/bin/sandbox")
    })?;
    Ok(PACKAGED_PROFILE.replace(USUAL_PATHS, &format!("\"{path}\"")))
}
