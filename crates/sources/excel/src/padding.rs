//! The cells of .xls and .ods sheets whose format pads a number with zeros, as for a postal code.
//! calamine reports formats only for .xlsx.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::io::{BufReader, Read, Seek};

use quick_xml::events::{BytesStart, Event};
use vdb_model::interrupt;

use crate::workbook::MAX_COLUMNS;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The width of a format such as `00000`, which shows a number as a code.
pub(crate) fn width_of(format: &[u8]) -> Option<usize> {
    (format.len() > 1 && format.iter().all(|&byte| byte == b'0')).then_some(format.len())
}

/// For a column and a row: how many rows from there are padded, and to what width.
#[derive(Default)]
pub(crate) struct Paddings(BTreeMap<(u32, u32), (u32, usize)>);

impl Paddings {
    pub fn at(&self, row: u32, column: u32) -> Option<usize> {
        let (&(_, first), &(rows, width)) =
            self.0.range((column, 0)..=(column, row)).next_back()?;
        (row - first < rows).then_some(width)
    }

    /// `sheet` counts all of the workbook's sheets.
    pub fn of_xls(file: impl Read + Seek, sheet: usize) -> Result<Paddings> {
        const FORMULA: u16 = 0x0006;
        const BOUND_SHEET: u16 = 0x0085;
        const MUL_RK: u16 = 0x00BD;
        const XF: u16 = 0x00E0;
        const NUMBER: u16 = 0x0203;
        const RK: u16 = 0x027E;
        const FORMAT: u16 = 0x041E;

        let mut container = cfb::CompoundFile::open(file)?;
        let name = if container.is_stream("Workbook") {
            "Workbook"
        } else {
            "Book"
        };
        let mut stream = Vec::new();
        container.open_stream(name)?.read_to_end(&mut stream)?;
        let (mut widths, mut styles, mut starts) = (HashMap::new(), Vec::new(), Vec::new());
        for record in records(&stream) {
            match record {
                (FORMAT, &[low, high, _, ref text @ ..]) => {
                    // Leaves out the rest of the length, the flag for UTF-16 and its high bytes.
                    let text: Vec<_> = text.iter().copied().filter(|&byte| byte > 1).collect();
                    widths.insert([low, high], width_of(&text));
                }
                (XF, &[_, _, low, high, ..]) => styles.push([low, high]),
                (BOUND_SHEET, &[a, b, c, d, ..]) => starts.push(u32::from_le_bytes([a, b, c, d])),
                _ => {}
            }
        }
        let cells = starts
            .get(sheet)
            .and_then(|&start| stream.get(start as usize..));
        let mut found = Paddings::default();
        for (kind, body) in records(cells.unwrap_or_default()) {
            let (FORMULA | MUL_RK | NUMBER | RK, &[a, b, c, d, ref rest @ ..]) = (kind, body)
            else {
                continue;
            };
            let [row, first] = [[a, b], [c, d]].map(|word| u32::from(u16::from_le_bytes(word)));
            // Each cell starts with its style, and only a MulRk has several.
            let cells = rest
                .chunks_exact(6)
                .take(if kind == MUL_RK { usize::MAX } else { 1 });
            for (column, cell) in (first..).zip(cells) {
                let style = styles.get(usize::from(u16::from_le_bytes([cell[0], cell[1]])));
                let width = style.and_then(|format| *widths.get(format)?);
                found
                    .0
                    .extend(width.map(|width| ((column, row), (1, width))));
            }
        }
        Ok(found)
    }

    /// Goes by the text that each number was shown as when the file was saved.
    pub fn of_ods(file: impl Read + Seek, sheet: usize) -> Result<Paddings> {
        let mut archive = zip::ZipArchive::new(file)?;
        let mut found = Paddings::default();
        if !pads(&mut archive, "content.xml")? && !pads(&mut archive, "styles.xml")? {
            return Ok(found);
        }
        let (mut sheets, mut rows, mut columns, mut number) = (0, 0..0_u32, 0..0_u32, None);
        walk(&mut archive, "content.xml", |event| {
            match event {
                Event::Start(tag) | Event::Empty(tag) => match tag.name().0 {
                    "table:table" => (sheets, rows) = (sheets + 1, 0..0),
                    "table:table-row" => {
                        let count = whole(tag, "table:number-rows-repeated").unwrap_or(1);
                        (rows, columns) = (rows.end..rows.end.saturating_add(count), 0..0);
                    }
                    "table:table-cell" | "table:covered-table-cell" => {
                        let count = whole(tag, "table:number-columns-repeated").unwrap_or(1);
                        columns = columns.end..columns.end.saturating_add(count).min(MAX_COLUMNS);
                        number = whole::<u64>(tag, "office:value").filter(|_| sheets == sheet + 1);
                    }
                    _ => {}
                },
                Event::Text(text)
                    if text.starts_with('0')
                        && text.len() > 1
                        && number.is_some()
                        && text.parse().ok() == number =>
                {
                    let padding = (rows.end - rows.start, text.len());
                    let cells = columns
                        .clone()
                        .map(|column| ((column, rows.start), padding));
                    found.0.extend(cells);
                }
                _ => {}
            }
            sheets <= sheet + 1
        })?;
        Ok(found)
    }
}

/// The type and body of each record of a BIFF substream.
fn records(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    const EOF: u16 = 0x000A;
    std::iter::from_fn(move || {
        let (&[a, b, c, d], rest) = bytes.split_first_chunk()?;
        let body;
        (body, bytes) = rest.split_at_checked(u16::from_le_bytes([c, d]).into())?;
        Some((u16::from_le_bytes([a, b]), body)).filter(|&(kind, _)| kind != EOF)
    })
}

/// Whether a part defines a format that pads. Formats come before the cells.
fn pads(archive: &mut zip::ZipArchive<impl Read + Seek>, part: &str) -> Result<bool> {
    let mut pads = false;
    if archive.index_for_name(part).is_some() {
        walk(archive, part, |event| match event {
            Event::Start(tag) | Event::Empty(tag) => {
                pads =
                    whole::<u32>(tag, "number:min-integer-digits").is_some_and(|count| count > 1);
                !pads && tag.name().0 != "office:body"
            }
            _ => true,
        })?;
    }
    Ok(pads)
}

/// Visits a part's XML while `visit` answers true.
fn walk(
    archive: &mut zip::ZipArchive<impl Read + Seek>,
    part: &str,
    mut visit: impl FnMut(&Event<'_>) -> bool,
) -> Result<()> {
    let mut reader = quick_xml::Reader::from_reader(BufReader::new(archive.by_name(part)?));
    let mut buffer = Vec::new();
    while interrupt::check().is_ok() {
        let event = reader.read_event_into(&mut buffer)?;
        if matches!(event, Event::Eof) || !visit(&event) {
            return Ok(());
        }
        buffer.clear();
    }
    Err("interrupted".into())
}

fn whole<T: std::str::FromStr>(tag: &BytesStart<'_>, attribute: &str) -> Option<T> {
    tag.try_get_attribute(attribute).ok()??.value.parse().ok()
}
