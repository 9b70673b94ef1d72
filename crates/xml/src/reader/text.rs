//! Character data and the references in it.

use super::{Event, Frame, Reader, Slice};
use crate::chars::{push_with_line_feeds, skip_space};
use crate::entity::{EntityValue, Reference, check_nesting};
use crate::error::{Error, Result};
use crate::limits;

/// Indentation is shorter than this, and is over before a vector search would have started.
const SHORT_TEXT: usize = 4;

impl Reader<'_> {
    /// Reads the text at `at`. `None` if it yields no characters.
    #[inline]
    pub(super) fn characters(&mut self) -> Result<Option<Event>> {
        let bytes = &self.window.as_bytes()[..self.limit];
        let mut end = self.at;
        while end < self.at + SHORT_TEXT && matches!(bytes.get(end), Some(b'\n' | b' ' | b'\t')) {
            end += 1;
        }
        if bytes.get(end) != Some(&b'<') {
            end = next_stop(bytes, end);
        }
        if self.has_cr || self.open.is_empty() || bytes.get(end).is_some_and(|&byte| byte != b'<') {
            return self
                .rewritten_characters()
                .map_err(|error| self.locate(self.at, error));
        }
        self.value = Slice {
            start: self.at,
            end,
            rewritten: false,
        };
        self.at = end;
        Ok(Some(Event::Text))
    }

    #[inline(never)]
    fn rewritten_characters(&mut self) -> Result<Option<Event>> {
        if self.open.is_empty() {
            self.at = skip_space(&self.window.as_bytes()[..self.limit], self.at);
            if self.at < self.limit && self.window.as_bytes()[self.at] != b'<' {
                let side = if self.seen_root { "after" } else { "before" };
                return Err(Error::malformed(format!("text {side} the root element")));
            }
            return Ok(None);
        }
        self.scratch.clear();
        loop {
            let bytes = &self.window.as_bytes()[..self.limit];
            let stop = next_stop(bytes, self.at);
            if self.has_cr {
                push_with_line_feeds(&mut self.scratch, &self.window[self.at..stop]);
            } else {
                self.scratch.push_str(&self.window[self.at..stop]);
            }
            self.at = stop;
            match bytes[stop..] {
                [b']', b']', b'>', ..] => {
                    return Err(Error::malformed("\"]]>\" outside a CDATA section")
                        .with_hint("Write it as \"]]&gt;\"."));
                }
                [b']', ..] => {
                    self.scratch.push(']');
                    self.at += 1;
                }
                [b'&', ..] => {
                    if !self.append_reference()? {
                        break;
                    }
                }
                _ => break,
            }
        }
        self.value = Slice {
            start: 0,
            end: self.scratch.len(),
            rewritten: true,
        };
        Ok((!self.scratch.is_empty()).then_some(Event::Text))
    }

    /// Appends the reference at `at` if it stands for plain characters. Otherwise the text ends
    /// here, and if it has not begun, the reader enters the entity.
    fn append_reference(&mut self) -> Result<bool> {
        let (reference, length) = Reference::parse(&self.window[self.at..self.limit])?;
        let name = match reference {
            Reference::Char(c) => {
                self.scratch.push(c);
                self.at += length;
                return Ok(true);
            }
            Reference::Entity(name) => name,
        };
        let loaded;
        let text = match self.expander.general(self.dtd.as_deref(), name)? {
            EntityValue::External { system, base } => {
                (loaded, _) = self.expander.load(system, base)?.ok_or_else(|| {
                    Error::malformed(format!(
                        "entity \"{name}\" needs \"{system}\", which is out of reach"
                    ))
                    .with_hint("An entity can only be a file in the attached folder.")
                })?;
                &loaded
            }
            EntityValue::Internal(text) => text,
            EntityValue::Unparsed => return Ok(false),
        };
        if next_stop(text.as_bytes(), 0) == text.len() {
            self.expander.charge_reference(text)?;
            if self.scratch.len() > limits::TOKEN_BYTES {
                return Err(Error::limit(
                    "the size in bytes of a text",
                    limits::TOKEN_BYTES,
                ));
            }
            self.scratch.push_str(text);
            self.at += length;
            return Ok(true);
        }
        if self.scratch.is_empty() {
            check_nesting(name, self.frames.iter().map(|frame| frame.entity.as_str()))?;
            self.expander.charge_reference(text)?;
            self.frames.push(Frame {
                entity: name.to_owned(),
                window: std::mem::replace(&mut self.window, String::from(&**text)),
                at: self.at + length,
                limit: self.limit,
                has_cr: self.has_cr,
                depth: self.open.len(),
                reference_start: self.at,
            });
            (self.at, self.start, self.limit, self.has_cr) = (0, 0, self.window.len(), false);
        }
        Ok(false)
    }

    pub(super) fn leave_entity(&mut self) -> Result<()> {
        if let Some(frame) = self
            .frames
            .last()
            .filter(|frame| frame.depth != self.open.len())
        {
            return Err(self.fault(
                0,
                format!("entity \"{}\" leaves an element open", frame.entity),
            ));
        }
        if let Some(frame) = self.frames.pop() {
            self.window = frame.window;
            (self.at, self.start, self.limit, self.has_cr) =
                (frame.at, frame.at, frame.limit, frame.has_cr);
        }
        Ok(())
    }
}

/// The first byte from `at` on that ends a run of plain characters.
#[inline]
fn next_stop(bytes: &[u8], at: usize) -> usize {
    memchr::memchr3(b'<', b'&', b']', &bytes[at..]).map_or(bytes.len(), |found| at + found)
}
