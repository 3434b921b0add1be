use super::*;

/// `§` is the stand-in.
fn check(name: &str, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (text, expected) in cases {
        let run = |text: &[u8]| match name {
            "git" => mask_git_config(text),
            _ => mask(name.as_bytes(), text, b""),
        };
        let masked = run(text.as_bytes());
        let shown = String::from_utf8_lossy(&masked).replace(STAND_IN, "§");
        if shown != *expected || run(&masked) != masked {
            wrong.push(format!("{name}: {text:?} gave {shown:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn unchanged(name: &str, text: &str) {
    for line in text.lines().chain([text]).filter(|_| name == ".env") {
        check(name, &[(line, line)]);
    }
    check(name, &[(text, text)]);
}

#[test]
fn harmless_files_come_back_as_they_are() {
    unchanged(
        ".env",
        "\u{feff}# Copy this file, and don't commit it. Généré à la main.\r\n\
         # ===== Database =====\n# See https://example.com/docs/setup#keys for an OAuth2 token.\n\
         # Get your API key: https://example.com/account\n# Note: set DEBUG=true for more\n\n\
         PORT=3000\nexport DEBUG = true # noisy\nEMPTY=\nAPI_KEY=''\nHOST: 127.0.0.1\n\
         NEXTAUTH_URL=http://localhost:3000/api\nDB=postgres://me@localhost:5432/app\n\
         A=\"${B}\"\nTOKEN=${GH_TOKEN}\nVITE_KEY=pk_9fK2mQ7xLp0Z\nTZ=Europe/Paris\n\
         LANG=en_US.UTF-8\nFLASK_APP=app:create_app()\nTOKEN_TTL=15m\nMAX_TOKENS=4096\n\
         DATABASE_URL=\"file:./dev.db\"\nU=postgres://${U}:${P}@localhost:${PORT}/db\nMODE=debug",
    );
    unchanged(
        ".envrc",
        "#!/usr/bin/env bash\nuse flake .#dev\ndotenv\nlayout python python3.12\n\
         PATH_add bin # tools\nexport PATH=\"$PWD/bin:$PATH\"\n",
    );
    unchanged(
        ".npmrc",
        "; ours\nregistry=https://registry.npmjs.org/\n@auth0:registry=https://npm.pkg.github.com\n\
         save-exact=true\nalways-auth=true\n//npm.pkg.github.com/:_authToken=${NPM_TOKEN}\n\
         public-hoist-pattern[]=*eslint*\nnode-options=--max-old-space-size=4096\n\
         @a:registry=https://gitlab.com/api/v4/projects/12345678/packages/npm/\n",
    );
    unchanged(
        ".yarnrc.yml",
        "nodeLinker: node-modules\nyarnPath: .yarn/releases/yarn-4.1.0.cjs\nplugins:\n\
         \x20 - path: .yarn/plugins/@yarnpkg/plugin-tools.cjs\n    spec: \"@yarnpkg/plugin-tools\"\n\
         npmScopes:\n  auth0:\n    npmRegistryServer: \"https://npm.pkg.github.com\"\n\
         \x20   npmAuthToken: \"${NPM_TOKEN:-}\"\nsupportedArchitectures:\n  os: [linux, darwin]\n\
         packageExtensions:\n  \"debug@*\":\n    dependencies:\n      js-tokens: \"*\"\n",
    );
    unchanged(".yarnrc", "\"@a:registry\" \"https://a.example\"\n--install.ignore-engines true\n");
    unchanged(
        ".pypirc",
        "[distutils]\nindex-servers =\n    pypi\n\n[pypi]\nusername = __token__\n",
    );
    unchanged("a.json", "{\"port\": 80, \"list\": [true, null, \"\"]}\n");
    unchanged("empty", "");
}

#[test]
fn env_files() {
    let cases = [
        ("A=hunter2", "A=§"),
        ("export A = 'x y' # why\r\nB: x\rC=`x`\n", "export A = '§' # why\r\nB: §\rC=`§`\n"),
        ("PIN=1234\nDB_PASSWORD=test\nID=123456789", "PIN=§\nDB_PASSWORD=§\nID=§"),
        ("PASS=a #b\nPASS= #b\nA=1#x\nPASS=$ECRET", "PASS=§\nPASS= §\nA=§\nPASS=§"),
        ("K=\"a\nPORT=1\nb\\\"c\"\nN=1", "K=\"§\"\nN=1"),
        ("A=\"open\nB=1\nC=\"x\"\nrest", "A=§\nB=1\nC=\"§\"\n# §"),
        ("A=\"1\"x", "A=§"),
        ("K=-----BEGIN KEY-----\nab=\n-----END KEY-----\nN=1", "K=§\n# §\n# §\nN=1"),
        ("dGhpcw==\nuser:word\nq9Zx2LmP0v=", "# §\n# §\n# §"),
        ("U=postgres://a:p/#@x@db.corp:5432/app?ssl=1", "U=postgres://§:§@§.invalid:5432/§"),
        ("U=redis://:p@localhost:6379/0", "U=redis://:§@localhost:6379/0"),
        ("U=http://localhost/a?key=x", "U=http://localhost/a"),
        ("U=http://localhost.evil.com/x", "U=http://§.invalid/§"),
        ("A=${B:-x}\nVITE_SECRET=x\nNODE_ENV=q9Zx2LmP0vB7", "A=§\nVITE_SECRET=§\nNODE_ENV=§"),
        ("# OLD_KEY=sk-abc\n#A = b c\n# PORT=80", "# OLD_KEY=§\n#A = §\n# PORT=80"),
        ("# was q9Zx2LmP0vB7 once\nA=1 # hunter2", "# was §\nA=1 # §"),
        ("# password: fish\n# the password is fish", "# password: §\n# the password is §"),
        ("# at https://me:fish@example.com/", "# at §"),
        ("b0VIM\0\0A=1", "# §\n"),
    ];
    for name in [".env", "#.env#", ".dev.vars"] {
        check(name, &cases);
    }
    assert_eq!(mask(b".env", b"# caf\xe9\nA=\xe9", b""), b"# caf\xe9\nA=masked-by-sandbox");
    assert_eq!(mask(b".env", &[b'\n'; MAX_BYTES as usize + 1], b""), b"# masked-by-sandbox\n");
}

#[test]
fn what_the_template_has_is_public() {
    let masked = mask(b".env", b"# K=abc\nA=\"app\"\nB=app\nC=y", b"# K=abc\nA=app # name\nC=x");
    assert_eq!(decode(&masked).replace(STAND_IN, "§"), "# K=abc\nA=\"app\"\nB=§\nC=§");
}

#[test]
fn other_formats() {
    for (name, text, expected) in [
        (".envrc~", "export A=$(pass x)\nB=`c`\nlogin fish", "export A=§\nB=\"§\"\n# §"),
        (".envrc", "export VITE_A=1 B=fish\nuse x; B=fish", "export VITE_A=§\n# §"),
        (
            ".npmrc",
            "//a.io/:_authToken=x\n_auth=\"x\"\nkey=x",
            "//a.io/:_authToken=§\n_auth=\"§\"\nkey=§",
        ),
        (".npmrc", "registry=https://a:b@c.io/q9Zx2LmP0vB7/d/", "registry=https://§:§@c.io/§/d/"),
        (".npmrc", "//c.io/q9Zx2LmP0vB7/:always-auth=true", "//c.io/§/:always-auth=true"),
        (".npmrc", "proxy=a:b@c\n;//a.io/:_password=x", "proxy=§\n;//a.io/:_password=§"),
        (".yarnrc", "\"//a.io/:_authToken\" \"x\"", "\"//a.io/:_authToken\" \"§\""),
        (".yarnrc.yml", "npmAuthToken: >-\n  a\n\n  b: c\nd: e\n", "npmAuthToken: §\nd: e\n"),
        (".yarnrc.yml", "npmAuthToken:\n  fish\nd: e", "npmAuthToken:\n  §\nd: e"),
        (".pypirc", "[a]\npassword: x\n  y=1\nb = c", "[a]\npassword: §\n  §\nb = c"),
        (".netrc", "machine a.io login b\npassword \"c d\"", "machine a.io login §\npassword §"),
        (".netrc", "default password\n#x\nmacdef a\nb c", "default password\n§\n# §\n# §"),
        (".netrc", "password \"a b\"c", "password §"),
        (".yarnrc", "export http://a:b@c", "export http://§:§@c"),
        (".git-credentials", "https://a:b@c.io\nfish\n", "https://§:§@c.io\n# §\n"),
        ("a.json", r#"{"a":"x\"y","pin":[12],"n":5}"#, r#"{"a":"§","pin":[0],"n":5}"#),
        ("a.json", r#"{"q9Zx2LmP0vB7n4Tc":{"b":1}}"#, r#"{"§":{"b":1}}"#),
        ("a.json", "{\"a\": \"open", "# §"),
        (
            "a.yml",
            "a:\n- b\n- c: d\n  e: 5\npin:\n  f: 12\n",
            "a:\n- §\n- c: §\n  e: 5\npin:\n  f: 0\n",
        ),
        ("a.yml", "a: &x\n  b: |\n    # c\nd: {e: f}", "a: &x\n  b: §\nd: {e: \"§\"}"),
        ("a.toml", "[t]\na = [\n 'b',\n]\nc = '''\nd'''", "[t]\na = [\n \"§\",\n]\nc = '''§'''"),
        ("a.toml", "d = 2020-01-01\nt = { pin = 12 }", "d = \"§\"\nt = { pin = 0 }"),
        ("credentials", "[default]\nsecret = x", "[default]\nsecret = §"),
        ("a.pem", "-----BEGIN A-----\nab=\n-----END A-----\n", "# §\n# §\n# §\n"),
    ] {
        check(name, &[(text, expected)]);
    }
}

#[test]
fn git_config() {
    unchanged(
        "git",
        "# mine\r\n[core]\n\tbare\n\taskPass = /bin/ask ; why\n[remote \"a\"]\n\turl = git@h.io:a\n\
         \turl = ssh://me@h.io/a\n\turl = https://h.io/@a/b\n[credential]\n\thelper = !gh auth\n\
         [user]\n\temail = a@b.c\n\tsigningKey = 9F2A41C07B3D55E1\n[alias]\n\tl = \"log \\\n -1\"\n",
    );
    check(
        "git",
        &[
            ("\turl = https://a:b@h.io/r # x\n", "\turl = https://§@h.io/r # x\n"),
            ("[url \"https://t@h.io/\"] token=x", "[url \"https://§@h.io/\"] token=§"),
            ("url = \"https://a:b\\\nc@h.io\"\nb = c", "url = \"https://§@h.io\"\n\nb = c"),
            ("url = https://h.io/r?access_token=x&a=b", "url = https://h.io/r?access_token=§&a=b"),
            ("extraHeader = AUTHORIZATION: basic x\r\n", "extraHeader = X-Sandbox: §\r\n"),
            ("helper = \"!f() { echo password=x; }; f\"", "helper = \"!: §\""),
            ("smtpPass = x\nproxy = a:b@h:1", "smtpPass = §\nproxy = h:1"),
            ("# url = https://a:b@h.io\n; token = x", "# url = https://§@h.io\n; token = §"),
        ],
    );
}

#[test]
fn assignments_that_run_programs_go() {
    let before = "PATH=$PATH:bin\nHTTP_PROXY=\nEDITOR=${E}\nPAGER=\"a\n";
    for (text, expected) in [
        ("A=1\nGIT_SHA=a\nTRUST_PROXY=1\nLD_SDK_KEY=a\nVITE_API_BASE=a\n# HOME=a", None),
        ("NODE_OPTIONS=\"--max-old-space-size=4096\"\nBROWSER=none\nM=\"PATH=a\"", None),
        ("PATH=$PATH:bin\nHTTP_PROXY=\nEDITOR=${E}", None),
        ("A=1\r\nexport BASH_ENV=a\r\nB=2", Some("A=1\r\nB=2")),
        ("A=1\rLD_PRELOAD: a\r'SHELL'=a\n\u{feff}\u{a0}HOME = a", Some("A=1\r")),
        ("A=\"\nAIDER_LINT_CMD=a\n\"", Some("A=\"\n\"")),
        ("ZDOTDIR\n=a", Some("=a")),
        ("#\u{2028}PATH=a\nA=\"b\" HOME=c", Some("")),
        ("NODE_OPTIONS=--max-old-space-size=1 -r a", Some("")),
        ("https_proxy=a\nNpm_Config_a=b\nOPENAI_API_BASE=a\nBASH_FUNC_a%%=b", Some("")),
        ("HTTP_PROXY=\nHOME=a\n\n'b'", Some("\n'b'")),
        ("E=a\nEDITOR=${E}", Some("E=a\n")),
        ("PAGER=\"a\nb\"", Some("b\"")),
    ] {
        let left = without_programs(text.as_bytes(), before.as_bytes());
        assert_eq!(left.as_deref(), expected.map(str::as_bytes), "{text:?}");
        assert_eq!(without_programs(&left.unwrap_or_default(), before.as_bytes()), None);
    }
}

const NAMES: &str = ".env .envrc .npmrc .yarnrc .yarnrc.yml .pypirc .netrc .git-credentials \
    a.json a.yml a.toml a.ini";

#[test]
fn a_planted_secret_never_survives() {
    let places: Vec<_> = "TOKEN=%|export A_KEY = '%'|password: %|K=\"a\n%\nb\"|SECRET=\"%|%|# %|\
        # OLD=%|A=1 # %|U=https://a:%@h.io/|U=https://h.io/%|U=http://localhost/?a=%|%=|  - %|[%]|\
        {\"a\": \"%\"}|password %|a = [\"%\"]|key: >\n  %"
        .split('|')
        .collect();
    let others = ["A=1", "", "# note", "B=\"", "C='x'", "[s]", "d:", "  e: f", "g = [", "machine"];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..400 {
        let secret: String = (0..32).map(|_| rng.alphanumeric()).collect();
        let mut lines: Vec<_> = (0..4).map(|_| rng.choice(others).unwrap().to_owned()).collect();
        lines.insert(rng.usize(..5), rng.choice(&places).unwrap().replace('%', &secret));
        let text = lines.join(rng.choice(["\n", "\r\n"]).unwrap());
        for name in NAMES.split(' ') {
            let masked = mask(name.as_bytes(), text.as_bytes(), b"");
            assert!(!decode(&masked).contains(&secret[8..20]), "{name}: {text:?}");
            assert_eq!(
                decode(&mask(name.as_bytes(), &masked, b"")),
                decode(&masked),
                "{name}: {text:?}"
            );
        }
    }
}

#[test]
fn nothing_panics() {
    let pieces: Vec<_> =
        "a|KEY|PATH|1|=|: |:| |\t|\n|\r|\"|'|`|\\|#|;|[|]|{|}|,|- |é|\u{2028}|$|@|/|\
        http://|// |/*|*/|&|>|export |password |-----BEGIN|-----END|\x0c"
            .split('|')
            .collect();
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..3000 {
        let text: String = (0..rng.usize(..14)).map(|_| *rng.choice(&pieces).unwrap()).collect();
        let bytes = text.as_bytes();
        for name in NAMES.split(' ') {
            mask(name.as_bytes(), bytes, &bytes[rng.usize(..=bytes.len())..]);
        }
        mask_git_config(bytes);
        without_programs(bytes, bytes);
    }
}

#[test]
fn a_list_of_mcp_servers_loses_only_its_secrets() {
    unchanged(
        ".mcp.json",
        r#"{"mcpServers": {"keycloak admin": {"command": "npx", "timeout": 600000,
            "args": ["-y", "@scope/server-auth@1.2.3", "-e", "GITHUB_TOKEN", "--api-key=${KEY}", "ghcr.io/a/b:v1"],
            "env": {"TOKEN": "${env:TOKEN}", "CREDENTIALS": "~/keys/a.json", "USE_AUTH": "true", "KEY": "",
                "TENANT_ID": "0b5c1c1e-7d52-4c58-9f0e-2f6a3c9d8e71"},
            "url": "https://mcp.test/v1?project=shop&read_only=true",
            "headers": {"Authorization": "Bearer ${input:token}"}}}}"#,
    );
    check(
        "mcp.json",
        &[
            (r#"{"env": {"API_KEY": "hunter2"}}"#, r#"{"env": {"API_KEY": "§"}}"#),
            (r#"{"Authorization": "Bearer abc"}"#, r#"{"Authorization": "§"}"#),
            (r#"{"args": ["--api-key=abc", "X-Key: abc"]}"#, r#"{"args": ["--api-key=§", "§"]}"#),
            (r#"{"args": ["-t", "ghp_9fK2mQ7xLp0Zt4Vb8Nc3Hs"]}"#, r#"{"args": ["-t", "§"]}"#),
            (r#"{"args": ["pg://me:pw@db.test/a"]}"#, r#"{"args": ["pg://§:§@db.test/a"]}"#),
            (r#"{"url": "https://a.test/mcp?apiKey=abc"}"#, r#"{"url": "https://a.test/mcp"}"#),
            (
                r#"{"url": "https://a.test/9fK2mQ7xLp0Zt4Vb8Nc3Hs/sse"}"#,
                r#"{"url": "https://a.test/§/sse"}"#,
            ),
            (r#"{"env": {"A": "9fK2mQ7xLp0Zt4Vb8Nc3Hs"#, "// §\n"),
        ],
    );
}
