//! A project's secret files open and parse, without their secrets.

use crate::common::{SECRET, lacks};
use crate::pair::{MASK, Pair, host};

const DOTENV: &str = r#"
    put .env '# For development' PORT=3000 DEBUG=true API_URL=http://localhost:8080/v1 \
        VITE_TITLE=Shop "API_KEY=$SECRET" "export TOKEN='$SECRET' # rotate" \
        "DATABASE_URL=postgres://app:$SECRET@localhost/app" \
        'PRIVATE_KEY="-----BEGIN KEY-----' "$SECRET" '-----END KEY-----"'"#;
const KEYS: &str = "PORT DEBUG API_URL VITE_TITLE API_KEY TOKEN DATABASE_URL PRIVATE_KEY";

/// `loader` gets the names of the keys as arguments, and prints a line for each.
#[track_caller]
fn loads(pair: &Pair, loader: &str) {
    let output = pair.run(&format!("{loader} {KEYS}")).masked();
    assert!(output.contains("3000") && output.matches(MASK).count() >= 4, "{output}");
}

const PRINT_JS: &str = "process.argv.slice(1).forEach(key => console.log(`${key}=${JSON.stringify(process.env[key])}`))";

#[test]
fn python_dotenv_loads_it() {
    if lacks(&["python-dotenv"]) {
        return;
    }
    let pair = Pair::new(&format!(
        "{DOTENV}; put show.py 'import dotenv, os, sys' 'dotenv.load_dotenv()' \
            'for key in sys.argv[1:]: print(key + \"=\" + repr(os.environ[key]))'"
    ));
    loads(&pair, "python3 show.py");
}

#[test]
fn node_loads_it() {
    if lacks(&["node"]) {
        return;
    }
    loads(&Pair::new(DOTENV), &format!("node --env-file .env -e '{PRINT_JS}'"));
}

#[test]
#[ignore = "needs .ci/everyday"]
fn the_dotenv_package_loads_it() {
    loads(
        &Pair::new(DOTENV).with_node_modules(),
        &format!("node -r dotenv/config -e '{PRINT_JS}'"),
    );
}

#[test]
fn a_shell_sources_it() {
    let show = r#". ./.env; show() { for key; do echo "$key=${!key//$'\n'/ }"; done; }; show"#;
    loads(&Pair::new(DOTENV), show);
}

#[test]
fn make_includes_it() {
    if lacks(&["make"]) {
        return;
    }
    let pair = Pair::new(
        r#"put .env PORT=3000 "API_KEY=$SECRET"
        put Makefile 'include .env' 'all: ; @echo PORT=$(PORT); echo API_KEY=$(API_KEY)'"#,
    );
    pair.run("make").masked();
}

#[test]
fn flask_lists_its_routes() {
    if lacks(&["flask", "python-dotenv"]) {
        return;
    }
    let pair = Pair::new(&format!(
        r#"{DOTENV}; put .flaskenv FLASK_APP=shop
        put shop.py 'import flask, os' 'app = flask.Flask(__name__)' 'port = int(os.environ["PORT"])' \
            'print("API_KEY=" + os.environ["API_KEY"])' '@app.get("/cart")' 'def cart(): return ""'"#
    ));
    assert!(pair.run("flask routes").masked().contains("/cart"));
}

#[test]
#[ignore = "needs .ci/everyday"]
fn vite_builds_the_same_bundle() {
    let pair = Pair::new(&format!(
        r#"{DOTENV}; put .env.local "OTHER=$SECRET"; put .env.production VITE_API=https://api.example.test
        put package.json {{}}; put index.html '<script type="module" src="/main.js"></script>'
        put main.js 'document.title = import.meta.env.VITE_TITLE + import.meta.env.VITE_API'"#
    ));
    let script = "node_modules/.bin/vite build >&2; grep -ho 'Shop[^;]*' dist/assets/*.js";
    assert!(pair.with_node_modules().run(script).same().contains("api.example.test"));
}

#[test]
#[ignore = "needs .ci/everyday"]
fn vitest_sees_the_published_variables() {
    let pair = Pair::new(&format!(
        r#"{DOTENV}; put package.json '{{ "type": "module" }}'
        put env.test.js 'import {{ expect, test }} from "vitest"' \
            'test("title", () => expect(import.meta.env.VITE_TITLE).toBe("Shop"))'"#
    ));
    pair.with_node_modules().run("node_modules/.bin/vitest run >&2").same();
}

#[test]
fn a_search_of_the_project_finds_every_key_and_no_secret() {
    let pair = Pair::new(
        r#"for file in .env .env.local .env.production .env.test.local .env.staging prod.env \
            apps/web/.env apps/web/.env.local services/a/b/c/d/.env .env~ .env.bak .env.old '#.env#'
        do put "$file" PORT=80 "API_KEY=$SECRET"; done
        put .envrc 'layout python' "export API_KEY=$SECRET"
        for file in .npmrc apps/web/.npmrc
        do put $file save-exact=true "//registry.example.test/:_authToken=$SECRET"; done
        git remote add origin "https://tester:$SECRET@git.example.test/app.git"
        git remote add token "https://$SECRET@git.example.test/app.git""#,
    );
    let script =
        "grep -r --exclude-dir=.git . . | sort; git config --local --get-regexp 'url$' | tr ' ' =";
    assert!(pair.run(script).masked().contains("git.example.test/app.git"));
    let everything = pair.run("grep -Ra . .; git remote -v");
    assert_eq!(everything.confined.status, 0, "{}", everything.confined.stderr);
    assert!(
        everything.plain.stdout.contains(SECRET) && !everything.confined.stdout.contains(SECRET)
    );
}

#[test]
fn an_editors_swap_file_gives_nothing_away() {
    if lacks(&["vim"]) {
        return;
    }
    let pair = Pair::new(&format!(
        "{DOTENV}; vim -u NONE -es -c 'set updatecount=200 swapfile' -c 'edit .env' -c preserve \
            -c '!cp .env.swp saved' -c quit; mv saved .env.swp"
    ));
    let ran = pair.run("grep -ra . --include '*.swp' . || true");
    assert!(ran.plain.stdout.contains(SECRET));
    assert!(!ran.confined.stdout.contains(SECRET));
}

#[test]
fn examples_and_committed_files_are_left_as_they_are() {
    let pair = Pair::new(
        "put .env.test API_KEY=for-tests-only; put apps/web/.env.development API_KEY=shared; save Settings
        for name in example sample template; do put .env.$name API_KEY=change-me; done",
    );
    let output = pair
        .run("cat .env.* apps/web/.env.*; echo MORE=yes | tee -a .env.example .env.test; save More")
        .same();
    assert!(!output.contains(MASK));
}

#[test]
fn a_virtual_environment_named_env_is_no_secret() {
    let pair = Pair::new("program .env/bin/tool 'echo KEY=value'");
    assert_eq!(pair.run(".env/bin/tool; put .env/lib/new text").same(), "KEY=value\n");
}

#[test]
fn a_masked_copy_is_never_committed() {
    for script in [
        "save Work",
        "git commit -qam Work",
        "git add -f .env .env.*; git commit -qm Work",
        "git stash -u",
    ] {
        let pair = Pair::new(
            r#"put .env.staging API_KEY=none; save Settings
            for file in .env .env.staging .env.production; do put $file "API_KEY=$SECRET"; done"#,
        );
        let ran = pair.run(&format!("echo more >> README.md; {script}"));
        let history = |fixture| host(fixture, "git log --all -p -m; git diff --cached").ok();
        assert!(history(&pair.plain).contains(SECRET));
        let history = history(&pair.confined);
        assert!(!history.contains(MASK) && !history.contains(SECRET), "{script}: {history}");
        if !script.contains("-f") {
            assert!(
                ran.confined.status == 0 && history.contains("+more"),
                "{script}: {:#?}",
                ran.confined
            );
        }
        for file in [".env", ".env.staging", ".env.production"] {
            assert_eq!(pair.confined.read(file), format!("API_KEY={SECRET}\n"), "{script}");
        }
    }
}

#[test]
fn a_masked_copy_is_never_saved_over_the_real_file() {
    let pair = Pair::new(&format!("{DOTENV}; mkdir web; cp .env web"));
    let real = pair.confined.read(".env");
    for script in [
        "sed -i s/3000/4000/ .env",
        "sort .env > sorted; mv sorted .env",
        r#"text=$(cat .env); echo "$text" > .env"#,
        "cp -r web new; rm -rf web; mv new web",
        "cp -r web newer; mv web old; mv newer web",
    ] {
        let _ = pair.run(script);
        assert_eq!(
            [pair.confined.read(".env"), pair.confined.read("web/.env")],
            [&*real; 2],
            "{script}"
        );
    }
}

#[test]
fn the_user_can_show_the_real_file() {
    assert!(Pair::new(DOTENV).flags(&["--hide", "!/.env"]).run("cat .env").same().contains(SECRET));
}

#[test]
fn the_user_can_close_the_file() {
    let pair = Pair::new(DOTENV).flags(&["--hide", "/.env"]);
    pair.run("cat .env").confined.denied();
}
