//! The variables that reach the command.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::copies::without_users;
use crate::Env;

pub fn filtered(env: &Env) -> BTreeMap<OsString, OsString> {
    let passed = std::env::vars_os().filter_map(|(name, value)| {
        let text = name.to_str()?;
        let pattern = env.pass.iter().rfind(|pattern| matches(pattern, text))?;
        // A built-in policy wants a registry's address, not the password in it.
        let address = value.to_str().filter(|_| !pattern.origin.is_users());
        Some((name, address.map(|text| without_users(text).into()).unwrap_or(value)))
    });
    passed.chain(env.set.iter().map(|(name, value)| (name.into(), value.clone()))).collect()
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    let after =
        |name| middle.split('*').try_fold(name, |name: &str, part| Some(name.split_once(part)?.1));
    between.and_then(after).is_some()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(
            matches("LC_*", "LC_ALL")
                && matches("*_HOME", "CARGO_HOME")
                && matches("A*B*C", "AxBC")
        );
        assert!(
            !matches("LC_*", "XLC_ALL") && !matches("PATH", "PATHS") && !matches("AB*BC", "ABC")
        );
    }
}
