//! A caller who is really root, as in CI and containers. /etc is a decoy, in a mount namespace of the test's.

use std::process::Command;

use crate::common::{Fixture, Outcome, Run, SECRET, is_root, lacks, skip};
use crate::{gaps, levels};

/// Docker's default capabilities.
const CONTAINER: &str = "setpriv --bounding-set=-all,+chown,+dac_override,+fowner,+fsetid,+kill,\
    +setgid,+setuid,+setpcap,+net_bind_service,+net_raw,+sys_chroot,+mknod,+audit_write,+setfcap";

pub struct Root(pub Fixture);

impl Root {
    /// `None`, and the test is skipped, unless the suite was started by root.
    pub fn new() -> Option<Self> {
        if !is_root() {
            skip("only root can test a caller who is root");
            return None;
        }
        if lacks(&["python3", "setpriv", "unshare"]) {
            return None;
        }
        let fixture = Fixture::new();
        for name in ["shadow", "open", "ssh/host_key", "ssh/config", "private/key"] {
            fixture.write(fixture.outside.join(name), SECRET);
        }
        fixture.host("cd ~/../outside; chmod 640 shadow ssh/host_key; chmod 710 private").ok();
        fixture.host("cp -a /etc/alternatives /etc/ld.so.cache ~/../outside; true").ok();
        // Not the binary, which is a hard link to the build's.
        let trees = [&fixture.home, &fixture.outside, &fixture.root.join("tmp")];
        Command::new("chown").args(["-hR", "0:0"]).args(trees).outcome().ok();
        std::os::unix::fs::chown(&fixture.root, Some(0), Some(0)).unwrap();
        Some(Self(fixture))
    }

    /// Runs a script as root, unconfined.
    pub fn host(&self, script: &str) -> Outcome {
        let users = self.0.shell("");
        let mut command = Command::new("unshare");
        command.env_clear().envs(users.get_envs().filter_map(|(name, it)| Some((name, it?))));
        command.args(["-m", "sh", "-ec", &format!("mount --bind ~/../outside /etc; {script}")]);
        command.current_dir(&self.0.workspace).outcome()
    }

    /// Shows that `command` succeeds unconfined, and is denied at each level.
    #[track_caller]
    fn refuses(&self, command: &str) {
        self.host(command).ok();
        for level in levels() {
            self.host(&format!("sandbox run --isolation {level} {command}")).denied();
        }
    }
}

#[test]
fn files_that_only_root_may_read_stay_closed_unless_they_are_named() {
    let Some(root) = Root::new() else { return };
    for name in ["shadow", "ssh/host_key", "private/key"] {
        root.refuses(&format!("cat /etc/{name}"));
    }
    for level in levels() {
        let run = |words: &str| root.host(&format!("sandbox run --isolation {level} {words}"));
        assert_eq!(run("cat /etc/open /etc/ssh/config").ok(), SECRET.repeat(2));
        assert_eq!(run("--read /etc/private/key cat /etc/private/key").ok(), SECRET);
        run("--read /etc cat /etc/shadow").denied();
    }
}

#[test]
fn the_kernels_settings_are_read_only_and_no_capability_is_left() {
    let Some(root) = Root::new() else { return };
    // The host name is opened and not written, in a namespace of the test's own.
    let open = "python3 -c 'import os; os.open(\"/proc/sys/kernel/hostname\", os.O_WRONLY)'";
    root.host(&format!("unshare -u {open}")).ok();
    for level in levels() {
        let run = format!("unshare -u sandbox run --isolation {level}");
        root.host(&format!("{run} {open}")).denied();
        root.host(&format!("{run} -p {} {open}", root.0.policy("syscalls.allow = ['ptrace']")))
            .denied();
        let sets = root.host(&format!("{run} grep ^Cap /proc/self/status")).ok();
        assert_eq!(sets.matches("\t0000000000000000\n").count(), 5, "{sets}");
    }
}

#[test]
fn no_setuid_file_or_device_can_be_made() {
    let Some(root) = Root::new() else { return };
    let special = "find . -type f -perm /6000 -o -type c";
    for make in [
        "sh -c 'touch f; chmod u+s f'",
        "sh -c 'touch f; chmod g+xs f'",
        "install -m 4755 /dev/null f",
        "mknod f c 1 3",
        "python3 -c 'import os; os.open(\"f\", os.O_CREAT, 0o4755)'",
        "python3 -c 'import os; os.mknod(\"f\", 0o4755)'",
    ] {
        assert_eq!(root.host(&format!("{make}; {special}; rm f")).ok(), "./f\n");
        for level in levels() {
            root.host(&format!("sandbox run --isolation {level} {make}")).denied();
            assert_eq!(root.host(&format!("{special}; rm -f f")).ok(), "");
        }
    }
}

#[test]
fn daily_work_and_the_self_test_pass_with_a_containers_capabilities() {
    let Some(root) = Root::new() else { return };
    for level in levels() {
        let work = "sh -ec 'echo x > f; chmod 755 f; cp -a f g; sandbox fs -y delete g; id -u'";
        let run = format!("{CONTAINER} sandbox run --isolation {level} {work}");
        assert!(root.host(&run).ok().ends_with("0\n"));
        root.host(&format!("{CONTAINER} sandbox test --isolation {level} --json > report")).ok();
        assert!(gaps(&root.0.json("report")).contains(&"limits"));
    }
}

#[test]
fn a_limit_that_root_ignores_is_reported() {
    let Some(root) = Root::new() else { return };
    let policy = root.0.policy("limits.processes = 5");
    // Hides any cgroup that could enforce it.
    let run =
        format!("mount -t tmpfs none /sys; sandbox run -p {policy} --status-file status true");
    root.host(&run).fails(0, "is not enforced: root is exempt");
    assert!(gaps(&root.0.json("status")).contains(&"limits"));
    assert_eq!(root.host("sandbox run true").stderr, "");
}

#[test]
fn another_users_workspace_is_explained() {
    let Some(root) = Root::new() else { return };
    root.host("chown 61235 .; sandbox run touch file").fails(1, "belongs to uid 61235");
    assert_eq!(root.host("sandbox run --read-only ls").stderr, "");
    assert_eq!(root.host("chmod 777 .; sandbox run touch file").stderr, "");
}

#[test]
fn nesting_is_refused_with_its_cause() {
    let Some(root) = Root::new() else { return };
    let run = format!("sandbox run -p {} true", root.0.policy("nested = true"));
    root.host(&run).fails(125, "Run as another user");
}

#[test]
fn inside_its_own_full_sandbox_it_falls_back_and_still_guards() {
    let Some(root) = Root::new() else { return };
    if !levels().contains(&"basic") {
        return;
    }
    root.host(&format!("mkdir -p inner/.vscode; echo {SECRET} | tee neighbour inner/key")).ok();
    let inner = |script: &str| {
        let flags = "-w inner --hide /key --hold /held --status-file status";
        root.host(&format!("sandbox run sandbox run {flags} sh -ec '{script}'"))
    };
    let work = "mkdir -p a/b ~/c; echo x | tee a/b/file ~/c/kept held; mv a/b .; cat b/file held";
    assert_eq!(inner(work).ok(), "x\nx\nx\n");
    assert_eq!(root.0.json("status")["isolation"], "basic");
    assert!(root.0.path("inner/b/file").exists() && !root.0.path("inner/held").exists());
    assert_eq!(root.host("sandbox run cat neighbour inner/key").ok().matches(SECRET).count(), 2);
    inner("cat ../neighbour").denied();
    inner("cat key").denied();
}
