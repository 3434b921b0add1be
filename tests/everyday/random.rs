//! Random git commands over a held file and a masked one. `EVERYDAY_SEEDS=N` tries more sequences.

use fastrand::Rng;

use crate::pair::Pair;

const SETUP: &str = r#"
    put .env PORT=80 "API_KEY=$SECRET"; put .vscode/tasks.json '{ "command": "main" }'; save Tasks; origin
    for name in a b; do
        git switch -qc $name main; put .vscode/tasks.json "{ \"command\": \"$name\" }"; save "Tasks of $name"
        put $name text; save "Work on $name"
    done
    put .vscode/launch.json '{ "program": "b" }'; save Launch
    git push -q origin b:d; git switch -q main; put notes text; save Notes"#;

/// Runs one command and shows where it left the repository. A conflict is given up.
const STEP: &str = r#"
    step() {
        local status=0
        eval "$1" > /dev/null || status=$?
        if test -d .git/rebase-merge; then git rebase --abort; fi
        if test -e .git/CHERRY_PICK_HEAD || test -n "$(git ls-files --unmerged)"; then git reset -q --hard; fi
        echo "$1: $status at $(git rev-parse HEAD)"
        git status --short --branch; cat .vscode/tasks.json 2> /dev/null || true
    }
"#;

fn command(rng: &mut Rng, edits_tasks: bool) -> String {
    let [branch, other] = [(); 2].map(|()| rng.choice(["main", "a", "b", "c", "d"]).unwrap());
    let (file, number) = (rng.choice(["notes", "a", "src/new"]).unwrap(), rng.u16(..));
    match rng.u8(..if edits_tasks { 27 } else { 24 }) {
        0..=1 => format!("put {file} {number}"),
        2..=3 => format!("put {file} {number}; save {number}"),
        4 => format!("git commit -am {number}"),
        5 => "git add -A".into(),
        6..=8 => format!("git switch {branch}"),
        9 => format!("git switch -c {branch} {other}"),
        10 => format!("git merge {branch}"),
        11 => format!("git merge -X theirs {branch}"),
        12 => {
            format!("git rebase {} {branch}", rng.choice(["", "-X ours", "--autostash"]).unwrap())
        }
        13 => format!("git stash {}", rng.choice(["", "-u"]).unwrap()),
        14 => "git stash pop".into(),
        15 => format!(
            "git reset {} {branch} --",
            rng.choice(["--hard", "--soft", "--mixed"]).unwrap()
        ),
        16 => format!("git cherry-pick {branch}~{}", rng.u8(..2)),
        17 => format!("git branch -m {branch} {other}"),
        18 => format!("git branch {} {branch}", rng.choice(["-d", "-D"]).unwrap()),
        19 => "git push -u origin HEAD".into(),
        20 => "git pull --rebase".into(),
        21 => "git clean -fd".into(),
        22 => format!("git restore --source {branch} .vscode"),
        23 => "git commit --amend --no-edit".into(),
        _ => format!("put .vscode/tasks.json {number}"),
    }
}

#[test]
fn random_git_commands_give_the_same_commits() {
    let seeds = std::env::var("EVERYDAY_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut rng, edits_tasks) = (Rng::with_seed(seed), seed % 2 == 1);
        let pair = Pair::new(SETUP);
        for _ in 0..2 {
            let steps: String =
                (0..15).map(|_| format!("step '{}'\n", command(&mut rng, edits_tasks))).collect();
            eprintln!("seed {seed}:\n{steps}");
            let ran = pair.run(&format!("{STEP}{steps}"));
            ran.same_output();
            // Without edits, the file only ever holds what was committed before the run.
            if edits_tasks && pair.has_review() {
                pair.user("git for-each-ref; git ls-files --stage");
                pair.apply();
            }
            ran.same();
        }
    }
}
