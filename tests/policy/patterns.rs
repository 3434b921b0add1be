//! Our patterns mean what git's do.

use std::path::Path;

use sandbox::pattern::Patterns;

use crate::common::{Fixture, lacks};

#[test]
fn random_patterns_match_as_git_check_ignore_says() {
    if lacks(&["git"]) {
        return;
    }
    let fixture = Fixture::new();
    let mut paths = Vec::new();
    for directory in ["", "a/", "ab/", "a/a/", "a/ab/", "ab/a/", "a/a/a/"] {
        for name in ["b", "a.x", ".b"] {
            fixture.write(format!("{directory}{name}"), "");
            paths.push(format!("{directory}{name}"));
        }
    }
    fixture.host("git init -q").ok();
    let parts = ["a", "b", "ab", "*", "**", "a*", "*.x", "?", "[ab]", "[!a]*", ".*", "*b"];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..150 {
        let mut pattern = || {
            let body: Vec<_> =
                (0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]).collect();
            let [negation, start, end] =
                ["!", "/", "/"].map(|mark| if random.u8(..4) == 0 { mark } else { "" });
            format!("{negation}{start}{}{end}", body.join("/"))
        };
        let list = [pattern(), pattern(), pattern()];
        fixture.write(".git/info/exclude", list.join("\n"));
        let patterns = Patterns::new(&list).unwrap();
        let ours: Vec<_> = paths
            .iter()
            .filter(|path| patterns.covering(Path::new(path), false).is_some())
            .collect();
        let gits = fixture.host(&format!("git check-ignore {}", paths.join(" "))).stdout;
        assert_eq!(ours, gits.lines().collect::<Vec<_>>(), "{list:?}");
    }
}
