//! Counts brackets before parsing, to spare the parser its costliest inputs.
//!
//! Brackets in strings, comments and regular expressions don't count. Sometimes only a parser can tell
//! whether a `/` divides or starts a regular expression, and so where the strings are. From such a
//! place on, the count assumes the worst.

/// An expression follows these.
const OPERATOR_WORDS: [&[u8]; 16] = [
    b"break",
    b"case",
    b"continue",
    b"debugger",
    b"default",
    b"delete",
    b"do",
    b"else",
    b"extends",
    b"in",
    b"instanceof",
    b"new",
    b"return",
    b"throw",
    b"typeof",
    b"void",
];
/// A statement follows the parentheses after these.
const HEADING_WORDS: [&[u8]; 4] = [b"for", b"if", b"while", b"with"];
/// These may be keywords or variables.
const AMBIGUOUS_WORDS: [&[u8]; 3] = [b"await", b"of", b"yield"];
const LINE_ENDS: [&[u8]; 4] = [b"\n", b"\r", "\u{2028}".as_bytes(), "\u{2029}".as_bytes()];

#[derive(Default)]
pub struct Nesting {
    pub deepest: usize,
    /// Each punctuation mark counts once for every parenthesis around it.
    pub parenthesis_weight: usize,
    open: Vec<Open>,
    parentheses: usize,
}

enum Open {
    Parenthesis {
        once_closed: After,
    },
    Bracket,
    /// The `${` of a template.
    Substitution,
}

/// What came last, which decides what a `/` means.
#[derive(Clone, Copy, PartialEq)]
enum After {
    Operator,
    Value,
    /// A value, and then perhaps the end of a statement with no semicolon.
    ValueAndLineEnd,
    Heading,
    /// A `.` or a `#`, after which a keyword may be a mere name.
    Dot,
    /// Outside ASCII: a letter, or perhaps a space.
    Foreign,
    Ambiguous,
}

impl Nesting {
    pub fn of(code: &str) -> Self {
        let mut nesting = Self::default();
        let (mut rest, mut after) = (code.as_bytes(), After::Operator);
        while let Some(next) = nesting.token(rest, after) {
            nesting.deepest = nesting.deepest.max(nesting.open.len());
            nesting.weigh(rest[0]);
            (rest, after) = next;
        }
        // What is left can't be read for certain, so every `(` in it opens and none closes.
        for &byte in rest {
            nesting.parentheses += usize::from(byte == b'(');
            nesting.weigh(byte);
        }
        nesting
    }

    fn weigh(&mut self, byte: u8) {
        if byte.is_ascii_punctuation() {
            self.parenthesis_weight += self.parentheses;
        }
    }

    /// Reads one token, and gives the text after it. Gives `None` at the end, and where the meaning is ambiguous.
    fn token<'t>(&mut self, text: &'t [u8], after: After) -> Option<(&'t [u8], After)> {
        let after_line_end = if after == After::Value { After::ValueAndLineEnd } else { after };
        Some(match text {
            [] | [b'<', b'!', b'-', b'-', ..] | [b'-', b'-', b'>', ..] | [b'#', b'!', ..] => return None,
            [b'\n' | b'\r', rest @ ..] => (rest, after_line_end),
            [b' ' | b'\t' | 0x0b | 0x0c, rest @ ..] => (rest, after),
            [b'/', b'/', rest @ ..] => (past_first(rest, &LINE_ENDS)?, after_line_end),
            [b'/', b'*', rest @ ..] => (past_first(rest, &[b"*/"])?, after_line_end),
            [b'/', rest @ ..] => match after {
                After::Operator => (past_regular_expression(rest)?, After::Value),
                After::Value => (rest, After::Operator),
                _ => return None,
            },
            [quote @ (b'\'' | b'"'), rest @ ..] => (past_unescaped(rest, &[&[*quote]])?.1, After::Value),
            [b'`', rest @ ..] => self.template_text(rest)?,
            [b'(', rest @ ..] => {
                let once_closed = match after {
                    After::Heading => After::Operator,
                    After::Ambiguous | After::Foreign => After::Ambiguous,
                    _ => After::Value,
                };
                self.open.push(Open::Parenthesis { once_closed });
                self.parentheses += 1;
                (rest, After::Operator)
            }
            [b'[' | b'{', rest @ ..] => {
                self.open.push(Open::Bracket);
                (rest, After::Operator)
            }
            [closer @ (b')' | b']' | b'}'), rest @ ..] => match self.open.pop()? {
                Open::Parenthesis { once_closed } => {
                    self.parentheses -= 1;
                    (rest, once_closed)
                }
                Open::Substitution => self.template_text(rest)?,
                Open::Bracket => (rest, if *closer == b']' { After::Value } else { After::Ambiguous }),
            },
            [b'.' | b'#', rest @ ..] => (rest, After::Dot),
            [b'+', b'+', rest @ ..] | [b'-', b'-', rest @ ..] => (rest, After::Ambiguous),
            [0x80..=0xff, rest @ ..] => (rest, After::Foreign),
            [byte, rest @ ..] if !is_in_word(*byte) => (rest, After::Operator),
            _ => {
                let (word, rest) = text.split_at(text.iter().take_while(|&&byte| is_in_word(byte)).count());
                (rest, after_word(word, after))
            }
        })
    }

    fn template_text<'t>(&mut self, text: &'t [u8]) -> Option<(&'t [u8], After)> {
        let (end, rest) = past_unescaped(text, &[b"`", b"${"])?;
        if end == b"`" {
            return Some((rest, After::Value));
        }
        self.open.push(Open::Substitution);
        Some((rest, After::Operator))
    }
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$')
}

fn after_word(word: &[u8], before: After) -> After {
    let as_keyword = match word {
        _ if OPERATOR_WORDS.contains(&word) => After::Operator,
        _ if HEADING_WORDS.contains(&word) => After::Heading,
        _ if AMBIGUOUS_WORDS.contains(&word) => After::Ambiguous,
        _ => return After::Value,
    };
    if matches!(before, After::Dot | After::Foreign) { After::Ambiguous } else { as_keyword }
}

fn past_first<'t>(text: &'t [u8], ends: &[&[u8]]) -> Option<&'t [u8]> {
    (0..text.len()).find_map(|at| ends.iter().find_map(|end| text[at..].strip_prefix(*end)))
}

/// Which of `ends` comes first with no backslash before it, and the text that follows.
fn past_unescaped<'t, 'e>(mut text: &'t [u8], ends: &[&'e [u8]]) -> Option<(&'e [u8], &'t [u8])> {
    loop {
        if let Some(end) = ends.iter().find(|end| text.starts_with(end)) {
            return Some((end, &text[end.len()..]));
        }
        text = text.get(if *text.first()? == b'\\' { 2 } else { 1 }..)?;
    }
}

fn past_regular_expression(mut text: &[u8]) -> Option<&[u8]> {
    loop {
        match past_unescaped(text, &[b"/", b"["])? {
            (b"/", rest) => return Some(rest),
            (_, class) => text = past_unescaped(class, &[b"]"])?.1,
        }
    }
}
