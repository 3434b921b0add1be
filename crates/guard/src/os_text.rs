//! Names in JSON: a string, or a list of bytes for one that is not UTF-8.

use std::ffi::{OsStr, OsString};
#[cfg(unix)]
use std::os::unix::ffi::OsStringExt;
#[cfg(target_os = "wasi")]
use std::os::wasi::ffi::OsStringExt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OsText {
    Text(String),
    Bytes(Vec<u8>),
}

impl OsText {
    pub fn new(name: impl AsRef<OsStr>) -> Self {
        match name.as_ref().to_str() {
            Some(text) => Self::Text(text.into()),
            None => Self::Bytes(name.as_ref().as_encoded_bytes().into()),
        }
    }

    pub fn into_os_string(self) -> OsString {
        match self {
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes),
        }
    }
}

pub fn serialize<S: Serializer>(name: &impl AsRef<OsStr>, to: S) -> Result<S::Ok, S::Error> {
    OsText::new(name).serialize(to)
}

pub fn deserialize<'de, D: Deserializer<'de>, T: From<OsString>>(from: D) -> Result<T, D::Error> {
    Ok(OsText::deserialize(from)?.into_os_string().into())
}

pub fn optional<S: Serializer>(name: &Option<impl AsRef<OsStr>>, to: S) -> Result<S::Ok, S::Error> {
    name.as_ref().map(OsText::new).serialize(to)
}

pub fn list<S: Serializer>(names: &[impl AsRef<OsStr>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(names.iter().map(OsText::new))
}
