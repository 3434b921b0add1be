//! Keys whose feature is not built yet are refused, never ignored.

use std::ops::Range;

use super::file::File;
use super::{Error, Origin};

pub fn refuse(file: &File, at: &dyn Fn(Range<usize>) -> Origin) -> Result<(), Error> {
    let exec = &file.exec;
    let unbuilt = [
        exec.allow.iter().chain(exec.only.iter().flatten()).next().map(|key| &key.span),
        file.limits.output.as_ref().map(|key| &key.span),
    ];
    match unbuilt.into_iter().flatten().next() {
        Some(span) => {
            Err(Error::at(&at(span.clone()), "this version cannot enforce this key; remove it"))
        }
        None => Ok(()),
    }
}
