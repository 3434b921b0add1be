//! Two equal projects. What a test runs is unconfined in one, and under `sandbox run` in the other.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::common::terminal::Terminal;
use crate::common::{Fixture, Outcome, Run, SECRET, eventually};
use crate::state::{State, normalised};

/// What the stand-in for a secret holds.
pub const MASK: &str = "masked-by-sandbox";

const PROJECT: &str = "
    put ~/.gitconfig '[user]' 'name = Tester' 'email = tester@example.test' \
        '[init]' 'defaultBranch = main' '[advice]' 'detachedHead = false'
    git init -q
    put .gitignore .env .paused .remotes/ node_modules/ __pycache__/
    put README.md '# Project'
    save Start";

pub struct Pair {
    pub plain: Fixture,
    pub confined: Fixture,
    flags: Vec<&'static str>,
    directory: &'static str,
    volatile: Vec<&'static str>,
}

/// How one script went on each side. The unconfined side has succeeded.
#[must_use = "nothing has been compared yet"]
pub struct Ran<'a> {
    pair: &'a Pair,
    pub plain: Outcome,
    pub confined: Outcome,
}

/// Whether `key` of a [`State`] belongs to `name`: a file, a directory, or a file and the start of a setting.
fn is_part_of(key: &str, name: &str) -> bool {
    key.strip_prefix(name)
        .is_some_and(|rest| name.contains(' ') || rest.is_empty() || rest.starts_with(['/', ' ']))
}

fn with_prelude(script: &str) -> String {
    format!("{}\n{script}", include_str!("prelude.sh"))
}

/// Runs `script` as the user would, outside any sandbox.
pub fn host(fixture: &Fixture, script: &str) -> Outcome {
    fixture.command("bash").args(["-c", &with_prelude(script)]).outcome()
}

impl Pair {
    /// A repository with one commit, and then `setup`, in which `$SECRET` is the decoy.
    #[track_caller]
    pub fn new(setup: &str) -> Self {
        let pair = Self {
            plain: Fixture::new(),
            confined: Fixture::new(),
            flags: Vec::new(),
            directory: ".",
            volatile: vec!["__pycache__"],
        };
        for fixture in pair.sides() {
            host(fixture, &format!("SECRET={SECRET}\n{PROJECT}\n{setup}")).ok();
        }
        pair
    }

    pub fn sides(&self) -> [&Fixture; 2] {
        [&self.plain, &self.confined]
    }

    pub fn flags(mut self, flags: &[&'static str]) -> Self {
        self.flags = flags.into();
        self
    }

    /// Runs start in `directory`.
    pub fn within(mut self, directory: &'static str) -> Self {
        self.directory = directory;
        self
    }

    /// Files with one of `parts` in their paths differ between any two runs, confined or not.
    pub fn volatile(mut self, parts: &[&'static str]) -> Self {
        self.volatile.extend(parts);
        self
    }

    pub fn with_node_modules(self) -> Self {
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/everyday/node_modules");
        assert!(installed.exists(), "run .ci/everyday");
        let script = r#"set -- .bin *; cp -al "$@" "$0" 2> /dev/null || cp -a --remove-destination "$@" "$0""#;
        for fixture in self.sides() {
            let mut copy = Command::new("sh");
            copy.args(["-c", script]).arg(fixture.mkdir("node_modules"));
            copy.current_dir(&installed).outcome().ok();
        }
        self
    }

    /// For each side, the command line that runs `script`.
    fn words(&self, script: &str) -> [Vec<String>; 2] {
        let script = with_prelude(script);
        let (enter, shell) = (["env", "-C", self.directory], ["bash", "-c", &script]);
        let launcher = [&["sandbox", "run"], &self.flags[..], &["--"]].concat();
        [&[][..], &launcher].map(|launcher| {
            [&enter, launcher, &shell].concat().into_iter().map(String::from).collect()
        })
    }

    fn each(&self, script: &str, run: impl Fn(&Fixture, &[String]) -> Outcome) -> Ran<'_> {
        let [plain, confined] = self.words(script);
        let plain = run(&self.plain, &plain);
        assert_eq!(plain.status, 0, "the scenario fails unconfined: {plain:#?}");
        let confined = run(&self.confined, &confined);
        assert_ne!(confined.status, 125, "the sandbox did not start: {confined:#?}");
        Ran { pair: self, plain, confined }
    }

    pub fn run(&self, script: &str) -> Ran<'_> {
        self.each(script, |fixture, words| fixture.command(&words[0]).args(&words[1..]).outcome())
    }

    /// While `script` is at its `pause`, the user runs `user` outside, which must succeed.
    pub fn meanwhile(&self, script: &str, user: &str) -> Ran<'_> {
        self.each(script, |fixture, words| {
            let mut command = fixture.command(&words[0]);
            command.args(&words[1..]).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let paused = fixture.path(self.directory).join(".paused");
            eventually("the pause", || paused.exists() || child.try_wait().unwrap().is_some());
            let user = paused.exists().then(|| host(fixture, user));
            let _ = std::fs::remove_file(paused);
            let outcome = child.wait_with_output().unwrap().into();
            user.unwrap_or_else(|| panic!("it ended before the pause: {outcome:#?}")).ok();
            outcome
        })
    }

    /// `user` sits at the terminal. Redrawing varies, so the screen counts as stderr.
    pub fn on_terminal(&self, script: &str, user: impl Fn(&Fixture, &mut Terminal)) -> Ran<'_> {
        self.each(script, |fixture, words| {
            let words: Vec<_> = words.iter().map(String::as_str).collect();
            let mut terminal = Terminal::start(fixture, &words);
            user(fixture, &mut terminal);
            let status = terminal.wait();
            Outcome { status, stdout: String::new(), stderr: terminal.screen.clone() }
        })
    }

    /// Asserts that `script` works as it does outside, but that its changes to `names`, and no
    /// others, stay off the host until the user applies the review. Returns the output.
    #[track_caller]
    pub fn holds(&self, names: &[&str], script: &str) -> String {
        let output = self.holds_for_now(names, script);
        self.apply();
        output
    }

    /// [`Self::holds`], leaving the review to wait.
    #[track_caller]
    pub fn holds_for_now(&self, names: &[&str], script: &str) -> String {
        let before = self.state(&self.confined);
        let ran = self.run(script);
        let (output, stderr) = (ran.same_output(), &ran.confined.stderr);
        let (plain, confined) = (self.state(&self.plain), self.state(&self.confined));

        // The index is the command's to change, and git's status follows from it and the file.
        let is_report = |key: &str| key.ends_with(" staged") || key.ends_with(" status");
        for name in names {
            let of = |state: &State| state.only(|key| is_part_of(key, name) && !is_report(key));
            assert_ne!(of(&before).differences(&of(&plain)), "", "nothing changes {name}");
            let arrived = of(&before).differences(&of(&confined));
            assert!(arrived.is_empty(), "{name} reached the host:\n{arrived}\n{stderr}");
        }
        let is_held = |key: &str| {
            let is_above = |name: &str| name.starts_with(&format!("{key}/"));
            !key.ends_with(" staged") && names.iter().any(|it| is_part_of(key, it) || is_above(it))
        };
        let rest = plain.only(|key| !is_held(key)).differences(&confined.only(|key| !is_held(key)));
        assert!(rest.is_empty(), "more differs than is held:\n{rest}\n{stderr}");

        let diff = self.confined.sandbox(&["review", "diff"]).outcome().ok();
        let closing = stderr.lines().find(|line| line.contains("sandbox review"));
        for path in names.iter().map(|name| name.split(' ').next().unwrap()) {
            assert!(diff.contains(path), "the review lacks {path}:\n{diff}");
            assert!(
                closing.is_some_and(|line| line.contains(path)),
                "{path} is not named: {stderr}"
            );
        }
        output
    }

    /// Applies the review, after which the projects must be equal.
    #[track_caller]
    pub fn apply(&self) {
        self.confined.sandbox(&["review", "apply"]).outcome().ok();
        self.assert_equal("after the review was applied");
    }

    /// The user runs `script` outside on both sides, and must see the same. Returns that.
    #[track_caller]
    pub fn user(&self, script: &str) -> String {
        let plain = normalised(&self.plain, &host(&self.plain, script).ok());
        assert_eq!(normalised(&self.confined, &host(&self.confined, script).ok()), plain);
        plain
    }

    pub fn state(&self, fixture: &Fixture) -> State {
        State::of(fixture, &self.volatile)
    }

    pub fn has_review(&self) -> bool {
        self.confined.sandbox(&["review", "list", "--json"]).outcome().ok().trim() != "[]"
    }

    /// Asserts that the projects are equal, and that nothing waits for the user.
    #[track_caller]
    pub fn assert_equal(&self, context: &str) {
        let differences = self.state(&self.plain).differences(&self.state(&self.confined));
        assert!(differences.is_empty(), "the projects differ:\n{differences}\n{context}");
        assert!(!self.has_review(), "a review waits\n{context}");
    }
}

impl Ran<'_> {
    fn outputs(&self) -> [String; 2] {
        assert_eq!(self.confined.status, 0, "it fails only when confined: {:#?}", self.confined);
        [
            normalised(&self.pair.plain, &self.plain.stdout),
            normalised(&self.pair.confined, &self.confined.stdout),
        ]
    }

    /// Asserts the same status and output, and returns the output.
    #[track_caller]
    pub fn same_output(&self) -> String {
        let [plain, confined] = self.outputs();
        let stderr = &self.confined.stderr;
        assert!(plain == confined, "unconfined:\n{plain}\nconfined:\n{confined}\n{stderr}");
        plain
    }

    /// Asserts that the sandbox made no difference at all, and returns the output.
    #[track_caller]
    pub fn same(self) -> String {
        let output = self.same_output();
        self.pair.assert_equal(&self.confined.stderr);
        output
    }

    /// Like [`Self::same`], but a line that shows the decoy unconfined must show the stand-in
    /// after the same key. Returns the confined output.
    #[track_caller]
    pub fn masked(self) -> String {
        let [plain, confined] = self.outputs();
        assert!(plain.contains(SECRET), "no secret is read unconfined: {plain}");
        assert!(
            !format!("{confined}{}", self.confined.stderr).contains(SECRET),
            "{:#?}",
            self.confined
        );
        assert_eq!(plain.lines().count(), confined.lines().count(), "{plain}\n{confined}");
        for (real, shown) in plain.lines().zip(confined.lines()) {
            if real.contains(SECRET) {
                let key = real.split_inclusive('=').next().unwrap();
                assert!(shown.starts_with(key) && shown.contains(MASK), "{real} became {shown}");
            } else {
                assert_eq!(real, shown);
            }
        }
        self.pair.assert_equal(&self.confined.stderr);
        confined
    }
}
