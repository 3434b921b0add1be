use std::path::Path;

use super::redacted;

/// Also with CRLF, after which only the line ends may differ.
#[track_caller]
fn check(name: &str, text: &str, expected: &str) {
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        let kept = redacted(Path::new(name), &text, false).text;
        assert_eq!(kept.replace("\r\n", "\n"), expected, "from {text:?}");
    }
}

#[test]
fn npm_keeps_scopes_and_registries_of_any_name() {
    let kept = "@auth0:registry=https://auth.test:8443/keys/\ninit-author-name=Me\n";
    let secrets = "//r.test/:_authToken=x==\n_auth = x\n//r.test/a:b/:_password=x\n; _auth=x\n";
    check(".npmrc", &format!("{secrets}  {kept}"), &format!("  {kept}"));
    check(".npmrc", "registry=https://me:p@ss@r.test/\n", "registry=https://r.test/\n");
    check(".npmrc", "registry=https://r.test/?token=x\n", "");
    let kept = "\"@auth0:registry\" \"https://r.test\"\n";
    check(".yarnrc", &format!("\"//r.test/:_authToken\" x\n{kept}proxy \"http://p\"\n"), kept);
}

#[test]
fn a_secret_goes_with_all_of_its_lines() {
    let scope = "npmScopes:\n  auth0:\n    npmRegistryServer: https://r.test\n";
    for value in [
        "x",
        ">-\n      x\n\n      x",
        "|\n      x\n      # x",
        "\n      x",
        "\n# note\n      x",
        "\"x\\\n      x\"",
        "'x\nx'",
        "x\n      x",
        "\n    - x",
    ] {
        let text = format!("{scope}    npmAuthToken: {value}\nnodeLinker: pnp\n");
        check(".yarnrc.yml", &text, &format!("{scope}nodeLinker: pnp\n"));
    }
    for text in [
        "\"npmAuthToken\":\n  x\n",
        "? npmAuthToken\n: x\n",
        "npmScopes: { a: { npmAuthToken: x } }\n",
        "npmScopes: {\n  a: { npmAuthIdent:\n    x }\n}\n",
        "npmAuthToken: 'x\nnever: closed\n",
    ] {
        check(".yarnrc.yml", text, "");
    }
    let kept = "npmRegistries:\n  \"//auth.test\":\n    enableNetwork: true\n";
    check(".yarnrc.yml", &format!("{kept}    npmAuthToken: x\n"), kept);
    check("pip.conf", "[global]\npassword:x\n  x\ntimeout = 5\n", "[global]\ntimeout = 5\n");
}

#[test]
fn addresses_lose_their_logins() {
    let list = |login| format!("extra-index-url =\n  https://{login}auth.test/simple\n");
    check("pip.conf", &list("me:x@"), &list(""));
    check(
        "env",
        "GOPROXY=https://a:b@one.test,https://t@two.test",
        "GOPROXY=https://one.test,https://two.test",
    );
    check(".gemrc", ":sources:\n- https://x@gems.test\n", ":sources:\n- https://gems.test\n");
    let kept = "---\nBUNDLE_MIRROR__ALL: \"https://gems.test\"\n";
    check("config", &format!("{kept}BUNDLE_GEMS__TEST: \"x\"\nBUNDLE_HTTPS://A__TEST/: x\n"), kept);
}

#[test]
fn toml_is_parsed() {
    let kept = "[registries.auth0]\nindex = \"ssh://git@r.test/keys\"\n";
    for name in ["config.toml", "config"] {
        check(name, &format!("{kept}token = \"\"\"\nx\n\"\"\"\n# token = 'x'\n"), kept);
    }
    check("config.toml", "mine = { index = 'i', token = 'x' }\n", "[mine]\nindex = \"i\"\n");
    check("config.toml", "token = 'x\n", "");
    let harmless =
        "# The key to speed\nhttp.proxy = 'p:1'\nbuild.rustflags = ['-Ctarget-cpu=x86-64-v3']\n";
    check("config.toml", harmless, harmless);
    check(
        "mise/config.toml",
        "[env]\nDB = 'x'\n[tools]\nnode = '22'\n",
        "[tools]\nnode = \"22\"\n",
    );
}

#[test]
fn java_builds_keep_their_properties_and_mirrors() {
    let text = "nexusPass=x\\\n  x\ngpr.key : x\nmine ghp_a1B2c3D4e5F6g7H8i9J0\nuser=me\n\
        systemProp.https.proxyHost=p\norg.gradle.jvmargs=-Xmx2g \\\n -Dhttp.proxyHost=p -Da.password=x\n";
    let kept = "nexusPass=masked-by-sandbox\ngpr.key=masked-by-sandbox\nmine=masked-by-sandbox\n\
        user=me\norg.gradle.jvmargs=-Xmx2g\n";
    check("gradle.properties", text, kept);

    let mirror = |login| format!("<mirror><url>https://{login}r.test/</url></mirror>");
    let text = format!(
        "<?xml version='1.0'?><settings xmlns='http://m.test/1'><!-- <password>x</password> -->\
        <servers\n><server><password><![CDATA[</servers>x]]></password><a/></server></servers>\
        <proxies><proxy><host>p</host></proxy></proxies>{}<gpg.passphrase>x</gpg.passphrase></settings>",
        mirror("me:x@")
    );
    let start = "<?xml version='1.0'?><settings xmlns='http://m.test/1'><proxies></proxies>";
    check("settings.xml", &text, &format!("{start}{}</settings>", mirror("")));
    check("settings.xml", "<settings><servers><password>x", "");
    check("settings.xml", "<\0p\0>\0x\0", "");
}

#[test]
fn proxies_stay_only_on_the_hosts_network_and_authorities_are_noted() {
    for (name, proxy, authority) in [
        (".npmrc", "proxy=http://p\nhttps-proxy=http://p\nnoproxy=a\n", "cafile=/ca.pem\n"),
        (".yarnrc.yml", "httpsProxy: http://p\n", "httpsCaFilePath: \"/ca.pem\"\n"),
        ("pip.conf", "proxy = http://p\n", "cert = /ca.pem\n"),
        ("config.toml", "proxy = \"p:1\"\n", "cainfo = \"/ca.pem\"\n"),
        (".gemrc", "http_proxy: http://p\n", ":ssl_ca_cert: /ca.pem\n"),
        (
            "gradle.properties",
            "systemProp.http.proxyPort=1\n",
            "systemProp.javax.net.ssl.trustStore=/ca.pem\n",
        ),
    ] {
        let text = format!("{proxy}{authority}");
        check(name, &text, authority);
        let shared = redacted(Path::new(name), &text, true);
        assert_eq!((shared.text, shared.authorities), (text, vec!["/ca.pem".into()]));
    }
}

#[test]
fn secrets_go_wherever_people_put_them() {
    let token = "a1B2c3D4e5F6g7H8i9J0";
    for (name, text, kept) in [
        (
            "config",
            "BUNDLE_GEM__FURY__IO: \"x\"\nBUNDLE_MIRROR__CORP__TEST: \"u:x\"\nBUNDLE_NEXUS: u:x\n",
            "",
        ),
        (
            "config",
            "BUNDLE_WITHOUT: \"a:b\"\nBUNDLE_JOBS: \"4\"\n",
            "BUNDLE_WITHOUT: \"a:b\"\nBUNDLE_JOBS: \"4\"\n",
        ),
        ("config.toml", "[http]\nproxy = 'me:x@p.test:1'\n", "[http]\nproxy = \"p.test:1\"\n"),
        (".npmrc", "registry=https://u:x'y@r.test/\n", "registry=https://r.test/\n"),
        (".npmrc", &format!("fund=false # npm_{token}\n"), "fund=false\n"),
        (".yarnrc", "#\"//r/:_password\" \"x\"\n", ""),
        (".yarnrc.yml", "# npmAuthToken: >-\n#   x\n\n# A note\n", "\n# A note\n"),
        (
            "gradle.properties",
            "#signing.password:x\njvmargs=-Dx.password=\"a b\" -Xmx1g\n",
            "jvmargs=-Xmx1g\n",
        ),
        (
            "settings.xml",
            &format!("<properties><a>sqa_{token}</a></properties>"),
            "<properties><a></a></properties>",
        ),
    ] {
        check(name, text, kept);
    }
    assert_eq!(redacted(Path::new("pip.conf"), "proxy = u:x@p:1\n", true).text, "proxy = p:1\n");
    let has_secret = |text| redacted(Path::new("settings.xml"), text, false).has_secret;
    assert!(
        !has_secret("<s><!-- a --><servers>\n</servers></s>") && has_secret("<servers>x</servers>")
    );
}
