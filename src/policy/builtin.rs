//! The policies that are compiled in.

macro_rules! policies {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../policies/", $name, ".toml")))),*]
    };
}

/// Each policy's name and text.
pub const POLICIES: &[(&str, &str)] = policies!["default", "strict", "read-only", "brokered"];

pub fn find(name: &str) -> Option<&'static str> {
    POLICIES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}
