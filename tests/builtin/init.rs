//! `sandbox policy init`

use crate::common::{Fixture, Run, SECRET};

#[test]
fn it_fits_the_project() {
    let fixture = Fixture::new();
    let names = [
        "Cargo.toml",
        "web/package.json",
        "node_modules/x/go.mod",
        ".env.example",
        ".github/workflows/ci.yml",
    ];
    names.iter().for_each(|name| drop(fixture.write(name, "open")));
    fixture.write("web/.env.production", SECRET);
    fixture.write("odd\n[network]\n\"$x.key", SECRET);
    fixture.sandbox(&["policy", "init"]).outcome().ok();
    let policy = fixture.read("sandbox.toml");
    let extends =
        "extends = [\n    \"rust\",  # for Cargo.toml\n    \"node\",  # for web/package.json\n]\n";
    assert!(policy.contains(extends) && policy.contains("\"/web/.env.production\""), "{policy}");
    assert_eq!(fixture.run(&[], "cat .env.example").ok(), "open");
    for script in ["cat web/.env.production", "cat odd*", "echo x > .github/workflows/ci.yml"] {
        fixture.run(&[], script).denied();
        fixture.host(script).ok();
    }
}
