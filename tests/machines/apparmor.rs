//! The AppArmor profile. Loading one changes the machine, so that runs only in a guest.

use std::process::Command;

use crate::common::{Fixture, Run};

const SHIPPED: &str = include_str!("../../dist/apparmor/sandbox");

#[test]
fn doctor_prints_the_shipped_profile_for_its_own_path() {
    let fixture = Fixture::new();
    let printed = fixture.sandbox(&["doctor", "--apparmor"]).outcome().ok();
    let own = format!("{:?}", fixture.binary);
    assert_ne!(printed, SHIPPED);
    assert_eq!(printed.replace(&own, "/usr/{,local/}bin/sandbox"), SHIPPED);
}

fn load(profile: &str) {
    Command::new("apparmor_parser").args(["--replace", "--skip-cache"]).outcome_with(profile).ok();
}

#[test]
#[ignore = "needs AppArmor 4 and Linux 6.7; scripts/kernels runs it"]
fn a_restricted_program_falls_back_and_the_profile_gives_it_full() {
    let fixture = Fixture::new();
    let level = || {
        fixture.auto("sandbox run --status-file status true").ok();
        fixture.json("status")["isolation"].clone()
    };
    // Ubuntu's switch is not in Debian's kernel. These are its two effects, put on this one
    // directory: no namespace at all, or one in which no capability counts.
    for userns in ["", "userns,"] {
        load(&format!(
            "abi <abi/4.0>,\nprofile restricted {}/bin/* flags=(attach_disconnected) {{\n\
             /{{,**}} rwlkmix, network, unix, signal, ptrace, {userns} }}",
            fixture.root.display()
        ));
        assert_eq!(level(), "basic", "{userns}");
    }
    load(SHIPPED);
    assert_eq!(level(), "basic");
    load(&fixture.sandbox(&["doctor", "--apparmor"]).outcome().ok());
    assert_eq!(level(), "full");
    fixture.auto("sandbox test").ok();
}
