//! Splits PostgreSQL's SQL into tokens, far enough to find a query's clauses and its uses of `inh`.

#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) text: &'a str,
    pub(crate) start: usize,
    /// The brackets around it. A bracket has the depth of what surrounds it.
    pub(crate) depth: usize,
}

impl Token<'_> {
    pub(crate) fn is(&self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub(crate) fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// The name that it stands for, if it is an identifier.
    pub(crate) fn name(&self) -> Option<String> {
        match self.text.strip_prefix('"') {
            Some(quoted) => Some(quoted.strip_suffix('"')?.replace("\"\"", "\"")),
            None => starts_word(self.text.as_bytes()[0]).then(|| self.text.to_ascii_lowercase()),
        }
    }
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || byte >= 0x80
}

/// The tokens of one statement without its final semicolon, or what is wrong with it.
pub(crate) fn tokens(sql: &str) -> Result<Vec<Token<'_>>, &'static str> {
    const UNCLOSED: &str = "a quotation or a comment is not closed";
    const UNBALANCED: &str = "its brackets do not balance";
    let (mut tokens, mut start, mut depth) = (Vec::new(), 0, 0usize);
    while start < sql.len() {
        let rest = &sql[start..];
        let bytes = rest.as_bytes();
        let run = |from: usize, part: fn(u8) -> bool| {
            from + bytes[from..].iter().take_while(|&&b| part(b)).count()
        };
        let blank = match bytes {
            [b'-', b'-', ..] => run(2, |b| b != b'\n' && b != b'\r'),
            [b'/', b'*', ..] => comment_length(bytes).ok_or(UNCLOSED)?,
            _ => run(0, |b| b.is_ascii_whitespace()),
        };
        if blank > 0 {
            start += blank;
            continue;
        }
        let length = match bytes {
            [b'\'' | b'"', ..] => quoted_length(bytes, false).ok_or(UNCLOSED)?,
            [b'e' | b'E', b'\'', ..] => 1 + quoted_length(&bytes[1..], true).ok_or(UNCLOSED)?,
            [b'$', ..] => {
                let tag = rest
                    .get(..=run(1, |b| starts_word(b) || b.is_ascii_digit()))
                    .filter(|tag| tag.ends_with('$'));
                let tag = tag.ok_or("it has a parameter")?;
                rest[tag.len()..].find(tag).ok_or(UNCLOSED)? + 2 * tag.len()
            }
            [first, ..] if starts_word(*first) => {
                run(1, |b| starts_word(b) || b.is_ascii_digit() || b == b'$')
            }
            _ => run(0, |b| b.is_ascii_digit()).max(1),
        };
        if matches!(bytes[0], b')' | b']') {
            depth = depth.checked_sub(1).ok_or(UNBALANCED)?;
        }
        tokens.push(Token {
            text: &rest[..length],
            start,
            depth,
        });
        depth += usize::from(matches!(bytes[0], b'(' | b'['));
        start += length;
    }
    while tokens.pop_if(|token| token.is(";")).is_some() {}
    match tokens.as_slice() {
        _ if depth > 0 => Err(UNBALANCED),
        [] => Err("it is empty"),
        all if all.iter().any(|token| token.is(";")) => Err("it has more than one statement"),
        _ => Ok(tokens),
    }
}

fn quoted_length(bytes: &[u8], backslashes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        match *bytes.get(at)? {
            b'\\' if backslashes => at += 2,
            quote if quote == bytes[0] && bytes.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == bytes[0] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

/// Block comments nest.
fn comment_length(bytes: &[u8]) -> Option<usize> {
    let (mut at, mut open) = (2, 1);
    while open > 0 {
        match bytes.get(at..at + 2)? {
            b"/*" => (at, open) = (at + 2, open + 1),
            b"*/" => (at, open) = (at + 2, open - 1),
            _ => at += 1,
        }
    }
    Some(at)
}
