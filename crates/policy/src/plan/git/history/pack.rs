//! A pack and its index, version 2, as gitformat-pack(5) describes them.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::objects::{Kind, MAX_OBJECT_BYTES, Object, inflate, open};

const INDEX_HEAD: [u8; 8] = *b"\xfftOc\0\0\0\x02";
/// After the head come 256 counts: of the names whose first byte is at most each number.
const NAMES_AT: u64 = 8 + 256 * 4;
/// In an offset: the rest is a place in the table of long offsets.
const LONG: u64 = 1 << 31;
const OFFSET_DELTA: u8 = 6;
const NAME_DELTA: u8 = 7;
/// Git chains 50 by default.
const MAX_DELTAS: usize = 256;

pub struct Pack {
    pub index: File,
    data: PathBuf,
    /// By offset. Neighbours in history share most of their chains of deltas.
    unpacked: HashMap<u64, Arc<Object>>,
}

impl Pack {
    pub fn open(path: &Path) -> Option<Self> {
        let (index, data) = (open(path)?, path.with_extension("pack"));
        (bytes_at(&index, 0)? == INDEX_HEAD).then(|| Self { index, data, unpacked: HashMap::new() })
    }

    /// Where the index says that the object is.
    pub fn offset(&self, id: &[u8]) -> Option<u64> {
        let number = |at| Some(u64::from(u32::from_be_bytes(bytes_at(&self.index, at)?)));
        let (first, width) = (u64::from(*id.first()?), id.len() as u64);
        let mut low = if first == 0 { 0 } else { number(4 + first * 4)? };
        let mut high = number(8 + first * 4)?;
        while low < high {
            let middle = low.midpoint(high);
            let name: [u8; 32] = bytes_at(&self.index, NAMES_AT + middle * width)?;
            match name.get(..id.len())?.cmp(id) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Greater => high = middle,
                std::cmp::Ordering::Equal => {
                    // After the names come their checksums, their offsets and the long offsets.
                    let count = number(NAMES_AT - 4)?;
                    let offsets_at = NAMES_AT + count * (width + 4);
                    let offset = number(offsets_at + middle * 4)?;
                    let Some(place) = offset.checked_sub(LONG) else { return Some(offset) };
                    let long = bytes_at(&self.index, offsets_at + count * 4 + place * 8)?;
                    return Some(u64::from_be_bytes(long));
                }
            }
        }
        None
    }

    /// What the pack has under `id`. The caller checks its hash.
    pub fn read(&mut self, id: &[u8], budget: &mut usize) -> Option<Arc<Object>> {
        let (mut offset, data) = (self.offset(id)?, open(&self.data)?);
        let mut deltas = Vec::new();
        while !self.unpacked.contains_key(&offset) {
            *budget = budget.checked_sub(256).filter(|_| deltas.len() <= MAX_DELTAS)?;
            let mut head = [0; 64];
            let length = data.read_at(&mut head, offset).ok()?;
            let mut rest = &head[..length];
            let kind = rest.first()? >> 4 & 7;
            // The size goes unused: the stream has its own end.
            skip_size(&mut rest)?;
            let base = match kind {
                OFFSET_DELTA => Some(offset.checked_sub(distance(&mut rest)?)?),
                NAME_DELTA => Some(self.offset(rest.split_off(..id.len())?)?),
                _ => None,
            };
            let stream_at = offset + (length - rest.len()) as u64;
            if let Some(base) = base {
                deltas.push((offset, stream_at));
                offset = base;
            } else {
                let kind = *Kind::ALL.get(usize::from(kind).checked_sub(1)?)?;
                let bytes = inflate(&data, stream_at, budget)?;
                self.unpacked.insert(offset, Arc::new(Object { kind, bytes }));
            }
        }
        let mut object = self.unpacked.get(&offset)?.clone();
        for (offset, stream_at) in deltas.into_iter().rev() {
            let bytes = apply(&object.bytes, &inflate(&data, stream_at, budget)?, budget)?;
            object = Arc::new(Object { kind: object.kind, bytes });
            self.unpacked.insert(offset, object.clone());
        }
        Some(object)
    }
}

fn bytes_at<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).ok()?;
    Some(bytes)
}

/// A size goes on up to the first without its top bit.
fn skip_size(rest: &mut &[u8]) -> Option<()> {
    rest.split_off(..=rest.iter().position(|&byte| byte < 0x80)?).map(drop)
}

/// How far back a delta's base is.
fn distance(rest: &mut &[u8]) -> Option<u64> {
    let mut distance = 0u64;
    loop {
        let byte = *rest.split_off_first()?;
        distance |= u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(distance);
        }
        distance = distance.checked_add(1)?.checked_mul(0x80)?;
    }
}

fn apply(base: &[u8], mut delta: &[u8], budget: &mut usize) -> Option<Vec<u8>> {
    skip_size(&mut delta)?;
    skip_size(&mut delta)?;
    let mut bytes = Vec::new();
    while let Some(&code) = delta.split_off_first() {
        let part = if code < 0x80 {
            delta.split_off(..usize::from(code))?
        } else {
            // Each bit says whether a byte follows: four of an offset, then three of a length.
            let mut fields = 0u64;
            for bit in (0..7).filter(|bit| code >> bit & 1 == 1) {
                fields |= u64::from(*delta.split_off_first()?) << (8 * bit);
            }
            let (start, length) = (fields as u32 as usize, (fields >> 32) as usize);
            base.get(start..)?.get(..if length == 0 { 0x10000 } else { length })?
        };
        *budget = budget.checked_sub(part.len())?;
        bytes.extend(part);
        if bytes.len() > MAX_OBJECT_BYTES {
            return None;
        }
    }
    Some(bytes)
}
