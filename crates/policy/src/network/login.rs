//! The pages that the command may open in the user's browser.

use std::fmt;
use std::str::FromStr;

/// An entry of `network.logins`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoginPage(String);

impl FromStr for LoginPage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.starts_with("https://") {
            return Err("write an https address, like \"https://login.example.com/oauth/\"");
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for LoginPage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}
