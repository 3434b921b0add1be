//! The `gpu` policy, on a /dev of the test's own in which /dev/full stands in for each card.
//!
//! Landlock goes by inode, so the `full` that every sandbox has is another device there.

use crate::common::{Fixture, Outcome, is_basic, lacks};

const CARDS: &str = "/dev/nvidiactl /dev/nvidia0 /dev/nvidia-uvm /dev/dri/renderD128 /dev/kfd";

fn with_cards(fixture: &Fixture, script: &str) -> Outcome {
    let setup = format!(
        r#"dev={}; mount -t tmpfs -o mode=755 none $dev; mkdir $dev/dri $dev/pts $dev/shm
        for name in null zero full random urandom tty; do : > $dev/$name; mount --bind /dev/$name $dev/$name; done
        for card in {CARDS}; do : > $dev${{card#/dev}}; mount --bind /dev/full $dev${{card#/dev}}; done
        mount --bind /dev/zero $dev/full
        mount -t devpts -o ptmxmode=666 none $dev/pts; ln -s pts/ptmx $dev/ptmx; mount --rbind $dev /dev
        exec setpriv --ambient-caps=-all --inh-caps=-all sh -ec "$1""#,
        fixture.outside.display()
    );
    let mut command = fixture.command("unshare");
    command.args([
        "--map-current-user",
        "--keep-caps",
        "--mount",
        "sh",
        "-ec",
        &setup,
        "sh",
        script,
    ]);
    command.output().unwrap().into()
}

#[test]
fn it_opens_the_cards_and_nothing_else_does() {
    if lacks(&["unshare", "setpriv"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("use", format!("for card in {CARDS}; do head -c1 <> $card | wc -c; done"));
    let expected = "1\n".repeat(5);
    assert_eq!(with_cards(&fixture, "sh use").ok(), expected);
    assert_eq!(with_cards(&fixture, "sandbox run -p gpu -- sh use").ok(), expected);
    let closed = with_cards(&fixture, "sandbox run --explain -- sh use").fails(0, "fix: -p gpu\n");
    assert_eq!(closed.stdout, "0\n".repeat(5));
    fixture.symlink("/bin/sh", "gpu");
    assert_eq!(with_cards(&fixture, "sandbox run -- ./gpu use").ok(), closed.stdout);

    let look = "CUDA_VISIBLE_DEVICES=1 sandbox run -p gpu -- sh -ec 'echo $CUDA_VISIBLE_DEVICES; ls /dev/dri; cat /sys/dev/char/1:5/dev'";
    assert_eq!(with_cards(&fixture, look).ok(), "1\nrenderD128\n1:5\n");
    // As CUDA does when it starts. Without a /proc of its own, the command must not write there.
    let name = "sandbox run -p gpu -- sh -c 'printf cuda > /proc/self/task/$$/comm'";
    assert_eq!(with_cards(&fixture, name).status == 0, !is_basic());
}
