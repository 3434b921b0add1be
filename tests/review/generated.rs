//! For any file operations, apply gives the tree of a direct run and discard gives the original.

use fastrand::Rng;

use crate::common::Fixture;
use crate::{assert_nothing_is_stored, review, snapshot};

/// Few names, so that operations collide. Those that fail do so alike in both trees.
fn script(rng: &mut Rng, length: usize) -> String {
    let mut script = String::from("exec 2>/dev/null\n");
    for n in 0..length {
        let [a, b] = [(); 2].map(|()| {
            (0..rng.usize(1..4))
                .map(|_| *rng.choice(&["a", "b", "c"]).unwrap())
                .collect::<Vec<_>>()
                .join("/")
        });
        script += &match rng.u8(..13) {
            0 | 1 => format!("mkdir -p {a}"),
            2 | 3 => format!("echo {n} >{a}"),
            4 => format!("echo {n} >>{a}"),
            5 => format!("rm -rf {a}"),
            6 => format!("rm -rf {a}; mkdir {a}; echo {n} >{a}/b"),
            7 => format!("rm -rf {a}; echo {n} >{a}"),
            // An overlay makes `mv` copy a directory, which differs where that goes into itself.
            8 if a[..1] != b[..1] => format!("test -e {b} || test -L {b} || mv -T {a} {b}"),
            9 => format!("ln -sT /nowhere/{n} {a}"),
            10 => format!("chmod {} {a}", rng.choice(["700", "755", "751"]).unwrap()),
            11 => format!("sed -i s/1/x/ {a}"),
            _ => format!("touch -c {a}"),
        };
        script.push('\n');
    }
    script + "true"
}

#[test]
fn apply_equals_a_direct_run_and_discard_the_original() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let (start, first, second) = (script(rng, 25), script(rng, 15), script(rng, 10));
        let (fixture, direct) = (Fixture::new(), Fixture::new());
        fixture.host(&start).ok();
        let original = snapshot(&fixture);
        for script in [&start, &first, &second] {
            direct.host(script).ok();
        }
        // Never an empty review, so that there is always one to continue.
        let first = format!("touch marker\n{first}");
        direct.host("touch marker").ok();

        fixture.run(&["--review"], &first).ok();
        review(&fixture, &["discard"]).ok();
        assert_eq!(snapshot(&fixture), original, "seed {seed}");

        fixture.run(&["--review"], &first).ok();
        if seed % 2 == 0 {
            review(&fixture, &["apply", "--", rng.choice(["a", "b", "a/b", "c/a"]).unwrap()]);
        }
        fixture.run(&["--continue"], &second).ok();
        review(&fixture, &["diff"]).ok();
        review(&fixture, &["apply"]).ok();
        assert_eq!(snapshot(&fixture), snapshot(&direct), "seed {seed}\n{first}\n{second}");
        assert_nothing_is_stored(&fixture);
    }
}
