//! What starts with `<!` or `<?`. These may contain `<`, so they can outrun the window.

use std::path::PathBuf;
use std::sync::Arc;

use memchr::memmem;

use super::{Event, Reader, Slice};
use crate::chars::push_with_line_feeds;
use crate::dtd::{self, Dtd};
use crate::error::Result;
use crate::input::Declaration;

/// The last DTD read, for the next document that declares it in the same words.
pub(super) struct SharedDtd {
    doctype: String,
    folder: PathBuf,
    consulted: Vec<PathBuf>,
    dtd: Arc<Dtd>,
}

impl Reader<'_> {
    /// The document's `<!DOCTYPE …>` as it is written. It is known from the root's start tag on.
    pub fn doctype(&self) -> Option<&str> {
        self.dtd
            .as_ref()
            .and(self.shared_dtd.as_ref())
            .map(|shared| shared.doctype.as_str())
    }

    /// Reads the byte-order mark and the XML declaration.
    pub(super) fn declaration(&mut self) -> Result<()> {
        self.fill()?;
        if self.window.starts_with('\u{feff}') {
            self.at = '\u{feff}'.len_utf8();
        }
        if self.at >= self.limit {
            self.fill()?;
        }
        match Declaration::parse(&self.window[self.at..]) {
            Ok(None) => {}
            Ok(Some(declaration)) if declaration.version.is_some() => {
                self.expander.standalone = declaration.standalone == Some("yes");
                self.at += declaration.length;
            }
            _ => return Err(self.locate(0, Declaration::malformed())),
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn markup(&mut self) -> Result<Option<Event>> {
        let rest = &self.window[self.at..];
        if rest.starts_with("<?") {
            let body = self.delimited("<?", "?>", "processing instruction")?;
            let (target, data) = dtd::split_instruction(&self.window[body.start..body.end])
                .map_err(|error| self.locate(self.start, error))?;
            self.target = Slice {
                end: body.start + target.len(),
                ..body
            };
            self.set_value(Slice {
                start: body.end - data.len(),
                ..body
            });
            Ok(Some(Event::Instruction))
        } else if rest.starts_with("<!--") {
            let body = self.delimited("<!--", "-->", "comment")?;
            dtd::check_comment(&self.window[body.start..body.end])
                .map_err(|error| self.locate(self.start, error))?;
            self.set_value(body);
            Ok(Some(Event::Comment))
        } else if rest.starts_with("<![CDATA[") && !self.open.is_empty() {
            let body = self.delimited("<![CDATA[", "]]>", "CDATA section")?;
            self.set_value(body);
            Ok((body.start < body.end).then_some(Event::Text))
        } else if rest.starts_with("<!DOCTYPE") && !self.seen_root && self.dtd.is_none() {
            self.read_doctype()?;
            Ok(None)
        } else {
            Err(self.fault(self.at, "this markup is not allowed here"))
        }
    }

    /// Moves past the construct at `at`, and returns what is between its delimiters.
    fn delimited(&mut self, open: &str, close: &str, what: &str) -> Result<Slice> {
        loop {
            let start = self.at + open.len();
            if let Some(length) = memmem::find(&self.window.as_bytes()[start..], close.as_bytes()) {
                self.at = start + length + close.len();
                return Ok(Slice {
                    start,
                    end: start + length,
                    rewritten: false,
                });
            }
            if !self.fill()? {
                return Err(self.fault(self.at, format!("the {what} is not closed")));
            }
        }
    }

    fn set_value(&mut self, value: Slice) {
        self.value = value;
        if self.has_cr {
            self.scratch.clear();
            push_with_line_feeds(&mut self.scratch, &self.window[value.start..value.end]);
            self.value = Slice {
                start: 0,
                end: self.scratch.len(),
                rewritten: true,
            };
        }
    }

    fn read_doctype(&mut self) -> Result<()> {
        let length = loop {
            if let Some(length) = doctype_length(&self.window.as_bytes()[self.at..]) {
                break length;
            }
            if !self.fill()? {
                return Err(self.fault(self.at, "the document type declaration is not closed"));
            }
        };
        let doctype = &self.window[self.at..self.at + length];
        let dtd = match &self.shared_dtd {
            Some(shared) if shared.doctype == doctype && shared.folder == self.folder => {
                self.expander.consulted.clone_from(&shared.consulted);
                shared.dtd.clone()
            }
            _ => {
                let position = self.position_of(self.at);
                let dtd = Arc::new(dtd::parse_doctype(
                    doctype,
                    position,
                    &self.folder,
                    &mut self.expander,
                )?);
                self.shared_dtd = Some(SharedDtd {
                    doctype: doctype.to_owned(),
                    folder: self.folder.clone(),
                    consulted: self.expander.consulted.clone(),
                    dtd: dtd.clone(),
                });
                dtd
            }
        };
        self.rules
            .compile(&dtd, &mut self.names)
            .map_err(|error| self.locate(self.at, error))?;
        self.dtd = Some(dtd);
        self.at += length;
        Ok(())
    }
}

/// The length of the `<!DOCTYPE …>` that `bytes` starts with, if it is all there.
fn doctype_length(bytes: &[u8]) -> Option<usize> {
    let past =
        |from: usize, close: &[u8]| Some(from + memmem::find(&bytes[from..], close)? + close.len());
    let mut at = 1;
    let mut in_subset = false;
    loop {
        at = match bytes[at..] {
            [] => return None,
            [b'>', ..] if !in_subset => return Some(at + 1),
            [quote @ (b'"' | b'\''), ..] => past(at + 1, &[quote])?,
            [b'<', b'!', b'-', b'-', ..] => past(at + 4, b"-->")?,
            [b'<', b'?', ..] => past(at + 2, b"?>")?,
            [bracket @ (b'[' | b']'), ..] => {
                in_subset = bracket == b'[';
                at + 1
            }
            _ => at + 1,
        };
    }
}
