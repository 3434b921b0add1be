//! Real builds and installs, each under its policy alone, from a registry on loopback.
//!
//! The ignored ones need programs that .ci/toolchains installs.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::common::{Fixture, Run, lacks, part_needs_full};
use crate::shell;

/// Serves the fixture's `outside` directory.
struct Registry<'a> {
    fixture: &'a Fixture,
    server: Child,
    host: String,
}

impl<'a> Registry<'a> {
    fn start(fixture: &'a Fixture) -> Self {
        let mut command = fixture.command("python3");
        command
            .args(["-um", "http.server", "--bind", "127.0.0.1", "0"])
            .current_dir(&fixture.outside);
        let mut server = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(server.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { fixture, server, host: format!("localhost:{}", line.split(' ').nth(5).unwrap()) }
    }

    fn write(&self, name: &str, text: impl ToString) {
        self.fixture.write(self.fixture.outside.join(name), text.to_string());
    }

    fn pack(&self, script: &str) -> String {
        self.fixture
            .command("sh")
            .args(["-ec", script])
            .current_dir(&self.fixture.outside)
            .outcome()
            .ok()
    }

    /// `online` must print `installed` once the registry is allowed. `offline` must then do so from
    /// the sandbox's cache, and later from the host's, at `cache`, which the sandbox never fills.
    #[track_caller]
    fn check(&self, policy: &str, online: &str, offline: &str, cache: &str) {
        let run = |launcher: &str, script: &str| {
            let mut command =
                shell(self.fixture, &["~/tools/bin"], &format!("{launcher} sh -ec \"$0\""));
            command.arg(script).outcome()
        };
        let closed = format!("sandbox run -p {policy} --");
        run(&closed, online).denied();
        let open = format!("sandbox run -p {policy} --allow-host {} --", self.host);
        assert_eq!(run(&open, online).ok(), "installed\n");
        assert_eq!(run(&closed, offline).ok(), "installed\n");
        assert!(!self.fixture.path(cache).exists());

        assert_eq!(
            run("chmod -R u+w ~/.local/state; rm -r ~/.local/state;", online).ok(),
            "installed\n"
        );
        assert!(self.fixture.path(cache).exists());
        if !part_needs_full("an install from the host's cache: sharing it needs an overlay") {
            assert_eq!(run(&closed, offline).ok(), "installed\n");
        }
    }

    fn with_package(self) -> Self {
        self.write("package/package.json", json!({ "name": "demo", "version": "1.0.0" }));
        self.write("package/index.js", "console.log('installed')");
        let sum = self.pack("tar czf demo-1.0.0.tgz package; sha1sum demo-1.0.0.tgz");
        let dist = json!({ "tarball": format!("http://{}/demo-1.0.0.tgz", self.host), "shasum": sum[..40] });
        let versions = json!({ "1.0.0": { "name": "demo", "version": "1.0.0", "dist": dist } });
        self.write(
            "demo",
            json!({ "name": "demo", "dist-tags": { "latest": "1.0.0" }, "versions": versions }),
        );
        let settings = "audit=false\nupdate-notifier=false\nfetch-retries=0\n_authToken=dummy\n";
        let settings = settings.replace("_auth", &format!("//{}/:_auth", self.host));
        self.fixture.write("~/.npmrc", format!("registry=http://{}\n{settings}", self.host));
        self.fixture
            .write("package.json", json!({ "dependencies": { "demo": "1.0.0" } }).to_string());
        self
    }

    fn with_wheel(self) -> Self {
        self.write("build/demo.py", "print('installed')");
        self.write(
            "build/demo-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n",
        );
        self.write(
            "build/demo-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        self.write("build/demo-1.0.dist-info/RECORD", "");
        self.pack("mkdir -p simple/demo; cd build; python3 -m zipfile -c ../simple/demo/demo-1.0-py3-none-any.whl *");
        self
    }
}

impl Drop for Registry<'_> {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

/// Puts `parts` of the installation in `prefix` under `~/tools`, as a user without root has them.
fn install(fixture: &Fixture, prefix: &Path, parts: &[&str]) {
    let script = r#"cp -al "$@" "$0" 2> /dev/null || cp -a --remove-destination "$@" "$0""#;
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .arg(fixture.mkdir("~/tools"))
        .args(parts)
        .current_dir(prefix)
        .outcome()
        .ok();
}

fn extra(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("TOOLCHAINS").expect("run .ci/toolchains")).join(name)
}

#[test]
fn cargo_builds_with_a_dependency() {
    if lacks(&["cc", "python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).outcome().ok();
    install(&fixture, sysroot.trim().as_ref(), &["bin", "lib"]);
    let registry = Registry::start(&fixture);
    let package =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    registry.write("demo-1.0.0/Cargo.toml", package("demo"));
    registry.write("demo-1.0.0/src/lib.rs", "pub const WORD: &str = \"installed\";");
    let sum = registry.pack("tar czf demo.crate demo-1.0.0; sha256sum demo.crate");
    registry
        .write("config.json", json!({ "dl": format!("http://{}/{{crate}}.crate", registry.host) }));
    registry.write(
        "de/mo/demo",
        json!({ "name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64] }),
    );
    let settings =
        format!("net.retry = 0\nregistries.local.index = 'sparse+http://{}/'", registry.host);
    fixture.write("~/.cargo/config.toml", settings);
    fixture.write(
        "Cargo.toml",
        package("app") + "[dependencies]\ndemo = { version = '1', registry = 'local' }",
    );
    fixture.write("src/main.rs", "fn main() { println!(\"{}\", demo::WORD) }");
    registry.check("rust", "cargo run", "cargo run --offline", "~/.cargo/registry");

    let by_name = "sandbox run -- cargo build --offline || test $SANDBOX_ISOLATION = basic";
    shell(&fixture, &["~/tools/bin"], by_name).outcome().fails(0, "built-in policy `rust`");
}

#[test]
fn npm_installs() {
    if lacks(&["node", "npm", "python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let script =
        |flags| format!("rm -rf node_modules; npm install {flags} >&2; node -r demo -e ''");
    Registry::start(&fixture).with_package().check(
        "node",
        &script(""),
        &script("--offline"),
        "~/.npm/_cacache",
    );
}

#[test]
fn a_proxy_in_the_projects_own_settings_gives_way() {
    if lacks(&["git", "node", "npm", "pip3", "python3"]) {
        return;
    }
    let fixture = Fixture::new();
    let registry = Registry::start(&fixture).with_package().with_wheel();
    registry.pack("git init -q --bare remote; git -C remote update-server-info");
    let (host, proxy) = (registry.host.replace("localhost", "repo.test"), "127.0.0.1:9");
    fixture.write("web/package.json", "{}");
    fixture.write("web/.npmrc", format!("registry=http://{host}\nproxy=http://{proxy}\n"));
    fixture.host(&format!("git init -q; git config http.proxy {proxy}")).ok();
    fixture.host("python3 -m venv --without-pip .venv").ok();
    fixture.write(".venv/pip.conf", format!("[global]\nproxy = http://{proxy}\nretries = 0"));
    let network = format!("[network]\nallow = ['{host}']\nhosts = {{ 'repo.test' = '127.0.0.1' }}");
    let flags = ["-p", "node", "-p", "python", "-p", &fixture.policy(&network)];
    let index = format!("--trusted-host repo.test -i http://{host}/simple");
    for script in [
        "cd web; npm view demo version".into(),
        format!("git ls-remote http://{host}/remote"),
        format!("pip3 --python .venv/bin/python install --disable-pip-version-check {index} demo"),
    ] {
        fixture.run(&flags, &script).ok();
    }
    fixture.write("gradle.properties", "systemProp.https.proxyHost=proxy.test");
    let users = "~/.gradle/gradle.properties";
    fixture.symlink(fixture.path("~/dotfiles/gradle"), users);
    for own in ["", "a=1\n", "a=1\npassword=hunter2\n"] {
        if !own.is_empty() {
            fixture.host(&format!("rm {users}")).ok();
        }
        fixture.write(if own.is_empty() { "~/dotfiles/gradle" } else { users }, own);
        let seen =
            fixture.run(&[&flags[..], &["-p", "java"]].concat(), &format!("cat {users}")).ok();
        assert!(seen.ends_with("\nsystemProp.https.proxyHost=\n") && !seen.contains("hunter2"));
        assert_eq!(seen.contains("a=1"), !own.is_empty());
    }
}

#[test]
fn pip_installs_into_an_environment() {
    if lacks(&["python3", "pip3"]) {
        return;
    }
    let fixture = Fixture::new();
    let registry = Registry::start(&fixture).with_wheel();
    let settings = format!(
        "[global]\nindex-url = http://{}/simple\ndisable-pip-version-check = 1",
        registry.host
    );
    fixture.write("~/.config/pip/pip.conf", settings);
    let script =
        "python3 -m venv --without-pip .venv; pip3 --python .venv/bin/python install -q demo";
    fixture.run(&["-p", "python", "--allow-host", &registry.host], script).ok();
    assert_eq!(fixture.host(".venv/bin/python -m demo").ok(), "installed\n");
}

#[test]
fn make_builds() {
    if lacks(&["cc", "make"]) {
        return;
    }
    let fixture = Fixture::new();
    fixture.write("~/.local/include/word.h", "#define WORD \"built\"");
    fixture.write("app.c", "#include <stdio.h>\n#include <word.h>\nint main(void) { puts(WORD); }");
    fixture.write("Makefile", "app: app.o\n");
    let script = "CPATH=~/.local/include sandbox run -p c -- make -sj2 && ./app";
    assert_eq!(fixture.host(script).ok(), "built\n");
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn uv_installs() {
    let fixture = Fixture::new();
    install(&fixture, &extra("uv"), &["bin"]);
    let registry = Registry::start(&fixture).with_wheel();
    fixture.write("~/.config/uv/uv.toml", format!("index-url = 'http://{}/simple'", registry.host));
    let script = |flags| {
        format!(
            "rm -rf .venv; uv venv -q; UV_HTTP_RETRIES=0 uv pip install {flags} demo; .venv/bin/python -m demo"
        )
    };
    registry.check("python", &script(""), &script("--offline"), "~/.cache/uv");
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn pnpm_installs_and_leaves_no_store_in_the_workspace() {
    let fixture = Fixture::new();
    install(&fixture, &extra("pnpm"), &["bin", "lib"]);
    let script =
        |flags| format!("rm -rf node_modules; pnpm install {flags} >&2; node -r demo -e ''");
    let registry = Registry::start(&fixture).with_package();
    registry.check("node", &script(""), &script("--offline"), "~/.local/share/pnpm/store");
    assert_eq!(fixture.host("ls -A").ok(), "node_modules\npackage.json\npnpm-lock.yaml\n");
    let again = shell(&fixture, &["~/tools/bin"], "pnpm install --offline").outcome().ok();
    assert!(again.contains("Already up to date"), "{again}");
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn go_builds_with_a_dependency() {
    let fixture = Fixture::new();
    let registry = Registry::start(&fixture);
    for name in ["demo.test/demo@v1.0.0/go.mod", "demo.test/demo/@v/v1.0.0.mod"] {
        registry.write(name, "module demo.test/demo\n");
    }
    registry.write("demo.test/demo@v1.0.0/demo.go", "package demo\nconst Word = \"installed\"\n");
    registry.write("demo.test/demo/@v/v1.0.0.info", json!({ "Version": "v1.0.0" }));
    registry.pack("zip -qrD demo.test/demo/@v/v1.0.0.zip demo.test/demo@v1.0.0");
    let settings = format!("GOPROXY=http://{}\nGOSUMDB=off\nGOFLAGS=-mod=mod\n", registry.host);
    fixture.write("~/.config/go/env", settings);
    fixture.write("go.mod", "module app\ngo 1.19\nrequire demo.test/demo v1.0.0\n");
    fixture.write(
        "main.go",
        "package main\nimport \"demo.test/demo\"\nfunc main() { println(demo.Word) }\n",
    );
    registry.check("go", "go build; ./app 2>&1", "GOPROXY=off go build; ./app 2>&1", "~/go/pkg");
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn bundler_installs_beside_the_users_gems() {
    let fixture = Fixture::new();
    let registry = Registry::start(&fixture);
    for name in ["demo", "mine"] {
        registry.write(&format!("lib/{name}.rb"), format!("puts '{name}'"));
        let fields = format!("s.summary = s.author = 'a'; s.files = ['lib/{name}.rb']");
        let spec = format!("Gem::Specification.new('{name}', '1.0') {{ |s| {fields} }}");
        registry.write(&format!("{name}.gemspec"), spec);
    }
    registry.pack(
        "mkdir gems; gem build demo.gemspec -o gems/demo-1.0.gem; gem build mine.gemspec
        GEM_HOME=~/gems gem install -lN mine-1.0.gem; gem generate_index",
    );
    fixture.write("Gemfile", format!("source 'http://{}'\ngem 'demo'\n", registry.host));
    fixture.write("~/.gemrc", "http_proxy: http://127.0.0.1:9\n");
    let run = |words: &str| fixture.host(&format!("GEM_HOME=~/gems sandbox run {words}")).ok();
    run(&format!("--allow-host {} -- bundle install", registry.host));
    assert_eq!(run("-- ruby -rmine -rdemo -e 0"), "mine\ndemo\n");
    assert_eq!(fixture.host("ls ~/gems/gems").ok(), "mine-1.0\n");
}

#[test]
#[ignore = "needs .ci/toolchains"]
fn maven_reaches_its_mirror_by_name_past_the_users_proxy() {
    let fixture = Fixture::new();
    let registry = Registry::start(&fixture);
    let host = registry.host.replace("localhost", "repo.test");
    let id = "<groupId>demo</groupId><artifactId>parent</artifactId><version>1</version>";
    let pom = |rest: String| format!("<project><modelVersion>4.0.0</modelVersion>{rest}</project>");
    registry.write("demo/parent/1/parent-1.pom", pom(format!("{id}<packaging>pom</packaging>")));
    fixture.write("pom.xml", pom(format!("<parent>{id}</parent><artifactId>app</artifactId>")));
    fixture.write(
        "~/.m2/settings.xml",
        format!(
            "<settings><proxies><proxy><host>127.0.0.1</host><port>9</port></proxy></proxies>
            <mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>http://{host}</url></mirror></mirrors>
            </settings>"
        ),
    );
    fixture.write(".mvn/jvm.config", "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=9");
    let network = format!("[network]\nallow = ['{host}']\nhosts = {{ 'repo.test' = '127.0.0.1' }}");
    fixture.run(&["-p", "java", "-p", &fixture.policy(&network)], "mvn -B validate").ok();
    fixture.host("sandbox run -- mvn -B --offline validate").ok();
    assert!(!fixture.path("~/.m2/repository").exists());
}
