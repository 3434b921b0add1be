use super::*;

fn allows(rule: &str, asked: &str) -> bool {
    let rule: HostRule = rule.parse().unwrap();
    asked.parse().is_ok_and(|destination| rule.allows(&destination))
}

#[track_caller]
fn refused<T: FromStr<Err = ParseError> + fmt::Debug>(text: &str, hint: &str) {
    let error = text.parse::<T>().unwrap_err().to_string();
    assert!(error.contains(hint), "{text:?}: {error}");
}

#[test]
fn rules_match_whole_labels_and_the_port() {
    for (rule, asked, expected) in [
        ("api.example.com", "api.example.com:443", true),
        ("api.example.com", "API.Example.COM.:80", true),
        ("api.example.com", "api.example.com:8443", false),
        ("api.example.com", "xapi.example.com", false),
        ("api.example.com", "x.api.example.com", false),
        ("api.example.com", "api.example.com.evil.test", false),
        ("api.example.com:22", "api.example.com:443", false),
        ("*.example.org:8443", "a.b.example.org:8443", true),
        ("*.example.org", "example.org", false),
        ("*.example.org", "badexample.org", false),
        ("*.example.org", ".example.org", false),
        ("*.example.org", "evil.test\0.example.org", false),
        ("*.example.org", "evil.test%00.example.org", false),
        ("*.example.org", "evil.test#.example.org", false),
        ("*.example.org", "evil.test@a.example.org", false),
        ("*.example.org", "a.example.org:443@evil.test", false),
        ("*.example.org", "a.example.org..", false),
        ("localhost:5432", "127.0.0.1:5432", true),
        ("localhost:5432", "[::1]:5432", true),
        ("localhost:5432", "127.0.0.2:5432", false),
        ("localhost:5432", "localhost:5433", false),
        ("192.0.2.1", "[::ffff:192.0.2.1]", true),
        ("192.0.2.1", "3221225985", false),
        ("[2001:db8::1]:22", "[2001:DB8:0::1]:22", true),
    ] {
        assert_eq!(allows(rule, asked), expected, "{rule} and {asked:?}");
    }
}

#[test]
fn mistakes_are_named_with_their_fix() {
    for numeric in ["2130706433", "0x7f000001", "0177.0.0.1", "127.1", "127.0.0.1.", "1.0x"] {
        refused::<HostRule>(numeric, "192.0.2.1");
    }
    for port in ["a.test:", "a.test:0", "a.test:65536", "a.test:+80", "a.test:*"] {
        refused::<HostRule>(port, "1 to 65535");
    }
    refused::<HostRule>("https://example.com", "no scheme");
    refused::<HostRule>("*", "unrestricted");
    refused::<HostRule>("api.*.com", "*.example.com");
    refused::<HostRule>("", "empty");
    refused::<HostRule>("::1", "brackets");
    refused::<HostRule>("[fe80::1%eth0]", "IPv6");
    refused::<HostRule>("0.0.0.0:80", "localhost");
    refused::<HostRule>("bücher.test", "xn--");
    refused::<HostName>(&"a".repeat(64), "63");
    refused::<IpRange>("10.1.0.0/8", "write 10.0.0.0/8");
    refused::<IpRange>("10.0.0.0/33", "0 to 32");
    refused::<Upstream>("http://api.example.com", "use https");
    refused::<Upstream>("https://user:key@api.example.com", "no user");
    refused::<Upstream>("https://api.example.com/a/../b", "plain names");
}

#[test]
fn ranges_hold_their_own_family_only() {
    let holds = |range: &str, address: &str| {
        range.parse::<IpRange>().unwrap().contains(address.parse().unwrap())
    };
    assert!(holds("172.16.0.0/12", "172.31.255.255") && !holds("172.16.0.0/12", "172.32.0.0"));
    assert!(holds("10.0.0.1", "10.0.0.1") && !holds("10.0.0.1", "10.0.0.2"));
    assert!(holds("0.0.0.0/0", "192.0.2.1") && !holds("0.0.0.0/0", "::1"));
    assert!(holds("fd00::/64", "fd00::9") && !holds("fd00::/64", "10.0.0.1"));
}

#[test]
fn ranges_keep_the_spellings_that_stored_policies_use() {
    for (written, printed) in [
        ("10.0.0.1", "10.0.0.1/32"),
        ("10.0.0.0/008", "10.0.0.0/8"),
        ("10.0.0.0/+8", "10.0.0.0/8"),
        ("FD00:0::/8", "fd00::/8"),
        ("::1", "::1/128"),
        ("::/0", "::/0"),
        ("::ffff:10.0.0.0/104", "::ffff:10.0.0.0/104"),
    ] {
        assert_eq!(written.parse::<IpRange>().unwrap().to_string(), printed);
    }
    for text in ["010.0.0.0/8", "10/8", "[::1]", "/8"] {
        refused::<IpRange>(text, "not an address range");
    }
    for text in ["10.0.0.0/", "10.0.0.0/8/8", "10.0.0.0/256"] {
        refused::<IpRange>(text, "0 to 32");
    }
    refused::<IpRange>("fd00::/129", "0 to 128");
    refused::<IpRange>("fd00::1/8", "write fd00::/8");
}

#[test]
fn whatever_parses_is_printed_so_that_it_parses_the_same() {
    fn round_trips<T: FromStr + Display + PartialEq + fmt::Debug>(text: &str) -> usize {
        let Ok(value) = text.parse::<T>() else { return 0 };
        assert_eq!(value.to_string().parse().ok(), Some(value), "{text:?}");
        1
    }
    let tokens: Vec<_> =
        "a B . *. : 80 443 / /8 [::1] :: 10.0.0.0 0x % localhost".split(' ').collect();
    let mut random = fastrand::Rng::with_seed(6);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let text: String =
            (0..random.usize(1..6)).map(|_| tokens[random.usize(..tokens.len())]).collect();
        parsed += round_trips::<HostRule>(&text)
            + round_trips::<Destination>(&text)
            + round_trips::<IpRange>(&text)
            + round_trips::<Upstream>(&format!("https://{text}"));
    }
    assert!(parsed > 1000);
}
