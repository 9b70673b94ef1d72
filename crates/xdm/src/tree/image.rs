//! A parsed document as bytes, which are quicker to load than its XML is to parse.

use std::cell::OnceCell;
use std::io::{self, Read, Write};
use std::rc::Rc;

use super::{Declaration, NameTable, Node, Row, Tree};
use crate::{QName, Str, limits};

/// Raise it when a [`Tree`]'s contents change in form or meaning.
const FORMAT: u32 = 1;
/// Records are converted this many at a time.
const CHUNK: usize = 4096;

fn write_records<T, const N: usize>(
    out: &mut dyn Write,
    items: &[T],
    words: impl Fn(&T) -> [u32; N],
) -> io::Result<()> {
    out.write_all(&(items.len() as u32).to_le_bytes())?;
    let mut buffer = Vec::new();
    for chunk in items.chunks(CHUNK) {
        buffer.clear();
        buffer.extend(chunk.iter().map(|item| words(item).map(u32::to_le_bytes)));
        out.write_all(buffer.as_flattened().as_flattened())?;
    }
    Ok(())
}

fn write_text(out: &mut dyn Write, text: &str) -> io::Result<()> {
    out.write_all(&(text.len() as u32).to_le_bytes())?;
    out.write_all(text.as_bytes())
}

/// A count of things of `size` bytes, if the query's memory budget allows them.
fn read_count(from: &mut dyn Read, size: usize) -> Option<usize> {
    let mut bytes = [0; 4];
    from.read_exact(&mut bytes).ok()?;
    let count = u32::from_le_bytes(bytes) as usize;
    limits::reserve(count * size).ok().map(|()| count)
}

fn read_records<T, const N: usize>(
    from: &mut dyn Read,
    make: impl Fn([u32; N]) -> T,
) -> Option<Vec<T>> {
    let count = read_count(from, size_of::<T>())?;
    let (mut items, mut buffer) = (Vec::new(), vec![[[0; 4]; N]; CHUNK.min(count)]);
    items.try_reserve_exact(count).ok()?;
    while items.len() < count {
        let chunk = &mut buffer[..CHUNK.min(count - items.len())];
        from.read_exact(chunk.as_flattened_mut().as_flattened_mut())
            .ok()?;
        items.extend(
            chunk
                .iter()
                .map(|words| make(words.map(u32::from_le_bytes))),
        );
    }
    Some(items)
}

fn read_text(from: &mut dyn Read) -> Option<Str> {
    let (length, mut text) = (read_count(from, 1)?, String::new());
    text.try_reserve_exact(length).ok()?;
    let read = from.take(length as u64).read_to_string(&mut text).ok()?;
    (read == length).then(|| text.into())
}

impl Tree {
    /// Writes all but the tree's URIs and origin.
    pub fn write_image(&self, out: &mut dyn Write) -> io::Result<()> {
        write_records(out, &[self.names.len() as u32], |&names| [FORMAT, names])?;
        for name in (1..).map_while(|number| self.names.get(number)) {
            [name.namespace(), name.prefix(), name.local()]
                .into_iter()
                .try_for_each(|part| write_text(out, part))?;
        }
        write_records(out, &self.declarations, |each| {
            [each.element, each.is_explicit.into()]
        })?;
        for each in &self.declarations {
            write_text(out, &each.prefix).and_then(|()| write_text(out, &each.uri))?;
        }
        write_records(out, &self.rows, |row| {
            [row.tag, row.parent, row.link, row.text]
        })?;
        write_records(out, &self.value_ends, |&end| [end])?;
        write_text(out, &self.values).and_then(|()| write_text(out, &self.text))
    }

    /// The root of the tree that [`write_image`](Self::write_image) wrote, with `uri` as its
    /// document and base URI. The caller must make sure that the bytes were not damaged.
    pub fn read_image(from: &mut dyn Read, uri: &Str) -> Option<Node> {
        let [[FORMAT, name_count]] = read_records(from, |header: [u32; 2]| header)?[..] else {
            return None;
        };
        let mut names = NameTable::new();
        for _ in 0..name_count {
            names
                .intern(&QName::new(
                    read_text(from)?,
                    read_text(from)?,
                    read_text(from)?,
                ))
                .ok()?;
        }
        let mut declarations = Vec::new();
        for [element, is_explicit] in read_records(from, |words: [u32; 2]| words)? {
            let (prefix, uri) = (read_text(from)?, read_text(from)?);
            declarations.push(Declaration {
                element,
                prefix,
                uri,
                is_explicit: is_explicit != 0,
            });
        }
        let tree = Self {
            rows: read_records(from, |[tag, parent, link, text]| Row {
                tag,
                parent,
                link,
                text,
            })?,
            value_ends: read_records(from, |[end]| end)?,
            values: read_text(from)?,
            text: read_text(from)?,
            names,
            declarations,
            base_uri: Some(uri.clone()),
            document_uri: Some(uri.clone()),
            origin: OnceCell::new(),
            indexes: OnceCell::new(),
        };
        Some(Node {
            tree: Rc::new(tree),
            id: 0,
        })
    }
}
