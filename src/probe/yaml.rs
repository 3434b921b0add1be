//! YAML within limits, with unknown keys kept for a warning.

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess};
pub use serde_saphyr::Spanned;

/// Every document of `text` that is not empty. The error shows the line.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: 32,
            max_nodes: 400_000,
            max_merge_keys: 50_000,
            max_total_scalar_bytes: 16 << 20,
            // One anchor may well serve every entry.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: 200_000 },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        message.trim_start_matches("error: ").trim_end().to_owned() + &paste_hint(text)
    })
}

/// Points out what a paste from a web page brings along, since the parser blames a later line.
fn paste_hint(text: &str) -> String {
    for (number, line) in (1..).zip(text.lines()) {
        if line.starts_with("```") {
            return format!("\nRemove the code fence on line {number}");
        }
        if line.contains('\u{a0}') {
            return format!(
                "\nLine {number} has a no-break space, which YAML does not take for a space"
            );
        }
    }
    String::new()
}

/// A struct that is read from a mapping.
pub trait Keys {
    const KEYS: &[&str];
}

/// A `T`, and the keys beside its own.
#[derive(Default)]
pub struct Mapping<T> {
    pub known: T,
    pub unknown: Vec<Spanned<String>>,
}

impl<'de, T: Keys + Deserialize<'de>> Deserialize<'de> for Mapping<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}

struct Visitor<T>(PhantomData<T>);

impl<'de, T: Keys + Deserialize<'de>> serde::de::Visitor<'de> for Visitor<T> {
    type Value = Mapping<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a mapping with keys such as `{}`", T::KEYS[0])
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        let mut sieve = Sieve { map, keys: T::KEYS, unknown: Vec::new() };
        let known = T::deserialize(MapAccessDeserializer::new(&mut sieve))?;
        Ok(Mapping { known, unknown: sieve.unknown })
    }
}

/// Passes `keys` on and holds the others back. `#[serde(flatten)]` would lose their lines.
struct Sieve<A> {
    map: A,
    keys: &'static [&'static str],
    unknown: Vec<Spanned<String>>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<Spanned<String>>()? {
            if self.keys.contains(&key.value.as_str()) {
                return seed.deserialize(key.value.into_deserializer()).map(Some);
            }
            self.map.next_value::<IgnoredAny>()?;
            self.unknown.push(key);
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
