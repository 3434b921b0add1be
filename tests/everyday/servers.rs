//! Development servers and databases, each with its client in the same run.

use crate::common::{lacks, skip};
use crate::pair::Pair;

/// `serve COMMAND...` starts a server that prints its address, and `get PATH` fetches from it.
const SERVE: &str = r#"
    serve() {
        local log; log=$(mktemp)
        "$@" > "$log" 2>&1 &
        started() { url=$(grep -m1 -oE 'http://[^ /]+:[0-9]+' "$log") || ! kill -0 $! 2> /dev/null; }
        await started
        test -n "$url" || { cat "$log" >&2; false; }
    }
    get() { curl -fsS --globoff "$url$1"; }
"#;

#[test]
fn python_serves_the_tree() {
    if lacks(&["curl", "python3"]) {
        return;
    }
    let script = format!("{SERVE} serve python3 -um http.server 0; get /README.md");
    assert_eq!(Pair::new("").run(&script).same(), "# Project\n");
}

#[test]
fn flask_serves_a_template_as_it_is_edited() {
    if lacks(&["curl", "flask"]) {
        return;
    }
    let pair = Pair::new(
        r#"put templates/index.html 'one {{ 1 + 1 }}'; touch -d '1 hour ago' templates/index.html
        put app.py 'import flask' 'app = flask.Flask(__name__)' 'app.config["TEMPLATES_AUTO_RELOAD"] = True' \
            '@app.get("/")' 'def index(): return flask.render_template("index.html")'"#,
    );
    let script =
        format!("{SERVE} serve flask run --port 0; get /; sed -i s/one/two/ templates/*; get /");
    assert_eq!(pair.run(&script).same(), "one 2two 2");
}

#[test]
fn a_node_server_answers_fetch_and_ends_cleanly_on_a_signal() {
    if lacks(&["node"]) {
        return;
    }
    let pair = Pair::new(
        r#"put server.js 'const server = require("http").createServer((_, reply) => reply.end("up"))' \
            'process.on("SIGTERM", () => { require("fs").writeFileSync("stopped", ""); process.exit() })' \
            'server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`))'"#,
    );
    let client = "node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log)' $url";
    let script = format!("{SERVE} serve node server.js; {client}; kill $!; wait $!; ls stopped");
    assert_eq!(pair.run(&script).same(), "up\nstopped\n");
}

#[test]
#[ignore = "needs .ci/everyday"]
fn vite_serves_a_module_as_it_is_edited() {
    if lacks(&["curl"]) {
        return;
    }
    let pair = Pair::new(
        r#"put index.html '<script type="module" src="/main.ts"></script>'
        put package.json {}; put main.ts 'export const word: string = "one"'
        put serve.mjs 'import { createServer } from "vite"' 'import http from "http"' \
            'const vite = await createServer({ server: { middlewareMode: true, ws: false } })' \
            'const server = http.createServer(vite.middlewares)' \
            'server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`))'"#,
    );
    let script = format!(
        "{SERVE} serve node serve.mjs; get /main.ts | grep word
        edited() {{ sed -i s/one/two/ main.ts; sleep 0.1; get /main.ts | grep 'word.*two'; }}; await edited"
    );
    assert!(pair.with_node_modules().run(&script).same().ends_with("word = \"two\";\n"));
}

#[test]
fn sqlite_shares_a_write_ahead_log_with_the_user() {
    if lacks(&["sqlite3"]) {
        return;
    }
    let pair = Pair::new("sqlite3 app.db 'pragma journal_mode = wal; create table notes (text)'");
    let script = r#"helper=$(mktemp); declare -f pause await > "$helper"; echo pause >> "$helper"
        sqlite3 app.db "insert into notes values ('inside')" ".shell bash $helper" 'select * from notes'"#;
    let user = r#"test -s app.db-wal; sqlite3 app.db "insert into notes select 'after ' || text from notes""#;
    assert_eq!(pair.meanwhile(script, user).same(), "inside\nafter inside\n");
}

#[test]
fn postgresql_keeps_a_cluster_in_the_workspace() {
    if !std::path::Path::new("/usr/lib/postgresql").exists() {
        return skip("PostgreSQL is not installed");
    }
    // It wants a name for its user, and the test user has none.
    let prepare = r#"
        PATH=$(printf '%s:' /usr/lib/postgresql/*/bin)$PATH
        export LD_PRELOAD=libnss_wrapper.so NSS_WRAPPER_PASSWD=$PWD/passwd NSS_WRAPPER_GROUP=/etc/group
        export PGDATA=$PWD/data PGHOST=$PWD PGDATABASE=postgres
        start() { postgres -F -k "$PWD" -h '' >&2 & await pg_isready -q; }
        stop() { kill -INT $!; wait $!; }"#;
    let pair = Pair::new(
        r#"put passwd "tester:x:$(id -u):$(id -g)::/:/bin/sh"; echo data/ >> .gitignore"#,
    );
    let script = format!(
        "{prepare}; initdb --no-sync --wal-segsize=1 >&2; start
        psql -qc 'create table notes as select 42 as answer'; stop"
    );
    pair.run(&script).same_output();
    let query = format!("{prepare}; start; psql -Atc 'table notes'; stop; rm -r data");
    assert_eq!(pair.user(&query), "42\n");
    pair.assert_equal("");
}
