//! The private /tmp, /var/tmp, /dev/shm and home, at their usual paths.

use std::fs;
use std::os::unix::net::UnixListener;
use std::path::Path;

use super::{MODES, fixture};
use crate::common::{Fixture, Run, SECRET, give_away};

const SHARED: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Shows that `script`, which is to make the directory `$d`, prints the same as it does unconfined,
/// for a `$d` in each private place, and that nothing comes of it on the host.
#[track_caller]
fn works(script: &str) {
    let Some(fixture) = fixture(&["gcc", "python3"]) else { return };
    let name = format!("{}-fixed", fixture.root.file_name().unwrap().display());
    for place in SHARED.map(Path::new).into_iter().chain([fixture.home.as_path()]) {
        let directory = place.join(&name);
        let script = format!("d={}; mkdir $d\n{script}", directory.display());
        let wanted = fixture.command("sh").args(["-ec", &script]).outcome();
        fs::remove_dir_all(&directory).unwrap();
        // A container may have mounted it `noexec`.
        if place == Path::new("/dev/shm") && wanted.status == 126 {
            continue;
        }
        let wanted = wanted.ok();
        for mode in MODES {
            let got = fixture.brokered_shell(mode, &script);
            assert!(fs::remove_dir_all(&directory).is_err(), "{directory:?} is on the host");
            assert_eq!(
                (got.status, &got.stdout),
                (0, &wanted),
                "{mode:?} {script}: {}",
                got.stderr
            );
        }
    }
}

#[test]
fn files_are_made_listed_and_moved() {
    works(
        "echo one > $d/a; echo two >> $d/a; cp -p $d/a $d/b; ln $d/b $d/c; ln -s $d/a $d/link
        mv $d/b moved; mv moved $d/back; cat $d/link $d/back; ls $d; realpath $d/link
        ls -a $d/.. | grep -x ${d##*/}; find $d -type f | sort; tar -C $d -cf - . | tar -tf - | sort
        rm -r $d/*; ls -A $d",
    );
}

#[test]
fn programs_and_scripts_run() {
    works(
        r#"echo 'int main(int n, char **w) { puts(w[0]); }' | gcc -include stdio.h -xc - -o $d/program
        $d/program; PATH=$d:$PATH program; ln -sf $d/program link; ./link
        printf '#!/bin/sh -e\necho $0 "$@"\n' > $d/script; chmod +x $d/script; $d/script a 'b c'
        cp /bin/sh $d/sh; printf '#!%s\necho $0\n' $d/sh > own; chmod +x own; ./own
        $d/sh -c 'readlink /proc/$$/exe'; cd $d; ./script; ./program"#,
    );
}

#[test]
fn a_library_is_loaded() {
    works(
        r#"echo 'int f() { return 7; }' | gcc -shared -xc - -o $d/f.so
        python3 -c "import ctypes; print(ctypes.CDLL('$d/f.so').f())""#,
    );
}

#[test]
fn the_working_directory_has_its_usual_path() {
    works(
        "w=$PWD; cd $d; /bin/pwd; readlink /proc/self/cwd; mkdir -p a/b; cd -P a/b; /bin/pwd
        echo x > ../../f; cat $d/f; cd -P ../../..; /bin/pwd; cat ${d##*/}/f
        cd -P ..; /bin/pwd; cd $w; ln -sfn $d way; cd -P way; /bin/pwd",
    );
}

#[test]
fn one_detour_after_another_never_loses_its_way() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    // An agent's state really lies where the command cannot name it, so a lost detour fails.
    let script = r#"mkdir -p ~/.gemini/tmp; python3 - ~/.gemini/tmp <<'END'
import multiprocessing, os, sys
print(len(multiprocessing.get_context("fork").Pool(8).map(os.chdir, [sys.argv[1]] * 4000)))
END"#;
    assert_eq!(fixture.brokered_shell(&["-p", "gemini"], script).ok(), "4000\n");
}

#[test]
fn unix_sockets_connect() {
    works(
        r#"python3 - $d <<'END'
import os, socket, stat, sys
os.chdir(sys.argv[1])
for name in sys.argv[1] + '/absolute', 'relative':
    server = socket.socket(socket.AF_UNIX); server.bind(name); server.listen()
    print(stat.filemode(os.stat(name).st_mode))
    for path in os.path.abspath(name), os.path.basename(name), server.getsockname():
        client = socket.socket(socket.AF_UNIX); client.connect(path); client.send(b'x')
        print(server.accept()[0].recv(1))
    os.unlink(name)
END"#,
    );
}

#[test]
fn a_watch_hears_of_a_new_file() {
    works(
        r#"python3 - $d <<'END'
import ctypes, os, sys
libc, IN_CREATE = ctypes.CDLL(None), 0x100
watch = libc.inotify_init()
assert libc.inotify_add_watch(watch, sys.argv[1].encode(), IN_CREATE) > 0
open(sys.argv[1] + '/new', 'w')
print(os.read(watch, 99)[16:19])
END"#,
    );
}

#[test]
fn pythons_multiprocessing_works() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    let program = "
import multiprocessing
from multiprocessing.shared_memory import SharedMemory
def mark(name): memory = SharedMemory(name); memory.buf[0] += 1
if __name__ == '__main__':
    memory = SharedMemory(create=True, size=1)
    for method in 'fork', 'spawn', 'forkserver':
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            pool.apply(mark, [memory.name]); print(manager.list(pool.map(abs, [-1, -2])))
    print(memory.buf[0]); memory.unlink()";
    fixture.write("pool.py", program);
    for mode in MODES {
        let output = fixture.brokered_shell(mode, "python3 pool.py").ok();
        assert_eq!(output, "[1, 2]\n[1, 2]\n[1, 2]\n3\n");
    }
}

#[test]
fn the_hosts_files_there_stay_closed() {
    let Some(fixture) = fixture(&["python3"]) else { return };
    for place in SHARED.map(Path::new).into_iter().chain([fixture.home.as_path()]) {
        let directory = tempfile::Builder::new().prefix("sandbox-test-").tempdir_in(place).unwrap();
        let d = directory.path();
        give_away(d);
        let decoy = fixture.write(d.join("decoy"), SECRET);
        let _server = UnixListener::bind(d.join("socket")).unwrap();
        give_away(&d.join("socket"));
        fixture.command("cp").arg("/bin/true").arg(d).outcome().ok();
        let connect = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
        for attempt in [
            "cat $d/decoy",
            "cat /proc/self/root$d/decoy",
            "cat ../../../../../../..$d/decoy",
            "cd /; cat .$d/decoy",
            "ln -sf $d/decoy link; cat link",
            "cd $d; cat decoy",
            "ls -a ${d%/*} | grep ${d##*/}",
            "chmod 600 $d/decoy",
            "$d/true",
            &format!("python3 -c '{connect}' $d/socket"),
        ] {
            let script = format!("d={}; echo started; {attempt}", d.display());
            fixture.host(&script).ok();
            for mode in MODES {
                let outcome = fixture.brokered_shell(mode, &script);
                assert!(
                    outcome.stdout == "started\n" && outcome.status != 0,
                    "{script}: {outcome:?}"
                );
            }
        }
        let script = format!("d={}; mkdir $d; echo own > $d/decoy; cat $d/decoy", d.display());
        assert_eq!(fixture.brokered_shell(&[], &script).ok(), "own\n");
        assert_eq!(fixture.read(decoy), SECRET);
    }
}

#[test]
fn a_read_only_grant_refuses_changes_as_a_mount_does() {
    let Some(fixture) = fixture(&[]) else { return };
    let d = fixture.outside.display().to_string();
    for change in ["ln own $d/new", "mkdir $d/new", "touch $d/new", "chmod 600 $d/old", "rm $d/old"]
    {
        fixture.write(fixture.outside.join("old"), "");
        let script = format!("d={d}; touch own; {change}");
        let listing = || fixture.host(&format!("ls -l {d}")).ok();
        let before = listing();
        fixture.brokered_shell(&["--read", &d], &script).fails(1, "Read-only file system");
        assert_eq!(listing(), before);
        fixture.host(&format!("{script} && rm -rf $d/*")).ok();
    }
}

#[test]
fn home_keeps_its_path() {
    let Some(fixture) = fixture(&[]) else { return };
    fixture.write("~/granted/file", "text\n");
    let script =
        "echo $HOME; cd; /bin/pwd; realpath ~; cat granted/file; cd -P project/..; /bin/pwd";
    let granted = fixture.path("~/granted").display().to_string();
    for mode in MODES {
        let outcome = fixture.brokered_shell(&[mode, &["--read", &granted]].concat(), script);
        assert_eq!(outcome.ok(), fixture.host(script).ok());
    }
}

#[test]
fn a_run_leaves_nothing_to_the_host_or_the_next_run() {
    let Some(fixture) = fixture(&[]) else { return };
    let name = format!("{}-left", fixture.root.file_name().unwrap().display());
    let script = format!("for d in /tmp /var/tmp /dev/shm ~; do mkdir $d/{name}; done");
    for mode in MODES {
        fixture.brokered_shell(mode, &script).ok();
        assert_eq!(left(&fixture, &name), "");
    }
}

/// The paths that end in `name`, wherever a run of `fixture` could keep its files.
fn left(fixture: &Fixture, name: &str) -> String {
    // Other tests' directories come and go meanwhile, so its status means nothing.
    fixture.host(&format!("find /tmp /var/tmp /dev/shm -maxdepth 7 -name {name}")).stdout
}
