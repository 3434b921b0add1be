//! The variables that reach the command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::copies::without_users;
use crate::{Env, Policy, Sourced};

const ADMIN_WORDS: [&str; 5] = ["ADMIN", "MANAGEMENT", "MASTER", "PROVISIONING", "WEBHOOK"];

pub fn filtered(policy: &Policy) -> BTreeMap<OsString, OsString> {
    let mut variables = BTreeMap::new();
    for (name, mut value) in std::env::vars_os() {
        let Some(pattern) = policy.env.passing(&name) else { continue };
        // A built-in policy wants a registry's address, not the password in it.
        if !pattern.origin.is_users()
            && let Some(text) = value.to_str()
        {
            value = without_users(text).into();
        }
        variables.insert(name, value);
    }
    for (name, value) in &policy.env.set {
        variables.insert(name.into(), value.clone());
    }
    variables.retain(|name, value| {
        !policy.network.withholds(&|name| std::env::var_os(name), name, value)
    });
    variables
}

impl Env {
    /// The entry of `pass` that lets the variable `name` through.
    pub fn passing(&self, name: &OsStr) -> Option<&Sourced<String>> {
        let name = name.to_str()?;
        // A provider's `*` means the key for its models, not those that run the whole account.
        let is_admins = name.split('_').any(|word| ADMIN_WORDS.contains(&word));
        let is_meant = |it: &Sourced<String>| !is_admins || it.origin.is_users() || **it == name;
        self.pass.iter().rfind(|pattern| matches(pattern, name) && is_meant(pattern))
    }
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
