//! Drops the escape sequences with which a program could reach beyond its screen: the clipboard,
//! file transfers, the palette, and reports that type text of its choosing.
//!
//! Sequences are passed on whole or not at all, so the real terminal is never left inside one.

const ESC: u8 = 0x1b;
const BEL: u8 = 0x07;
/// The first byte of the C1 controls in UTF-8.
const C1_LEAD: u8 = 0xc2;
const MAX_SEQUENCE: usize = 8 << 10;

#[derive(Default)]
pub struct Filter {
    state: State,
    sequence: Vec<u8>,
}

#[derive(Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Text,
    Lead,
    Escape,
    /// After `ESC %`.
    Encoding,
    /// After `ESC [`.
    Control,
    /// After `ESC ]`, or after the start of a string of another kind, which is never passed on.
    String {
        is_command: bool,
    },
    /// After an `ESC` in a string.
    StringEnd {
        is_command: bool,
    },
}

impl Filter {
    /// Appends to `output` what may be shown of `input`.
    pub fn pass(&mut self, input: &[u8], output: &mut Vec<u8>) {
        for &byte in input {
            self.state = self.next(self.state, byte, output);
        }
    }

    fn next(&mut self, state: State, byte: u8, output: &mut Vec<u8>) -> State {
        match (state, byte) {
            (State::String { is_command }, ESC) => return State::StringEnd { is_command },
            (_, ESC) if !matches!(state, State::StringEnd { .. }) => return State::Escape,
            (State::Text, C1_LEAD) => return State::Lead,
            (State::Text, _) => output.push(byte),
            (State::Lead, 0xa0..=0xbf) => output.extend([C1_LEAD, byte]),
            (State::Lead, 0x80..=0x9f) => {}
            (State::Lead, _) => return self.next(State::Text, byte, output),

            // Terminals act on a control character in a sequence, and then go on with the sequence.
            (State::Escape | State::Control, 0x07..=0x0f) => {
                output.push(byte);
                return state;
            }
            (State::Escape, b'[' | b']' | b'P' | b'X' | b'^' | b'_' | b'k') => {
                self.sequence.clear();
                return if byte == b'[' {
                    State::Control
                } else {
                    State::String { is_command: byte == b']' }
                };
            }
            // Once out of UTF-8, a terminal takes a single byte for the start of a sequence.
            (State::Escape, b'%') => return State::Encoding,
            (State::Escape, b' '..=b'~') => output.extend([ESC, byte]),
            (State::Control, b' '..=b'?') | (State::String { .. }, b' '..) => {
                if self.sequence.len() < MAX_SEQUENCE {
                    self.sequence.push(byte);
                }
                return state;
            }
            (State::Control, b'@'..=b'~') if self.is_harmless_control(byte) => {
                output.extend([ESC, b'['].iter().chain(&self.sequence).chain([&byte]));
            }
            (State::String { is_command: true }, BEL) => self.end_command(&[BEL], output),
            (State::StringEnd { is_command: true }, b'\\') => {
                self.end_command(&[ESC, byte], output)
            }
            (State::StringEnd { .. }, b'\\') => {}
            (State::StringEnd { .. }, _) => return self.next(State::Escape, byte, output),
            (State::String { .. }, b'\r' | b'\n') => output.push(byte),
            (State::Escape | State::Encoding | State::Control | State::String { .. }, _) => {}
        }
        State::Text
    }

    fn is_harmless_control(&self, last: u8) -> bool {
        let reports_title = last == b't' && !matches!(self.number(), Some(14 | 16 | 18 | 22 | 23));
        let prints = last == b'i';
        self.sequence.len() < MAX_SEQUENCE && !reports_title && !prints
    }

    fn end_command(&self, terminator: &[u8], output: &mut Vec<u8>) {
        let text = str::from_utf8(&self.sequence)
            .ok()
            .filter(|text| text.len() < MAX_SEQUENCE && !text.contains(char::is_control));
        let Some(text) = text else { return };
        let is_harmless = match self.number() {
            // Titles, links, prompt marks and colour resets.
            Some(0..=2 | 8 | 104 | 110..=112 | 133) => true,
            // Notifications and progress; with other numbers some terminals run programs.
            Some(9) => {
                text.starts_with("9;4;")
                    || !text
                        .get(2..)
                        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            }
            // Colours may be asked for. Setting them could make our own questions invisible.
            Some(4 | 10..=12) => {
                text.ends_with(";?")
                    && text.bytes().all(|byte| byte.is_ascii_digit() || b";?".contains(&byte))
            }
            _ => false,
        };
        if is_harmless {
            output.extend([ESC, b']'].iter().chain(&self.sequence).chain(terminator));
        }
    }

    /// The sequence's first parameter.
    fn number(&self) -> Option<u32> {
        str::from_utf8(self.sequence.split(|&byte| byte == b';').next()?).ok()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Byte by byte, as if every read had split a sequence.
    fn shown(input: &[u8]) -> Vec<u8> {
        let (mut filter, mut output) = (Filter::default(), Vec::new());
        for chunk in input.chunks(1) {
            filter.pass(chunk, &mut output);
        }
        output
    }

    #[test]
    fn what_programs_draw_with_passes_unchanged() {
        let screen = "a\r\n\x1b[1;31m£é\x1b[?1049h\x1b(B\x1b7\x1b]0;title\x07\x1b]8;;https://example.com\x1b\\\x1b]11;?\x07\x1b[18t";
        assert_eq!(shown(screen.as_bytes()), screen.as_bytes());
    }

    #[test]
    fn what_reaches_beyond_the_screen_is_dropped() {
        for sequence in [
            "\x1b]52;c;aGk=\x07",
            "\x1b]052;c;?\x1b\\",
            "\x1b]1337;File=x\x07",
            "\x1b]11;#000\x07",
            "\x1b[21t",
            "\x1b%@",
            "\x1b_Gt=f;L2V0Yw==\x1b\\",
            "\x1bP$qm\x1b\\",
        ] {
            assert_eq!(shown(format!("<{sequence}>").as_bytes()), b"<>", "{sequence:?}");
        }
    }

    #[test]
    fn no_mixture_of_pieces_forms_a_clipboard_request() {
        let pieces: [&[u8]; 14] = [
            b"\x1b", b"]", b"52;c;x", b"\x07", b"\xc2", b"\x9d", b"\n", b"\0", b"[", b"P", b"\\",
            b"0;", b"\x18", b"\x7f",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let input: Vec<u8> =
                (0..8).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect();
            let output = shown(&input);
            let holds = |needle: &[u8]| output.windows(needle.len()).any(|window| window == needle);
            assert!(!holds(b"\x1b]52") && !holds(b"\xc2\x9d") && !holds(b"\x1bP"), "{input:?}");
            assert!(
                output.windows(2).all(|pair| pair[0] != ESC || (b' '..=b'~').contains(&pair[1])),
                "{input:?}"
            );
        }
    }
}
