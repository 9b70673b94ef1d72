//! JSON's syntax. The functions need what `serde_json` hides: strings and numbers as they are
//! written, and unpaired surrogates.

use vdb_xdm::{Error, Result, err, names};

pub(super) const SHORT_ESCAPES: [(char, char); 8] = [
    ('"', '"'),
    ('\\', '\\'),
    ('/', '/'),
    ('b', '\u{8}'),
    ('f', '\u{C}'),
    ('n', '\n'),
    ('r', '\r'),
    ('t', '\t'),
];

/// A scalar as it is written, or the start of a container.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value<'a> {
    Null,
    Boolean(bool),
    Number(&'a str),
    String(&'a str),
    Array,
    Object,
}

pub(super) struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    just_opened: bool,
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Self {
        Self {
            text,
            rest: text.strip_prefix('\u{FEFF}').unwrap_or(text),
            just_opened: false,
        }
    }

    fn expected(&self, what: &str) -> Error {
        let position = self.text[..self.text.len() - self.rest.len()]
            .chars()
            .count()
            + 1;
        err!(
            FOJS0001,
            "invalid JSON: expected {what} at character {position}"
        )
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start_matches(names::is_space);
        self.rest
            .strip_prefix(token)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    pub fn finish(&mut self) -> Result<()> {
        if self.eat("") && self.rest.is_empty() {
            Ok(())
        } else {
            Err(self.expected("the end"))
        }
    }

    pub fn value(&mut self) -> Result<Value<'a>> {
        if self.eat("\"") {
            return self.string().map(Value::String);
        }
        let words = [
            ("{", Value::Object),
            ("[", Value::Array),
            ("true", Value::Boolean(true)),
            ("false", Value::Boolean(false)),
            ("null", Value::Null),
        ];
        if let Some((_, value)) = words.into_iter().find(|(word, _)| self.eat(word)) {
            self.just_opened = matches!(value, Value::Object | Value::Array);
            return Ok(value);
        }
        let after = after_number(self.rest).ok_or_else(|| self.expected("a value"))?;
        let raw = &self.rest[..self.rest.len() - after.len()];
        self.rest = after;
        Ok(Value::Number(raw))
    }

    /// In an array: whether a value comes next.
    pub fn next_member(&mut self) -> Result<bool> {
        self.continues("]")
    }

    /// In an object: the key, as it is written, of the value that comes next.
    pub fn next_key(&mut self) -> Result<Option<&'a str>> {
        if !self.continues("}")? {
            return Ok(None);
        }
        let key = if self.eat("\"") {
            self.string()?
        } else {
            return Err(self.expected("a key"));
        };
        if self.eat(":") {
            Ok(Some(key))
        } else {
            Err(self.expected("\":\""))
        }
    }

    fn continues(&mut self, closer: &str) -> Result<bool> {
        let is_first = std::mem::take(&mut self.just_opened);
        if self.eat(closer) {
            Ok(false)
        } else if is_first || self.eat(",") {
            Ok(true)
        } else {
            Err(self.expected(&format!("\",\" or \"{closer}\"")))
        }
    }

    fn string(&mut self) -> Result<&'a str> {
        let start = self.rest;
        loop {
            let plain = self
                .rest
                .bytes()
                .take_while(|&b| b >= b' ' && b != b'"' && b != b'\\')
                .count();
            self.rest = &self.rest[plain..];
            if let Some(after) = self.rest.strip_prefix('"') {
                let raw = &start[..start.len() - self.rest.len()];
                self.rest = after;
                return Ok(raw);
            }
            let escape = next_code(self.rest).filter(|_| self.rest.starts_with('\\'));
            let (_, length) =
                escape.ok_or_else(|| self.expected("a character, an escape or '\"'"))?;
            self.rest = &self.rest[length..];
        }
    }
}

fn after_digits(text: &str) -> Option<&str> {
    Some(text.trim_start_matches(|c: char| c.is_ascii_digit()))
        .filter(|rest| rest.len() < text.len())
}

fn after_number(text: &str) -> Option<&str> {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let mut rest = unsigned
        .strip_prefix('0')
        .or_else(|| after_digits(unsigned))?;
    if let Some(fraction) = rest.strip_prefix('.') {
        rest = after_digits(fraction)?;
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        rest = after_digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent))?;
    }
    Some(rest)
}

/// The code point that a string's text starts with, and the length of its spelling. `None` at the
/// end, or at a malformed escape.
pub(super) fn next_code(text: &str) -> Option<(u32, usize)> {
    let unit = |text: &str| {
        let digits = text
            .strip_prefix("\\u")?
            .get(..4)
            .filter(|digits| !digits.starts_with('+'))?;
        u32::from_str_radix(digits, 16).ok()
    };
    let Some(escape) = text.strip_prefix('\\') else {
        return text.chars().next().map(|c| (c as u32, c.len_utf8()));
    };
    if let Some((_, c)) = SHORT_ESCAPES
        .iter()
        .find(|(letter, _)| escape.starts_with(*letter))
    {
        return Some((*c as u32, 2));
    }
    Some(match (unit(text)?, unit(&text[6..])) {
        (high @ 0xD800..0xDC00, Some(low @ 0xDC00..0xE000)) => {
            (0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), 12)
        }
        (code, _) => (code, 6),
    })
}
