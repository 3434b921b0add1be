//! An entry of `network.publish`.

use std::fmt::{self, Display};
use std::str::FromStr;

/// `[HOST_PORT:]PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Publish {
    /// 0 for any that is free.
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for Publish {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (host_port.parse(), port.parse()) {
            (Ok(host_port), Ok(port @ 1..)) => Ok(Self { host_port, port }),
            _ => Err("write PORT or HOST_PORT:PORT, where the command's port is above zero; \
                      0:3000 offers its port 3000 on any free one"),
        }
    }
}

impl Display for Publish {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.host_port != self.port {
            write!(f, "{}:", self.host_port)?;
        }
        write!(f, "{}", self.port)
    }
}
