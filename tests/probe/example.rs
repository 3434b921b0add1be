//! The two-user walk-through runs as it stands.

use std::process::Command;

use crate::common::{Fixture, Run, SYSTEM_PATH, is_root, part_not_applicable};

#[test]
fn the_walk_through_runs_with_one_user_and_with_two() {
    let fixture = Fixture::new();
    fixture.write("boundary.yaml", include_str!("../../examples/two-users/boundary.yaml"));
    let script = fixture.write("run.sh", include_str!("../../examples/two-users/run.sh"));
    let alone = fixture.command("sh").arg(&script).outcome().ok();
    assert!(alone.contains("ALLOWED: ssh/id_ed25519") && alone.ends_with("as described.\n"));
    if is_root() {
        let path = format!("{}:{SYSTEM_PATH}", fixture.root.join("bin").display());
        let two = Command::new("sh").arg(&script).env_clear().env("PATH", path).outcome().ok();
        assert!(two.contains("ALLOWED: cloud/credentials") && !two.contains("ALLOWED: ssh"));
    } else {
        part_not_applicable("the run with two users: only root can become both");
    }
}
