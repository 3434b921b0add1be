//! Secrets that lie among a toolchain's files.

use crate::common::{Fixture, Run, SECRET, lacks};
use crate::{executable, shell};

#[test]
fn mavens_own_settings_lose_their_logins() {
    let fixture = Fixture::new();
    executable(&fixture, "~/opt/maven/bin/mvn", "#!/bin/sh\n");
    fixture.write("~/opt/maven/bin/m2.conf", "");
    let read = |settings: &str| {
        let path = fixture.write("~/opt/maven/conf/settings.xml", settings);
        let script = format!("sandbox run -p java -- sh -c 'mvn && cat {}'", path.display());
        shell(&fixture, &["~/opt/maven/bin"], &script).outcome()
    };
    let stock = "<settings><!-- a note --><servers></servers></settings>";
    assert_eq!(read(stock).ok(), stock);
    let ran = read(&format!("<settings><servers>{SECRET}</servers></settings>"));
    assert_eq!(ran.ok(), "<settings></settings>");
}

#[test]
fn a_trust_store_is_readable_unless_it_has_a_key() {
    if lacks(&["openssl"]) {
        return;
    }
    let fixture = Fixture::new();
    let store = fixture.path("~/store.p12").display().to_string();
    fixture.write(
        "~/.gradle/gradle.properties",
        format!("systemProp.javax.net.ssl.trustStore={store}"),
    );
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a";
    fixture.host(&format!("cd ~; {new} -keyout key -out cert")).ok();
    for (option, is_read) in [("-nokeys", true), ("-inkey key", false)] {
        let export = "openssl pkcs12 -export -in cert -passout pass:changeit";
        fixture.host(&format!("cd ~; {export} {option} -out {store}")).ok();
        assert_eq!(fixture.run(&["-p", "java"], &format!("wc -c {store}")).status == 0, is_read);
    }
}

#[test]
fn the_logins_of_hook_repositories_stay_outside() {
    let fixture = Fixture::new();
    let url = format!("https://u:{SECRET}@git.test/hooks");
    fixture.write("~/.cache/pre-commit/db.db", format!("\0{url}\0"));
    fixture.write("~/.cache/pre-commit/repo1/.git/config", format!("url = {url}\n"));
    fixture.write("~/.cache/pre-commit/repo2/.git/config", "url = https://git.test/open\n");
    let script = "cd ~/.cache/pre-commit; cat db.db repo*/.git/config";
    assert_eq!(fixture.host(script).ok().matches(SECRET).count(), 2);
    let seen = fixture.run(&["-p", "pre-commit"], script).ok();
    assert!(!seen.contains(SECRET) && seen.contains("@git.test/hooks") && seen.contains("/open"));
}
