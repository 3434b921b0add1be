//! `sandbox setup`, on a decoy root whose sudo, apparmor_parser and sysctl are stand-ins.

use std::path::PathBuf;

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Outcome, lacks};

const PROGRAM: &str = "usr/local/bin/sandbox";
const PROFILE: &str = "etc/apparmor.d/sandbox";
const RECORD: &str = "etc/sandbox-setup.json";
const APPARMOR: (&str, &str) = ("kernel/apparmor_restrict_unprivileged_userns", "1");
/// Refuses namespaces to this one process and not to the programs it starts, as AppArmor would.
const REFUSED: &str = "strace -o /dev/null -e inject=clone:error=EPERM:when=1";

/// The decoy's directories can be written only during a call of it.
const SUDO: &str = r#"test "$1" = -- && shift && test ! -e ~/no-password || exit 1
places='/etc /etc/apparmor.d /etc/sysctl.d /usr/local/bin'
chmod u+w $places; "$@"; status=$?; chmod u-w $places; exit $status"#;
const PARSER: &str = r#"test ! -e ~/refuse$1 || exit 1
case $1 in
--skip-kernel-load) grep -q userns ;;
--replace) cp "$3" ~/loaded ;;
--remove) cmp "$3" ~/loaded && rm ~/loaded ;;
*) exit 2 ;;
esac"#;
const SYSCTL: &str = r#"echo "${3#*=}" > "/proc/sys/$(echo "${3%=*}" | tr . /)""#;

struct Machine {
    fixture: Fixture,
    root: PathBuf,
    /// Runs what follows on the decoy root.
    enter: String,
}

impl Machine {
    fn with(sysctls: &[(&str, &str)]) -> Option<Self> {
        if lacks(&["bwrap", "strace"]) {
            return None;
        }
        let fixture = Fixture::new();
        let root = fixture.root.join("decoy");
        for directory in ["etc/apparmor.d", "etc/sysctl.d", "usr/local/bin", "sysctl"] {
            fixture.mkdir(root.join(directory));
        }
        for (name, script) in [("sudo", SUDO), ("apparmor_parser", PARSER), ("sysctl", SYSCTL)] {
            fixture.write(root.join("usr/local/sbin").join(name), format!("#!/bin/sh\n{script}\n"));
        }
        for (name, value) in sysctls {
            fixture.write(root.join("sysctl").join(name), format!("{value}\n"));
        }
        let (decoy, top) = (root.display(), fixture.root.display());
        // The kernel mounts a new /proc only where one is wholly visible.
        let mut enter = format!(
            "bwrap --unshare-user --dev /dev --bind /proc /proc --bind /proc /whole-proc \
             --perms 1777 --dir /tmp --bind {top} {top} --bind {decoy}/etc /etc --bind {decoy}/sysctl /proc/sys \
             --perms 755 --dir /usr --bind {decoy}/usr/local /usr/local"
        );
        for name in ["bin", "lib", "lib64"] {
            enter +=
                &format!(" --ro-bind-try /usr/{name} /usr/{name} --symlink usr/{name} /{name}");
        }
        let machine = Self { fixture, root, enter };
        machine.as_admin("chmod -R go-w .; chmod +x usr/local/sbin/*");
        Some(machine)
    }

    fn ubuntu() -> Option<Self> {
        Self::with(&[APPARMOR])
    }

    #[track_caller]
    fn as_admin(&self, script: &str) -> String {
        let (root, places) = (self.root.display(), "etc etc/apparmor.d etc/sysctl.d usr/local/bin");
        let script = format!(
            "set -e; umask 022; cd {root}; chmod u+w {places}; {script}; chmod u-w {places}"
        );
        self.fixture.host(&script).ok()
    }

    fn run(&self, command: &str) -> Outcome {
        self.fixture.auto(&format!("{} {command}", self.enter))
    }

    fn setup(&self, flags: &str) -> Outcome {
        // It makes no namespace to undo, and its first `clone` would be that of sudo.
        let launcher = if flags.contains("--undo") { "" } else { REFUSED };
        self.run(&format!("{launcher} sandbox setup {flags}"))
    }

    /// Every name, mode and content, and the loaded profile.
    fn state(&self) -> String {
        self.as_admin(
            "find . -printf '%p %m %l\\n' | sort; find . -type f | sort | xargs cksum; cat ~/loaded || true",
        )
    }

    fn read(&self, path: &str) -> String {
        self.fixture.read(self.root.join(path))
    }
}

#[test]
fn it_installs_the_program_and_the_profile_and_undo_leaves_no_trace() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    let before = ubuntu.state();
    assert!(ubuntu.run("sandbox setup --undo").ok().contains("Nothing to undo"));
    let refusal = format!("{REFUSED} sandbox run --isolation full true");
    ubuntu.run(&refusal).fails(125, "`sandbox setup` installs a profile");

    // Not the sudo that comes first on the user's PATH.
    ubuntu.fixture.install("/usr/bin/false".as_ref(), "sudo");
    let other = format!("on your PATH is still {}", ubuntu.fixture.binary.display());
    assert!(ubuntu.setup("--yes").fails(0, &other).stdout.contains("a `full` sandbox starts"));
    let installed = format!("cmp {PROGRAM} {}", ubuntu.fixture.binary.display());
    let modes = ubuntu.as_admin(&format!("{installed}; stat -c %a {PROGRAM} {PROFILE} {RECORD}"));
    assert_eq!(modes, "755\n644\n644\n");
    assert!(ubuntu.read(PROFILE).contains("profile sandbox \"/usr/local/bin/sandbox\" "));
    assert_eq!(ubuntu.fixture.read("~/loaded"), ubuntu.read(PROFILE));

    let after = ubuntu.state();
    assert!(!ubuntu.setup("--yes").ok().contains("  write"));
    let again = ubuntu.run("env PATH=/usr/local/bin sandbox setup");
    assert!(again.stderr.is_empty() && again.ok().contains("already"));
    ubuntu.run("/usr/local/bin/sandbox setup").fails(0, &other);
    assert_eq!(ubuntu.state(), after);

    ubuntu.run("/usr/local/bin/sandbox setup --undo --yes").ok();
    assert_eq!(ubuntu.state(), before);
}

#[test]
fn nothing_changes_without_a_yes() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    let before = ubuntu.state();
    let shown = ubuntu.setup("--dry-run").ok();
    assert!([PROGRAM, PROFILE, RECORD, "every user"].iter().all(|it| shown.contains(it)));
    assert_eq!(ubuntu.setup("").fails(1, "no terminal").stdout, shown);
    let answer = |keys, meanwhile: &str| {
        let command = format!("{} {REFUSED} sandbox setup", ubuntu.enter);
        let mut terminal = Terminal::start(&ubuntu.fixture, &["sh", "-c", &command]);
        terminal.expect("[y/N]");
        ubuntu.as_admin(meanwhile);
        terminal.send(keys);
        terminal.wait()
    };
    assert_eq!((answer("\n", ":"), answer("n\n", ":")), (1, 1));
    assert_eq!(answer("y\n", &format!("echo theirs > {PROFILE}")), 1);
    assert_eq!(ubuntu.as_admin(&format!("cat {PROFILE}; rm {PROFILE}")), "theirs\n");
    assert_eq!(ubuntu.state(), before);
    assert_eq!(answer("y\n", ":"), 0);
    assert!(ubuntu.root.join(PROGRAM).exists());
}

#[test]
fn a_file_that_is_not_ours_is_never_replaced() {
    for (theirs, message) in [
        (format!("echo theirs > {PROGRAM}"), "bin/sandbox is in the way"),
        (format!("ln -s missing {PROGRAM}"), "bin/sandbox is in the way"),
        (format!("cp ../bin/sandbox {PROGRAM}; chmod 777 {PROGRAM}"), "bin/sandbox is in the way"),
        (format!("echo theirs > {PROFILE}"), "apparmor.d/sandbox is in the way"),
        (format!("mkdir {PROFILE}"), "apparmor.d/sandbox is in the way"),
        (format!("echo {{}} > {RECORD}"), "is no record"),
        ("chmod g+w usr/local".into(), "only root can change"),
    ] {
        let Some(ubuntu) = Machine::ubuntu() else { return };
        ubuntu.as_admin(&theirs);
        let before = ubuntu.state();
        ubuntu.setup("--yes").fails(1, message);
        ubuntu.setup("--undo --yes");
        assert_eq!(ubuntu.state(), before, "{theirs}");
    }
}

#[test]
fn what_was_there_before_serves_and_stays() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    ubuntu.as_admin(&format!("install {} {PROGRAM}", ubuntu.fixture.binary.display()));
    let before = ubuntu.state();
    ubuntu.setup("--yes").ok();
    ubuntu.setup("--undo --yes").ok();
    assert_eq!(ubuntu.state(), before);

    // A program that is root's already is not copied.
    ubuntu.as_admin(&format!("mv {PROGRAM} usr/local/sbin"));
    ubuntu.run(&format!("{REFUSED} /usr/local/sbin/sandbox setup --yes")).ok();
    assert!(ubuntu.fixture.read("~/loaded").contains("\"/usr/local/sbin/sandbox\""));
    assert!(!ubuntu.root.join(PROGRAM).exists());
    ubuntu.setup("--undo --yes").ok();

    let packaged = include_str!("../../dist/apparmor/sandbox");
    ubuntu.fixture.write("~/packaged", packaged);
    ubuntu.as_admin(&format!("install -m 644 ~/packaged {PROFILE}"));
    ubuntu.setup("--yes").ok();
    ubuntu.setup("--undo --yes").ok();
    assert_eq!([ubuntu.read(PROFILE), ubuntu.fixture.read("~/loaded")], [packaged; 2]);
}

#[test]
fn a_newer_program_replaces_ours_and_undo_leaves_what_has_changed() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    ubuntu.setup("--yes").ok();
    ubuntu.as_admin("cp ../bin/sandbox ~/newer; echo more >> ~/newer");
    ubuntu.run(&format!("{REFUSED} ~/newer setup --yes")).ok();
    ubuntu.as_admin(&format!(
        "cmp ~/newer {PROGRAM}; echo '# edited' >> {PROFILE}; chmod o+w {RECORD}"
    ));
    ubuntu.setup("--undo --yes").fails(1, "others than root can change it");
    ubuntu.as_admin(&format!("chmod o-w {RECORD}"));
    assert!(ubuntu.setup("--undo --yes").ok().contains("apparmor.d/sandbox has changed since"));
    assert_eq!(ubuntu.as_admin("find etc usr/local/bin -type f"), format!("{PROFILE}\n"));
}

#[test]
fn a_failure_is_named_and_what_was_done_can_be_undone() {
    for (cause, message, is_begun) in [
        ("no-password", "cannot check that AppArmor accepts", false),
        ("refuse--skip-kernel-load", "cannot check that AppArmor accepts", false),
        ("refuse--replace", "into AppArmor. `sandbox setup --undo`", true),
    ] {
        let Some(ubuntu) = Machine::ubuntu() else { return };
        ubuntu.fixture.write(format!("~/{cause}"), "");
        let before = ubuntu.state();
        ubuntu.setup("--yes").fails(1, message);
        assert_eq!(ubuntu.state() != before, is_begun);
        ubuntu.setup("--undo --yes").ok();
        assert_eq!(ubuntu.state(), before);
    }
    let Some(ubuntu) = Machine::ubuntu() else { return };
    ubuntu.run("--disable-userns sandbox setup --yes").fails(1, "still does not start");
    ubuntu.as_admin("rm usr/local/sbin/sudo");
    let no_other = "--tmpfs /usr/bin sandbox setup --undo --yes";
    ubuntu.run(no_other).fails(1, "`sudo` is not installed. Run `sandbox setup` as root");
}

#[test]
fn root_sets_up_for_the_users_and_needs_no_sudo() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    ubuntu.fixture.write("~/no-password", "");
    let done = ubuntu.run("--uid 0 --cap-add ALL sandbox setup --yes").ok();
    assert!(done.contains("as another user") && ubuntu.fixture.path("~/loaded").exists());
}

#[test]
fn sysctls_are_switched_on_for_good_and_back() {
    let names = ["kernel/unprivileged_userns_clone", "user/max_user_namespaces"];
    let Some(machine) = Machine::with(&names.map(|name| (name, "0"))) else { return };
    let before = machine.state();
    assert_eq!(machine.setup("--yes").fails(0, "").stderr, "");
    assert_eq!(
        machine.as_admin("cat sysctl/*/* etc/sysctl.d/*; ls usr/local/bin"),
        "1\n15000\nkernel.unprivileged_userns_clone = 1\nuser.max_user_namespaces = 15000\n"
    );
    machine.setup("--undo --yes").ok();
    assert_eq!(machine.state(), before);

    machine.setup("--yes").ok();
    machine.as_admin("echo 7 > sysctl/user/max_user_namespaces");
    machine.setup("--undo --yes").ok();
    assert_eq!(machine.as_admin("cat sysctl/*/*"), "0\n7\n");
}

#[test]
fn where_nothing_can_help_it_says_what_would() {
    let Some(ubuntu) = Machine::ubuntu() else { return };
    let before = ubuntu.state();
    let container = format!("--dir /.dockerenv {REFUSED} sandbox setup --yes");
    ubuntu.run(&container).fails(1, "--security-opt seccomp=unconfined");
    ubuntu.run("sandbox run -- sandbox setup --yes").fails(1, "`nested = true`");
    assert_eq!(ubuntu.state(), before);

    let Some(other) = Machine::with(&[]) else { return };
    other.run("--disable-userns sandbox setup --yes").fails(1, "run outside it");
    assert!(other.run("sandbox setup --yes").ok().contains("already"));
    assert!(!other.root.join(RECORD).exists());
}
