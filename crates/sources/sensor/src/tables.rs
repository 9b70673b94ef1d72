//! A source's tables: `recordings`, one for each series, and `_documents`.

use vdb_model::filter::Test;
use vdb_model::query::Comparison;
use vdb_model::{
    Batch, Column, DOCUMENTS, Error, Flow, ForeignKey, Key, Native, Result, Sink, SqlState, Table,
    Type, Value,
};
use vdb_source_files::{Record, Scan};

use crate::index::{Block, Index};
use crate::readings::{Reading, Readings};
use crate::recording::Recording;
use crate::template::{Field, Template};
use crate::{Dataspace, xml};

const RECORDINGS: &str = "recordings";
pub(crate) const RESERVED_TABLES: &[&str] = &[RECORDINGS, DOCUMENTS];
pub(crate) const RESERVED_COLUMNS: &[&str] = &[
    "_doc",
    "time",
    "subject",
    "state",
    "state_start",
    "start_time",
    "end_time",
    "readings",
    "unfinished",
    "user",
];
/// How many files a scan has open at once.
const OPEN_FILES: usize = 32;

fn column(name: &str, ty: Type, comment: Option<&str>) -> Column {
    Column {
        comment: comment.map(str::to_owned),
        not_null: matches!(name, "_doc" | "time"),
        ..Column::new(name, ty)
    }
}

/// The tables that a template gives.
pub(crate) fn describe(template: &Template) -> Vec<Table> {
    let doc = || {
        column(
            "_doc",
            Type::Text,
            Some("The file's path within the source"),
        )
    };
    let subject = || column("subject", Type::Text, Some("From vdb.contexts"));
    let key = |name: &str| {
        Some(Key {
            name: "file".to_owned(),
            columns: vec![name.to_owned()],
        })
    };
    let mut recordings = vec![
        doc(),
        subject(),
        column("start_time", Type::TimestampTz, None),
        column(
            "end_time",
            Type::TimestampTz,
            Some("The time of the last reading"),
        ),
        column("readings", Type::Int8, None),
        column(
            "unfinished",
            Type::Bool,
            Some("The header or the last line has yet to be ended, and is not read"),
        ),
    ];
    let fields = template.fields.iter().filter(|field| !field.hidden);
    recordings
        .extend(fields.map(|field| column(&field.name, field.kind().ty(), field.unit.as_deref())));
    let mut tables = vec![Table {
        primary_key: key("_doc"),
        ..Table::new(RECORDINGS, recordings)
    }];
    for series in template.tables() {
        let mut columns = vec![doc(), column("time", Type::TimestampTz, None)];
        columns.extend(
            template
                .channels(&series.name)
                .into_iter()
                .map(|(name, channel)| column(name, channel.kind().ty(), channel.unit.as_deref())),
        );
        columns.extend([
            subject(),
            column("state", Type::Text, Some("From vdb.contexts")),
            column("state_start", Type::TimestampTz, None),
        ]);
        let to_recording = ForeignKey {
            name: "recording".to_owned(),
            columns: vec!["_doc".to_owned()],
            parent_table: RECORDINGS.to_owned(),
            parent_columns: vec!["_doc".to_owned()],
            ..ForeignKey::default()
        };
        tables.push(Table {
            foreign_keys: vec![to_recording],
            ..Table::new(&series.name, columns)
        });
    }
    let name = Column {
        not_null: true,
        ..Column::new("name", Type::Text)
    };
    tables.push(Table {
        primary_key: key("name"),
        ..Table::new(DOCUMENTS, vec![name, column("content", Type::Xml, None)])
    });
    tables
}

/// The template's version of a table that was declared, with the same columns.
pub(crate) fn complete(template: &Template, declared: &Table) -> Result<Table> {
    let missing = |state, what: String| {
        Error::new(state, format!("the template has no {what}"))
            .with_hint("Run vdb_sync if the template has changed.")
    };
    let own = describe(template)
        .into_iter()
        .find(|table| table.name == declared.name);
    let own = own.ok_or_else(|| {
        missing(
            SqlState::UNDEFINED_TABLE,
            format!("table \"{}\"", declared.name),
        )
    })?;
    let mut table = declared.clone();
    for column in &mut table.columns {
        let at = own.column_index(&column.name).ok_or_else(|| {
            missing(
                SqlState::UNDEFINED_COLUMN,
                format!("column \"{}\"", column.name),
            )
        })?;
        column.ty = own.columns[at].ty.clone();
        if column.ty == Type::Xml {
            // The source writes it, so PostgreSQL need not check it.
            column.native = Some(Native {
                type_name: "xml".to_owned(),
                ..Native::default()
            });
        }
    }
    Ok(table)
}

pub(crate) fn has_a_row_a_file(table: &Table) -> bool {
    RESERVED_TABLES.contains(&table.name.as_str())
}

fn tests_of<'s>(scan: &'s Scan, name: &'s str) -> impl Iterator<Item = &'s Test> {
    scan.conditions
        .iter()
        .filter(move |condition| scan.table.columns[condition.column].name == name)
        .map(|condition| &condition.test)
}

fn may_pass(scan: &Scan, name: &str, value: &Value<'_>) -> bool {
    tests_of(scan, name).all(|test| test.may_pass(value))
}

fn text(text: Option<&str>) -> Value<'_> {
    text.map_or(Value::Null, Value::text)
}

fn instant(micros: Option<i64>) -> Value<'static> {
    micros.map_or(Value::Null, Value::Timestamp)
}

/// Delivers the rows of any table.
pub(crate) fn scan(space: &Dataspace, scan: &Scan, sink: &mut Sink<'_>) -> Result<()> {
    let settings = space.settings()?;
    complete(&settings.template, &scan.table)?;
    let name_column = if scan.table.name == DOCUMENTS {
        "name"
    } else {
        "_doc"
    };
    let mut names = space.names()?;
    names.retain(|name| {
        may_pass(scan, name_column, &Value::text(name))
            && may_pass(scan, "subject", &text(settings.context(name).subject))
    });
    let mut stopped = false;
    for names in names.chunks(OPEN_FILES) {
        let recordings = names
            .iter()
            .filter_map(|name| space.open(name).transpose())
            .collect::<Result<Vec<_>>>()?;
        let mut watched =
            |batch: &mut _| sink(batch).inspect(|&flow| stopped |= flow == Flow::Stop);
        if has_a_row_a_file(&scan.table) {
            scan_files(space, scan, &recordings, &mut watched)?;
        } else {
            scan_series(space, scan, &recordings, &mut watched)?;
        }
        if stopped {
            break;
        }
    }
    Ok(())
}

fn scan_files(
    space: &Dataspace,
    scan: &Scan,
    recordings: &[Recording<'_>],
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut batch = scan.batch();
    for recording in recordings {
        if scan.push(
            &mut FileRow {
                space,
                table: &scan.table,
                recording,
            },
            &mut batch,
            sink,
        )? == Flow::Stop
        {
            return Ok(());
        }
    }
    batch.flush(sink).map(drop)
}

struct FileRow<'a> {
    space: &'a Dataspace,
    table: &'a Table,
    recording: &'a Recording<'a>,
}

impl FileRow<'_> {
    fn index(&self) -> Result<Option<std::sync::Arc<Index>>> {
        let readings = Readings::new(
            self.recording,
            &self.recording.settings.template.series[0].name,
        )?;
        readings
            .map(|readings| self.space.indexes.get(&readings))
            .transpose()
    }

    fn time(&self, pick: fn(&[Block]) -> Option<i64>) -> Result<Value<'static>> {
        Ok(instant(
            self.index()?
                .and_then(|index| pick(&index.blocks))
                .map(|time| time + self.recording.context.clock_offset),
        ))
    }
}

impl Record for FileRow<'_> {
    fn value(&mut self, column: usize) -> Result<Value<'_>> {
        let recording = self.recording;
        Ok(
            match (
                self.table.name.as_str(),
                self.table.columns[column].name.as_str(),
            ) {
                (DOCUMENTS, "content") => Value::text(xml::document(self.space, recording, &[])?),
                (DOCUMENTS, _) | (_, "_doc") => Value::text(recording.name),
                (_, "subject") => text(recording.context.subject),
                (_, "start_time") if recording.start().is_some() => instant(recording.start()),
                (_, "start_time") => {
                    self.time(|blocks| blocks.iter().map(|block| block.times.0).min())?
                }
                (_, "end_time") => {
                    self.time(|blocks| blocks.iter().map(|block| block.times.1).max())?
                }
                (_, "readings") => {
                    Value::Int(self.index()?.map_or(0, |index| index.end.readings as i64))
                }
                (_, "unfinished") => Value::Bool(recording.is_unfinished()?),
                (_, name) => {
                    let is_it = |field: &&Field| field.name == name;
                    recording
                        .settings
                        .template
                        .fields
                        .iter()
                        .find(is_it)
                        .map_or(Ok(Value::Null), |field| recording.field(field))?
                }
            },
        )
    }
}

/// Where a column of a series comes from.
#[derive(Clone, Copy)]
enum Origin {
    Doc,
    Time,
    Subject,
    State,
    StateStart,
    Channel(Option<usize>),
}

/// Whether a reading between two times, both included, may pass the conditions on time and state.
fn may_hold(scan: &Scan, recording: &Recording<'_>, (first, last): (i64, i64)) -> bool {
    let offset = recording.context.clock_offset;
    let (first, last) = (first.saturating_add(offset), last.saturating_add(offset));
    let in_time = tests_of(scan, "time").all(|test| match test {
        Test::Compare(Comparison::Lt | Comparison::Le, _) => {
            test.may_pass(&Value::Timestamp(first))
        }
        Test::Compare(Comparison::Gt | Comparison::Ge, _) => test.may_pass(&Value::Timestamp(last)),
        Test::OneOf(list) => list.iter().any(
            |value| !matches!(value, Value::Timestamp(time) if !(first..=last).contains(time)),
        ),
        _ => true,
    });
    let mut states = recording
        .context
        .states
        .iter()
        .filter(|state| state.during.start <= last && first < state.during.end);
    in_time
        && (may_pass(scan, "state", &Value::Null)
            || states.any(|state| may_pass(scan, "state", &Value::text(state.name))))
}

fn scan_series(
    space: &Dataspace,
    scan: &Scan,
    recordings: &[Recording<'_>],
    sink: &mut Sink<'_>,
) -> Result<()> {
    let mut files = Vec::new();
    let mut blocks = Vec::new();
    for recording in recordings {
        let Some(readings) = Readings::new(recording, &scan.table.name)?
            .filter(|readings| may_hold(scan, recording, (readings.earliest(), i64::MAX)))
        else {
            continue;
        };
        let index = space.indexes.get(&readings)?;
        blocks.extend(
            index
                .blocks
                .iter()
                .filter(|block| may_hold(scan, recording, block.times))
                .map(|block| (files.len(), block.clone())),
        );
        let origin = |column: &Column| match column.name.as_str() {
            "_doc" => Origin::Doc,
            "time" => Origin::Time,
            "subject" => Origin::Subject,
            "state" => Origin::State,
            "state_start" => Origin::StateStart,
            name => Origin::Channel(readings.channel(name)),
        };
        let origins: Vec<Origin> = scan.table.columns.iter().map(origin).collect();
        files.push((readings, origins));
    }
    let read = |part: usize, batch: &mut _, sink: &mut Sink<'_>| {
        let (file, block) = &blocks[part];
        let (readings, origins) = &files[*file];
        readings.read(block, |reading| {
            scan.push(
                &mut SeriesRow {
                    recording: readings.recording,
                    reading,
                    origins,
                },
                batch,
                sink,
            )
        })
    };
    scan.in_parts(blocks.len(), read, sink)
}

struct SeriesRow<'a> {
    recording: &'a Recording<'a>,
    reading: &'a Reading<'a>,
    origins: &'a [Origin],
}

impl Record for SeriesRow<'_> {
    #[inline(always)]
    fn push_common(&self, column: usize, batch: &mut Batch) -> bool {
        match self.origins[column] {
            Origin::Channel(Some(channel)) if !self.reading.numbers[channel].is_nan() => {
                batch.push(&Value::Float(self.reading.numbers[channel]))
            }
            Origin::Time => batch.push(&Value::Timestamp(self.reading.time)),
            _ => return false,
        }
        true
    }

    fn value(&mut self, column: usize) -> Result<Value<'_>> {
        let state = || self.recording.context.state_at(self.reading.time);
        Ok(match self.origins[column] {
            Origin::Channel(Some(channel)) => return self.reading.value(channel),
            Origin::Channel(None) => Value::Null,
            Origin::Doc => Value::text(self.recording.name),
            Origin::Time => Value::Timestamp(self.reading.time),
            Origin::Subject => text(self.recording.context.subject),
            Origin::State => text(state().map(|state| state.name)),
            Origin::StateStart => instant(state().and_then(|state| state.start)),
        })
    }
}
