//! Who may call over HTTP, and how often.

use std::sync::Mutex;
use std::time::Instant;

use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use sandbox_sys::locked;
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq as _;

pub struct Token([u8; 32]);

impl Token {
    pub fn new(secret: &[u8]) -> Self {
        Self(Sha256::digest(secret).into())
    }

    /// Digests are compared, so the time tells nothing of the secret, not even its length.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let Some(value) = headers.get(AUTHORIZATION) else { return false };
        let Some((scheme, given)) = value.as_bytes().split_at_checked("Bearer ".len()) else {
            return false;
        };
        scheme.eq_ignore_ascii_case(b"Bearer ") && self.0.ct_eq(&Self::new(given).0).into()
    }
}

/// Allows `rate` events a second, and as many at once. A rate of 0 allows all.
pub struct Bucket {
    rate: f64,
    /// How much was used, and when.
    level: Mutex<(f64, Instant)>,
}

impl Bucket {
    pub fn new(rate: u32) -> Self {
        Self { rate: rate.into(), level: Mutex::new((0.0, Instant::now())) }
    }

    pub fn take(&self, now: Instant) -> bool {
        let mut level = locked(&self.level);
        let used = (level.0 - now.duration_since(level.1).as_secs_f64() * self.rate).max(0.0);
        let has_room = used + 1.0 <= self.rate;
        *level = (if has_room { used + 1.0 } else { used }, now);
        has_room || self.rate == 0.0
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bucket_refills_at_its_rate_and_holds_one_seconds_worth() {
        let (bucket, start) = (Bucket::new(4), Instant::now());
        let taken = |after: u64| {
            (0..10).filter(|_| bucket.take(start + Duration::from_millis(after))).count()
        };
        assert_eq!([0, 125, 500, 60_000].map(taken), [4, 0, 2, 4]);
        assert!(Bucket::new(0).take(start));
    }
}
