//! Terminals: white space, comments, symbols, keywords, names and literals.

use super::ast::{Expr, Kind, Name, Offset, Qualifier};
use super::{MAX_NESTING, Parser};
use crate::fault::{Fault, Static};
use vdb_xdm::names::{collapse, is_name_char, is_name_start, is_space, is_xml_char};

/// The NCName that `text` starts with, or "".
pub(super) fn leading_name(text: &str) -> &str {
    if !text.starts_with(is_name_start) {
        return "";
    }
    &text[..text.find(|c| !is_name_char(c)).unwrap_or(text.len())]
}

/// The length of the comment that `text` starts with, if it is closed.
fn comment_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut open, mut index) = (0, 0);
    loop {
        match bytes.get(index..index + 2)? {
            b"(:" => open += 1,
            b":)" => open -= 1,
            _ => {
                index += 1;
                continue;
            }
        }
        index += 2;
        if open == 0 {
            return Some(index);
        }
    }
}

impl<'a> Parser<'a> {
    pub(super) fn rest(&self) -> &'a str {
        &self.text[self.position..]
    }

    pub(super) fn offset(&self) -> Offset {
        self.base + self.position as Offset
    }

    /// The offset of the next token.
    pub(super) fn here(&mut self) -> Offset {
        self.skip();
        self.offset()
    }

    pub(super) fn fail<T>(&self, message: impl Into<String>) -> Static<T> {
        Err(Fault::new("XPST0003", message, self.offset()))
    }

    pub(super) fn expected<T>(&self, what: &str) -> Static<T> {
        let rest = self.rest();
        let found = match (rest.chars().next(), leading_name(rest)) {
            (None, _) => "the end of the query".into(),
            _ if rest.starts_with("(:") && comment_length(rest).is_none() => {
                "a comment that is not closed".into()
            }
            (Some(c), "") => format!("\"{c}\""),
            (_, name) => format!("\"{name}\""),
        };
        self.fail(format!("expected {what}, found {found}"))
    }

    /// Counts one more level of nesting, which the enclosing `nested` call takes back.
    pub(super) fn deepen(&mut self) -> Static<()> {
        self.depth += 1;
        if self.depth > MAX_NESTING {
            let message = format!("expressions are nested more than {MAX_NESTING} deep");
            return Err(Fault::new("XPDY0130", message, self.offset()));
        }
        Ok(())
    }

    pub(super) fn nested<T>(&mut self, parse: fn(&mut Self) -> Static<T>) -> Static<T> {
        let depth = self.depth;
        self.deepen()?;
        let result = crate::stack::with_room(|| parse(self));
        self.depth = depth;
        result
    }

    /// Skips white space and comments. An unclosed comment stays, to fail as the next token.
    pub(super) fn skip(&mut self) {
        loop {
            self.skip_space();
            match self
                .rest()
                .starts_with("(:")
                .then(|| comment_length(self.rest()))
            {
                Some(Some(length)) => self.position += length,
                _ => return,
            }
        }
    }

    /// Skips white space only, and says whether there was any.
    pub(super) fn skip_space(&mut self) -> bool {
        let length = self.rest().len() - self.rest().trim_start_matches(is_space).len();
        self.position += length;
        length > 0
    }

    /// Takes `text` if it comes next, with nothing skipped.
    pub(super) fn eat_raw(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text);
        if found {
            self.position += text.len();
        }
        found
    }

    /// Takes a keyword or a symbol if it comes next.
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.skip();
        let rest = self.rest();
        if !rest.starts_with(token) || rest.starts_with("(:") {
            return false;
        }
        if token.as_bytes()[0].is_ascii_alphabetic() {
            let after = &rest[token.len()..];
            let is_prefix = after
                .strip_prefix(':')
                .is_some_and(|local| local.starts_with(is_name_start));
            if is_prefix || after.starts_with(is_name_char) {
                return false;
            }
        }
        self.position += token.len();
        true
    }

    /// Takes all of `tokens`, or none.
    pub(super) fn eat_all(&mut self, tokens: &[&str]) -> bool {
        self.skip();
        let start = self.position;
        let found = tokens.iter().all(|token| self.eat(token));
        if !found {
            self.position = start;
        }
        found
    }

    pub(super) fn sees(&mut self, tokens: &[&str]) -> bool {
        self.look_ahead(|parser| parser.eat_all(tokens))
    }

    pub(super) fn look_ahead(&mut self, test: impl FnOnce(&mut Self) -> bool) -> bool {
        self.skip();
        let start = self.position;
        let found = test(self);
        self.position = start;
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Static<()> {
        if self.eat(token) {
            Ok(())
        } else {
            self.expected(&format!("\"{token}\""))
        }
    }

    /// Takes one of two keywords, and says whether it was the first.
    pub(super) fn either(&mut self, first: &str, second: &str) -> Static<bool> {
        if self.eat(first) {
            Ok(true)
        } else if self.eat(second) {
            Ok(false)
        } else {
            self.expected(&format!("\"{first}\" or \"{second}\""))
        }
    }

    /// One or more of something, separated by commas.
    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Static<T>,
    ) -> Static<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list that may be empty, and the symbol that closes it.
    pub(super) fn list_until<T>(
        &mut self,
        close: &str,
        item: impl FnMut(&mut Self) -> Static<T>,
    ) -> Static<Vec<T>> {
        if self.eat(close) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.expect(close)?;
        Ok(items)
    }

    pub(super) fn raw_ncname(&mut self) -> Static<String> {
        let name = leading_name(self.rest());
        if name.is_empty() {
            return self.expected("a name");
        }
        self.position += name.len();
        Ok(name.into())
    }

    pub(super) fn ncname(&mut self) -> Static<String> {
        self.skip();
        self.raw_ncname()
    }

    /// `local` or `prefix:local`, with nothing skipped.
    pub(super) fn raw_qname(&mut self) -> Static<Name> {
        let at = self.offset();
        let first = self.raw_ncname()?;
        if self
            .rest()
            .strip_prefix(':')
            .is_some_and(|local| local.starts_with(is_name_start))
        {
            self.position += 1;
            return Ok(Name {
                qualifier: Qualifier::Prefix(first),
                local: self.raw_ncname()?,
                at,
            });
        }
        Ok(Name {
            qualifier: Qualifier::None,
            local: first,
            at,
        })
    }

    pub(super) fn name(&mut self) -> Static<Name> {
        let at = self.here();
        self.raw_name(at)
    }

    pub(super) fn raw_name(&mut self, at: Offset) -> Static<Name> {
        match self.braced_uri()? {
            Some(uri) => Ok(Name {
                qualifier: Qualifier::Uri(uri),
                local: self.raw_ncname()?,
                at,
            }),
            None => self.raw_qname(),
        }
    }

    pub(super) fn variable(&mut self) -> Static<Name> {
        self.expect("$")?;
        self.name()
    }

    pub(super) fn braced_uri(&mut self) -> Static<Option<String>> {
        if !self.eat_raw("Q{") {
            return Ok(None);
        }
        let mut uri = String::new();
        while !self.eat_raw("}") {
            if self.rest().starts_with('{') {
                return self.expected("\"}\"");
            }
            uri.push(self.character("\"}\"")?);
        }
        Ok(Some(collapse(&uri).into()))
    }

    /// The next character, or the one that a reference stands for. `closer` names what must come before the end.
    pub(super) fn character(&mut self, closer: &str) -> Static<char> {
        let Some(c) = self.rest().chars().next() else {
            return self.expected(closer);
        };
        if c != '&' {
            self.position += c.len_utf8();
            return Ok(c);
        }
        let body = &self.rest()[1..];
        let body = &body[..body
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '#')
            .unwrap_or(body.len())];
        let number = |digits: &str, radix| {
            (!digits.is_empty() && digits.chars().all(|c| c.is_digit(radix))).then(|| {
                u32::from_str_radix(digits, radix)
                    .ok()
                    .and_then(char::from_u32)
                    .filter(|&c| is_xml_char(c))
            })
        };
        let resolved = match body {
            "lt" => Some(Some('<')),
            "gt" => Some(Some('>')),
            "amp" => Some(Some('&')),
            "quot" => Some(Some('"')),
            "apos" => Some(Some('\'')),
            _ => match body.strip_prefix("#x") {
                Some(digits) => number(digits, 16),
                None => body.strip_prefix('#').and_then(|digits| number(digits, 10)),
            },
        };
        match resolved.filter(|_| self.rest()[1 + body.len()..].starts_with(';')) {
            Some(Some(c)) => {
                self.position += body.len() + 2;
                Ok(c)
            }
            Some(None) => Err(Fault::new(
                "XQST0090",
                format!("&{body}; is not an XML character"),
                self.offset(),
            )),
            None => {
                self.fail("\"&\" starts no known reference; write &amp; for the character itself")
            }
        }
    }

    pub(super) fn sees_string(&mut self) -> bool {
        self.skip();
        self.rest().starts_with(['"', '\''])
    }

    pub(super) fn string(&mut self) -> Static<String> {
        if !self.sees_string() {
            return self.expected("a string");
        }
        let quote = &self.rest()[..1];
        self.position += 1;
        let mut value = String::new();
        loop {
            if !self.eat_raw(quote) {
                value.push(self.character("the closing quote")?);
            } else if self.eat_raw(quote) {
                value.push_str(quote);
            } else {
                return Ok(value);
            }
        }
    }

    pub(super) fn uri(&mut self) -> Static<String> {
        Ok(collapse(&self.string()?).into())
    }

    pub(super) fn digits(&mut self) -> &'a str {
        let rest = self.rest();
        let length = rest.bytes().take_while(u8::is_ascii_digit).count();
        self.position += length;
        &rest[..length]
    }

    pub(super) fn sees_number(&mut self) -> bool {
        self.skip();
        let rest = self.rest();
        rest.strip_prefix('.')
            .unwrap_or(rest)
            .starts_with(|c: char| c.is_ascii_digit())
    }

    pub(super) fn number(&mut self) -> Static<Expr> {
        let (at, start) = (self.offset(), self.position);
        let mut kind: fn(String) -> Kind = Kind::Integer;
        self.digits();
        if self.eat_raw(".") {
            self.digits();
            kind = Kind::Decimal;
        }
        if self.eat_raw("e") || self.eat_raw("E") {
            let _ = self.eat_raw("+") || self.eat_raw("-");
            if self.digits().is_empty() {
                return self.expected("the digits of an exponent");
            }
            kind = Kind::Double;
        }
        if self.rest().starts_with(is_name_start) {
            return self.expected("a space after the number");
        }
        Ok(Expr {
            kind: kind(self.text[start..self.position].into()),
            at,
        })
    }

    /// The text up to `end`, which is taken too.
    pub(super) fn until(&mut self, end: &str) -> Static<&'a str> {
        let Some((text, _)) = self.rest().split_once(end) else {
            return self.fail(format!("\"{end}\" is missing"));
        };
        self.position += text.len() + end.len();
        Ok(text)
    }
}
