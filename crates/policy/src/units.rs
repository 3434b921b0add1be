//! Sizes and durations as people write them.

use std::time::Duration;

const UNITS: [(&str, u64); 8] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
];

/// Parses `4GiB`, `500 MB`, `1.5G` (as GiB) or a number of bytes.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let is_named =
        |name: &str| unit.eq_ignore_ascii_case(name) || unit.eq_ignore_ascii_case(&name[..1]);
    let factor = match unit {
        "" | "B" => Some(1),
        _ => UNITS.iter().find(|(name, _)| is_named(name)).map(|&(_, factor)| factor),
    };
    if let (Ok(count), Some(factor)) = (number.trim().parse::<f64>(), factor) {
        let bytes = count * factor as f64;
        if (1.0..(1u64 << 62) as f64).contains(&bytes) {
            return Ok(bytes as u64);
        }
    }
    Err(format!("`{text}` is not a size above zero, such as \"512MiB\" or \"4GiB\""))
}

/// Writes `bytes` in the largest unit that divides it.
pub fn format_size(bytes: u64) -> String {
    let (name, factor) =
        UNITS.into_iter().find(|(_, factor)| bytes.is_multiple_of(*factor)).unwrap_or(("B", 1));
    format!("{}{name}", bytes / factor)
}

/// Parses `90s`, `1h 30m`, `500ms` or a number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    match duration {
        Some(duration) if !duration.is_zero() && duration <= TEN_YEARS => Ok(duration),
        _ => Err(format!(
            "`{text}` is not a duration above zero and up to ten years, such as \"30s\" or \"10m\""
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, bytes) in [("4GiB", 4 << 30), ("500 mb", 500_000_000), ("1.5K", 1536), ("7", 7)]
        {
            assert_eq!(parse_size(text), Ok(bytes));
            assert_eq!(parse_size(&format_size(bytes)), Ok(bytes));
        }
        for text in ["", "0", "-1MiB", "GiB", "4 gigs", "1e30", "99999999999TiB", "1,5G"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations() {
        for (text, millis) in [("10m", 600_000), ("1m 1s", 61_000), ("0.5", 500), ("250ms", 250)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0", "-1", "soon", "inf", "1e18"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
