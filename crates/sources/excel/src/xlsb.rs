//! The cells of .xlsb workbooks. calamine streams their values and reports no formats, so a sheet
//! is searched for padded numbers first, if the workbook has a format that pads.

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::path::Path;

use calamine::Xlsb;
use vdb_model::interrupt;
use vdb_xml::{Event, Neighbours, Reader};
use zip::ZipArchive;

use crate::cell::{Cell, padding_of, value};
use crate::workbook::{Input, Parsed};

const ROW: u32 = 0x00;
const BLANK: u32 = 0x01;
const RK: u32 = 0x02;
const REAL: u32 = 0x05;
const NUMBER_FORMULA: u32 = 0x09;
/// The first of seven that are like those from `BLANK` on, for the column after the last cell's.
const SHORT_BLANK: u32 = 0x0C;
const SHORT_SHARED_STRING: u32 = 0x12;
const FORMAT: u32 = 0x2C;
const STYLE: u32 = 0x2F;
const SHEET: u32 = 0x9C;
const BEGIN_CELL_STYLES: u32 = 0x269;

const WORKBOOK: &str = "xl/workbook.bin";

type Archive = ZipArchive<Input>;

/// A row and a column, and the width to which the number there is padded.
type Padded = ((u32, u32), usize);

/// Whether the archive is an .xlsb workbook.
pub(crate) fn is_in(archive: &Archive) -> bool {
    find_part(archive, WORKBOOK).is_some()
}

pub(crate) fn cells<'a>(
    book: &'a mut Xlsb<Input>,
    archive: &mut Archive,
    sheet: &str,
) -> Parsed<impl Iterator<Item = Parsed<Cell>> + use<'a>> {
    let mut padded = padded_cells(archive, sheet)?.into_iter().peekable();
    let mut reader = book.worksheet_cells_reader(sheet)?;
    let cells = std::iter::from_fn(move || reader.next_cell().transpose());
    Ok(cells.map(move |cell| {
        let cell = cell?;
        let (row, column) = cell.get_position();
        let padding = padded.next_if(|(place, _)| *place == (row, column));
        let padding = padding.map(|(_, width)| width);
        Ok((row, column, value(cell.get_value().clone().into(), padding)))
    }))
}

/// In the order in which the sheet has them.
fn padded_cells(archive: &mut Archive, sheet: &str) -> Parsed<Vec<Padded>> {
    let (paddings, mut found) = (style_paddings(archive)?, Vec::new());
    if paddings.iter().all(Option::is_none) {
        return Ok(found);
    }
    let (part, mut row, mut next_column) = (part_of(archive, sheet)?, 0, 0);
    records(archive, &part, |kind, body| {
        let (kind, column, rest) = match kind {
            ROW => {
                (row, next_column) = (split_number(body)?.0, 0);
                return None;
            }
            BLANK..SHORT_BLANK => split_number(body).map(|(column, rest)| (kind, column, rest))?,
            SHORT_BLANK..=SHORT_SHARED_STRING => (kind - SHORT_BLANK + BLANK, next_column, body),
            _ => return None,
        };
        next_column = column.saturating_add(1);
        let style = split_number(rest)?.0 & 0xFF_FFFF;
        let width = (*paddings.get(style as usize)?)?;
        matches!(kind, RK | REAL | NUMBER_FORMULA).then(|| found.push(((row, column), width)))
    })?;
    Ok(found)
}

/// For each of the styles that cells can have.
fn style_paddings(archive: &mut Archive) -> Parsed<Vec<Option<usize>>> {
    let (mut formats, mut paddings) = (HashMap::new(), Vec::new());
    records(archive, "xl/styles.bin", |kind, body| {
        match (kind, body) {
            (FORMAT, &[low, high, ref code @ ..]) => {
                formats.insert([low, high], padding_of(split_text(code)?.0.as_bytes()));
            }
            // Those before it are named styles.
            (BEGIN_CELL_STYLES, _) => paddings.clear(),
            (STYLE, &[_, _, low, high, ..]) => {
                paddings.push(formats.get(&[low, high]).copied().flatten());
            }
            _ => {}
        }
        Some(())
    })?;
    Ok(paddings)
}

/// The name of the part that holds a sheet.
fn part_of(archive: &mut Archive, sheet: &str) -> Parsed<String> {
    let mut relationship = None;
    records(archive, WORKBOOK, |kind, body| {
        let (id, rest) = split_text(body.get(8..).filter(|_| kind == SHEET)?)?;
        (split_text(rest)?.0 == sheet).then(|| _ = relationship.get_or_insert(id))
    })?;
    let list = find_part(archive, "xl/_rels/workbook.bin.rels").ok_or("its part is missing")?;
    let mut reader = Reader::new(
        archive.by_index(list)?,
        Path::new(""),
        Neighbours::default(),
    )?;
    loop {
        match (reader.read()?, relationship.as_deref()) {
            (Event::Start, Some(id)) if reader.attribute("Id") == Some(id) => {
                return Ok(format!(
                    "xl/{}",
                    reader.attribute("Target").unwrap_or_default()
                ));
            }
            (Event::Eof, _) => return Err("its part is missing".into()),
            _ => {}
        }
    }
}

/// The names of parts have no letter case, and some programs write them with backslashes.
fn find_part(archive: &Archive, name: &str) -> Option<usize> {
    (0..archive.len()).find(|&index| {
        let own = archive.name_for_index(index).and_then(Result::ok);
        own.is_some_and(|own| own.replace('\\', "/").eq_ignore_ascii_case(name))
    })
}

/// Gives `visit` the type and the body of each record of a part, if there is such a part. It
/// answers `None` for one that it passes over.
fn records(
    archive: &mut Archive,
    part: &str,
    mut visit: impl FnMut(u32, &[u8]) -> Option<()>,
) -> Parsed<()> {
    let Some(index) = find_part(archive, part) else {
        return Ok(());
    };
    let (mut input, mut body) = (BufReader::new(archive.by_index(index)?), Vec::new());
    while let (Some(kind), Some(len)) = (varint(&mut input)?, varint(&mut input)?) {
        interrupt::check()?;
        body.clear();
        input.by_ref().take(len.into()).read_to_end(&mut body)?;
        visit(kind, &body);
    }
    Ok(())
}

/// Up to four bytes of seven bits, the lowest first. `None` at the end of the input.
fn varint(input: &mut BufReader<impl Read>) -> Parsed<Option<u32>> {
    let mut number = 0;
    for (shift, byte) in [0, 7, 14, 21].into_iter().zip(input.bytes()) {
        let byte = byte?;
        number |= u32::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(Some(number));
        }
    }
    Ok(None)
}

fn split_number(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (number, rest) = bytes.split_first_chunk()?;
    Some((u32::from_le_bytes(*number), rest))
}

/// Text is a count, and that many units of UTF-16.
fn split_text(bytes: &[u8]) -> Option<(String, &[u8])> {
    let (count, rest) = split_number(bytes)?;
    let (text, rest) = rest.split_at_checked(2 * count as usize)?;
    let units = text.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    Some((String::from_utf16_lossy(&units.collect::<Vec<_>>()), rest))
}
