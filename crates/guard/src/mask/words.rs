//! What a name says about its value, and whether a word was made by a machine.

/// Anywhere in a name.
const SECRET_PARTS: &str = "pass pwd secret token key credential private mnemonic";
/// As a word of a name.
const SECRET_WORDS: &str = "auth authorization bearer code cookie cvc cvv jwt otp pat pin pincode \
    psk pw salt seed sig signature totp";
/// A name that ends in one of these is about a secret, and does not hold it.
const ABOUT_A_SECRET: &str = "age algorithm days driver endpoint env expiration expires expiry \
    file host hours in keyfile length level lifetime limit minutes mode ms path port registry \
    rounds seconds server size timeout ttl type uri url";

/// Whether `word` is in a list with spaces between its entries.
pub fn listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry == word)
}

pub fn sounds_secret(name: &str) -> bool {
    let words: Vec<_> = runs(name).flat_map(pieces).map(str::to_ascii_lowercase).collect();
    if words.last().is_some_and(|last| listed(ABOUT_A_SECRET, last))
        || words.iter().any(|word| word == "max" || word == "min")
    {
        return false;
    }
    let name = name.to_ascii_lowercase();
    SECRET_PARTS.split(' ').any(|part| name.contains(part))
        || words.iter().any(|word| listed(SECRET_WORDS, word))
}

/// Whether `text` has a UUID, or `shortest` or more letters and digits that do not read as words.
pub fn looks_random(text: &str, shortest: usize) -> bool {
    for hex in text.split(|c: char| !c.is_ascii_hexdigit() && c != '-') {
        if hex.bytes().filter(u8::is_ascii_hexdigit).count() >= 24 {
            return true;
        }
    }
    for run in runs(text).filter(|run| run.len() >= shortest) {
        let pieces = pieces(run);
        let numbers = pieces.iter().filter(|piece| is_digits(piece)).count();
        let has_one_case = run == run.to_ascii_uppercase() || run == run.to_ascii_lowercase();
        // Chance seldom makes long pieces. Names are let off, since they string short words together.
        let word_length = if run.len() >= 16 && shortest < 16 { 5 } else { 3 };
        if (pieces.len() >= 4 && pieces.len() * word_length > run.len())
            || (run.len() >= 16 && (numbers >= 2 || (numbers == 1 && has_one_case)))
            || pieces.iter().any(|piece| piece.len() > if is_digits(piece) { 9 } else { 24 })
        {
            return true;
        }
    }
    false
}

/// Words, with only the given punctuation between them.
pub fn is_plain(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
        && !looks_random(text, 10)
}

pub fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The stretches of letters and digits.
pub fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

/// Cuts a run such as `myAPIKey2` into `my`, `API`, `Key` and `2`.
fn pieces(run: &str) -> Vec<&str> {
    let (bytes, mut pieces, mut start) = (run.as_bytes(), Vec::new(), 0);
    for at in 1..bytes.len() {
        let (last, this) = (bytes[at - 1], bytes[at]);
        let lower_follows = bytes.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if last.is_ascii_digit() != this.is_ascii_digit()
            || (this.is_ascii_uppercase() && (last.is_ascii_lowercase() || lower_follows))
        {
            pieces.push(&run[start..at]);
            start = at;
        }
    }
    pieces.push(&run[start..]);
    pieces
}
