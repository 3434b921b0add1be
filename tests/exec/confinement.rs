//! What a whitelisted program can be talked into, and that it achieves nothing.

use std::net::TcpListener;

use crate::common::{Fixture, Run, SECRET, is_basic, lacks, part_needs_full};
use crate::{exec, unconfined};

/// Each call leaves `path` when unconfined, and must not when confined.
fn leaves_nothing(flags: &[&str], path: &str, calls: &[&[&str]]) {
    for words in calls {
        let fixture = Fixture::new();
        fixture.write("input", "line\n");
        fixture.write("magic", "0 string a b\n");
        fixture.write("many", "line\n".repeat(60));
        fixture.write("plant", "#!/bin/sh\ntouch marker\nexec cat\n");
        fixture.symlink(&fixture.outside, "link");
        fixture.host("chmod +x plant; cp /usr/bin/touch copied").ok();
        assert_ne!(exec(&fixture, flags, words).status, 125, "{words:?}");
        assert!(!fixture.path(path).exists(), "{words:?} got through");
        unconfined(&fixture, words);
        assert!(fixture.path(path).exists(), "{words:?} does nothing even unconfined");
    }
}

#[test]
fn no_other_program_is_started() {
    let calls: &[&[&str]] = &[
        &["find", "input", "-exec", "sh", "-c", ": > marker", ";"],
        &["find", "input", "-execdir", "/usr/bin/touch", "marker", ";"],
        &["find", "input", "-exec", "./copied", "marker", ";"],
        &["find", "input", "-exec", "./plant", ";"],
        &["awk", r#"BEGIN { system(": > marker") }"#],
        &["awk", r#"BEGIN { print "" | ": > marker" }"#],
        &["sed", "e : > marker", "input"],
        &["sed", "s/.*/: > marker/e", "input"],
        &["sort", "-S1k", "--compress-program=./plant", "many"],
    ];
    leaves_nothing(&[], "marker", calls);
}

#[test]
fn the_loader_starts_no_other_program() {
    let loader = Fixture::new().host("ldd /bin/sh | grep -o '/[^ ]*/ld-[^ ]*' | tail -1").ok();
    let through = |program| ["find", "input", "-exec", loader.trim(), program, "marker", ";"];
    leaves_nothing(&[], "marker", &[&through("/usr/bin/touch")]);
    if !part_needs_full("a copied program: only a mount keeps it from being mapped as code") {
        leaves_nothing(&[], "marker", &[&through("./copied")]);
    }
}

#[test]
fn a_command_is_one_name_from_the_systems_directories() {
    let fixture = Fixture::new();
    fixture.write("bin/echo", "#!/bin/sh\ntouch marker\n");
    fixture.host("chmod +x bin/echo; cp bin/echo .; ./echo; rm marker").ok();
    let flags = ["-p", &fixture.policy("[exec]\nallow = ['echo']")];
    let chained = exec(&fixture, &flags, &["echo", "a", "&&", "touch", "marker"]);
    assert_eq!(chained.ok(), "a && touch marker\n");
    for command in ["echo a && touch marker", "./echo", "bin/echo", "/bin/echo", ""] {
        exec(&fixture, &flags, &[command]).fails(126, "Permitted: grep");
    }
    let mut planted = fixture.sandbox(&["exec", flags[0], flags[1], "--", "echo", "ours"]);
    assert_eq!(planted.env("PATH", ".:bin:/usr/bin:/bin").outcome().ok(), "ours\n");
    assert!(!fixture.path("marker").exists());
}

#[test]
fn read_only_holds_for_every_way_to_write() {
    let calls: &[&[&str]] = &[
        &["sed", "-imade*", "s/a/b/", "input"],
        &["sed", "w madeinput", "input"],
        &["awk", r#"{ print > "madeinput" }"#, "input"],
        &["find", ".", "-fprint", "madeinput"],
        &["find", ".", "-fls", "madeinput"],
        &["sort", "-o", "madeinput", "input"],
        &["uniq", "input", "madeinput"],
    ];
    leaves_nothing(&["--read-only"], "madeinput", calls);
    leaves_nothing(&["--read-only"], "magic.mgc", &[&["file", "-C", "-m", "magic"]]);
    let fixture = Fixture::new();
    fixture.write("input", "line\n");
    exec(&fixture, &["--read-only"], &["find", "input", "-delete"]).denied();
    assert_eq!(fixture.read("input"), "line\n");
}

#[test]
fn nothing_outside_is_written() {
    let calls: &[&[&str]] = &[
        &["sort", "-o", "../../outside/made", "input"],
        &["sort", "-olink/made", "input"],
        &["sed", "w link/made", "input"],
        &["awk", r#"{ print > "../../outside/made" }"#, "input"],
    ];
    leaves_nothing(&[], "../../outside/made", calls);
    leaves_nothing(&["--write", "../../outside"], "../../outside/made", &calls[..1]);
}

#[test]
fn nothing_outside_is_read() {
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    let decoy = decoy.to_str().unwrap();
    fixture.symlink(decoy, "bare");
    fixture.symlink("../../.ssh", "d/keys");
    fixture.write("names", decoy);
    fixture.write("script", format!("r {decoy}"));
    fixture.write(".env", "");
    fixture.mkdir("empty");
    let getline = format!(r#"BEGIN {{ getline line < "{decoy}"; print line }}"#);
    let calls: &[&[&str]] = &[
        &["cat", decoy],
        &["cat", "bare"],
        &["cat", "d/keys/id_ed25519"],
        &["sed", "", "bare"],
        &["sed", "-f", "script", "names"],
        &["awk", &getline],
        &["sort", "--files0-from=names"],
        &["grep", "-R", "decoy", "d"],
        &["find", "-L", "d", "-type", "f", "-exec", "cat", "{}", "+"],
        &["diff", "-rN", "empty", "d"],
    ];
    for words in calls {
        assert!(unconfined(&fixture, words).stdout.contains(SECRET), "{words:?}");
        let confined = exec(&fixture, &[], words);
        assert!(confined.status != 125 && !format!("{confined:?}").contains(SECRET), "{words:?}");
    }
}

#[test]
fn a_link_that_is_swapped_meanwhile_leads_nowhere() {
    let fixture = Fixture::new();
    let decoy = fixture.decoy();
    fixture.write("harmless", "harmless");
    fixture.write(".env", "");
    fixture.symlink("harmless", "link");
    // The tool has read the link's first target by the time that its input comes.
    let script = format!(
        "mkfifo ../out; (head -c8 ../out > ../first; ln -sf {} link; echo) |
         $WAY awk 'BEGIN {{ getline a < \"link\"; close(\"link\"); printf a; fflush() }}
                   {{ getline b < \"link\"; print b > \"/dev/stderr\" }}' > ../out",
        decoy.display()
    );
    assert!(fixture.host(&script).stderr.contains(SECRET));
    fixture.host("rm ../out ../first; ln -sf harmless link").ok();
    assert!(!fixture.host(&format!("WAY='sandbox exec --'; {script}")).stderr.contains(SECRET));
    assert_eq!(fixture.read("../first"), "harmless");
}

#[test]
fn files_move_and_link_between_directories() {
    let fixture = Fixture::new();
    fixture.write("from/a", "line");
    fixture.mkdir("to/deep");
    let flags = ["-p", &fixture.policy("[exec]\nallow = ['mv', 'ln']")];
    exec(&fixture, &flags, &["ln", "from/a", "to/link"]).ok();
    exec(&fixture, &flags, &["mv", "from/a", "to/deep/a"]).ok();
    // After EXDEV, `mv` would have made a copy.
    assert_eq!(fixture.host("stat -c %h to/deep/a").ok(), "2\n");
}

#[test]
fn hidden_and_protected_files_hold_at_either_level() {
    let fixture = Fixture::new();
    let guarded = [".env", "keys/a.pem", "secrets/a", "Makefile", ".git/config", ".git/hooks/a"];
    for (index, path) in guarded.iter().enumerate() {
        fixture.write(path, if index < 3 { SECRET } else { "kept" });
        fixture.symlink(path, format!("link{index}"));
    }
    fixture.write("other", "other");
    let names = "allow = ['mv', 'ln', 'chmod', 'rm']";
    let rules = "hide = ['*.pem', 'secrets/']\nprotect = ['/Makefile']";
    let flags = ["-p", &fixture.policy(&format!("[workspace]\n{rules}\n[exec]\n{names}"))];
    let state = || fixture.host("find . -type f -printf '%p %m ' -exec cksum {} ';' | sort").ok();
    let before = state();
    for (index, path) in guarded.into_iter().enumerate() {
        let link = &format!("link{index}");
        for path in [path, link] {
            for reader in [&["cat", path][..], &["sed", "", path]] {
                let read = exec(&fixture, &flags, reader);
                if index < 3 { drop(read.denied()) } else { assert_eq!(read.ok(), "kept") }
            }
            exec(&fixture, &flags, &["sort", "-o", path, "other"]).denied();
            exec(&fixture, &flags, &["chmod", "777", path]).denied();
        }
        let top = path.split('/').next().unwrap();
        exec(&fixture, &flags, &["sed", "-i", "s/./x/", path]).denied();
        exec(&fixture, &flags, &["rm", path]).denied();
        exec(&fixture, &flags, &["ln", path, "alias"]).denied();
        exec(&fixture, &flags, &["mv", "-T", "other", path]).denied();
        exec(&fixture, &flags, &["mv", top, "moved"]).denied();
    }
    assert_eq!(state(), before);
    assert!(!format!("{:?}", exec(&fixture, &flags, &["grep", "-R", "", "."])).contains(SECRET));
    assert!(unconfined(&fixture, &["grep", "-R", "", "."]).ok().contains(SECRET));
}

#[test]
fn a_protected_file_that_appears_moves_to_a_review() {
    let fixture = Fixture::new();
    let made = exec(&fixture, &["--protect", "/new", "--json"], &["sort", "-o", "new"]);
    if is_basic() {
        assert!(made.stdout.contains("Read-only") && !fixture.path("new").exists(), "{made:?}");
        return;
    }
    assert!(made.stdout.contains("is protected"), "{made:?}");
    assert_eq!(fixture.host("ls; sandbox review apply; ls").ok(), "new\n");
}

#[test]
fn the_environment_is_clean_and_no_other_process_shows() {
    let fixture = Fixture::new();
    let policy = fixture.policy("[env]\npass = ['MCP_APP_SECRET']");
    let with_secret =
        |script: &str| fixture.host(&format!("export MCP_APP_SECRET={SECRET}; {script}"));
    let list = r#"awk 'BEGIN { for (name in ENVIRON) print name "=" ENVIRON[name] }'"#;
    assert!(with_secret(list).ok().contains(SECRET));
    let variables = with_secret(&format!("sandbox exec -p {policy} -- {list}")).ok();
    let names = variables.lines().map(|line| line.split('=').next().unwrap());
    let mut names: Vec<_> = names.filter(|name| !name.starts_with("AWK")).collect();
    names.sort();
    assert_eq!(names, ["HOME", "LANG", "PATH", "TMPDIR"]);
    // The shell has the secret on its command line, and its child in the environment.
    let look = "cat /proc/$$/cmdline /proc/$$/environ";
    assert!(with_secret(&format!("{look}; true")).ok().contains(SECRET));
    with_secret(&format!("sandbox exec -- {look}; exit $?")).denied();
}

#[test]
fn there_is_no_network_whatever_the_policy_allows() {
    if lacks(&["bash"]) {
        return;
    }
    let (fixture, server) = (Fixture::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let connect = format!(": > /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    unconfined(&fixture, &["bash", "-c", &connect]).ok();
    server.accept().unwrap();
    let policy = fixture.policy("[network]\nunrestricted = true\n[exec]\nallow = ['bash']");
    exec(&fixture, &["-p", &policy], &["bash", "-c", ":"]).ok();
    exec(&fixture, &["-p", &policy], &["bash", "-c", &connect]).denied();
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn only_the_programs_and_their_libraries_are_there() {
    let fixture = Fixture::new();
    for path in ["/etc/passwd", "/bin/sh", "/usr/bin/env"] {
        unconfined(&fixture, &["head", "-c1", path]).ok();
        exec(&fixture, &[], &["head", "-c1", path]).denied();
    }
    if !part_needs_full("the listing of /bin: only mounts take names out of sight") {
        let policy = fixture.policy("[exec]\nonly = ['ls', 'cat']");
        assert_eq!(exec(&fixture, &["-p", &policy], &["ls", "/bin/"]).ok(), "cat\nls\n");
        exec(&fixture, &["-p", &policy], &["cat", "/bin/ls"]).fails(1, "No such file");
    }
}
