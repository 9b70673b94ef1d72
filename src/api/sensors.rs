//! The SQL side of sensor sources: the check of a template, and `vdb_align`.

use std::collections::HashMap;
use std::ops::Range;

use vdb_model::{Error, Flow, Result, SqlState, Type, Value};
use vdb_source_sensor::Template;
use vdb_source_sensor::align::{Axis, Method, Samples, align};

use crate::pg::call::{Call, sql_function};
use crate::pg::spi;

/// The values of one subject that are held in memory, at 16 bytes each.
const MAX_VALUES: usize = 50_000_000;
/// The columns of the query on the streams that come before the channels.
const FIXED_COLUMNS: usize = 6;

sql_function!(vdb_check_template);
fn vdb_check_template(call: &mut Call) -> Result<()> {
    Template::parse(&call.required(0, "definition")?)?;
    call.set(&Value::Bool(true));
    Ok(())
}

sql_function!(vdb_align);
fn vdb_align(call: &mut Call) -> Result<()> {
    let request = Request::new(call)?;
    let mut shared = Group::new(&request);
    let mut current: Option<(Value<'static>, Group)> = None;
    let bounds = [call.arg(4), call.arg(5), call.arg(6)];
    spi::each(&request.query(&bounds), &bounds, true, &mut |row| {
        let stream = row[0].as_int().unwrap_or_default() as usize;
        if !request.streams[stream].has(&request.per) {
            return shared.add(&request, stream, row);
        }
        if let Some((subject, group)) = current.take_if(|(subject, _)| *subject != row[1]) {
            group.emit(&request, &subject, call)?;
        }
        current
            .get_or_insert_with(|| (row[1].clone().into_owned(), shared.clone()))
            .1
            .add(&request, stream, row)
    })?;
    let (subject, group) = current.unwrap_or((Value::Null, shared));
    group.emit(&request, &subject, call)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER, message)
}

/// A table or view of readings.
struct Stream {
    name: String,
    /// Each column's name, quoted for SQL.
    columns: HashMap<String, String>,
}

impl Stream {
    fn find(relation: &Value<'_>) -> Result<Stream> {
        let rows = spi::query(
            "SELECT attrelid::regclass::text, attname::text, quote_ident(attname) FROM pg_attribute
             WHERE attrelid = $1::oid AND attnum > 0 AND NOT attisdropped",
            std::slice::from_ref(relation),
        );
        let text = |value: &Value<'_>| value.as_str().unwrap_or_default().to_owned();
        let name = rows
            .first()
            .map(|row| text(&row[0]))
            .ok_or_else(|| invalid("a stream is not a table or a view"))?;
        let stream = Stream {
            name,
            columns: rows
                .iter()
                .map(|row| (text(&row[1]), text(&row[2])))
                .collect(),
        };
        stream.require("time")?;
        Ok(stream)
    }

    fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    fn require(&self, column: &str) -> Result<()> {
        let missing = || {
            Error::new(
                SqlState::UNDEFINED_COLUMN,
                format!("stream {} has no column \"{column}\"", self.name),
            )
        };
        self.has(column).then_some(()).ok_or_else(missing)
    }

    fn column(&self, name: &str) -> &str {
        self.columns.get(name).map_or("NULL", String::as_str)
    }
}

/// Where a column of the result comes from.
enum Output {
    Subject,
    Time,
    Elapsed,
    State,
    /// The first of these channels that has values for the subject.
    Channel(Range<usize>),
}

struct Request {
    streams: Vec<Stream>,
    step: Option<i64>,
    method: Method,
    tolerance: Option<i64>,
    state: Option<String>,
    per: String,
    /// Each channel's stream and column.
    channels: Vec<(usize, String)>,
    outputs: Vec<(Output, Type)>,
}

impl Request {
    fn new(call: &Call) -> Result<Request> {
        let micros = |index| {
            let interval = Value::text(call.text(index)?);
            spi::query(
                "SELECT (extract(epoch FROM $1::interval) * 1000000)::bigint",
                &[interval],
            )
            .first()?[0]
                .as_int()
        };
        let mut request = Request {
            streams: call
                .array(0)
                .unwrap_or_default()
                .iter()
                .map(Stream::find)
                .collect::<Result<_>>()?,
            step: micros(1),
            method: call.required(2, "method")?.parse()?,
            tolerance: micros(3),
            state: call.text(4),
            per: call.text(7).unwrap_or_default(),
            channels: Vec::new(),
            outputs: Vec::new(),
        };
        if request.streams.is_empty()
            || request.step.is_some_and(|step| step <= 0)
            || request.tolerance.is_some_and(|tolerance| tolerance < 0)
        {
            return Err(invalid(
                "vdb_align needs a stream, a step above zero and a tolerance that is not negative",
            ));
        }
        if !matches!(&*request.per, "" | "subject")
            && !request
                .streams
                .iter()
                .any(|stream| stream.has(&request.per))
        {
            request.streams[0].require(&request.per)?;
        }
        if request.state.is_some() {
            request
                .streams
                .iter()
                .try_for_each(|stream| stream.require("state"))?;
        }
        for (name, ty) in call.columns() {
            let output = match &*name {
                "time" => Output::Time,
                "elapsed" => Output::Elapsed,
                "state" => Output::State,
                _ if name == request.per => Output::Subject,
                _ => {
                    let first = request.channels.len();
                    request.channels.extend(request.find_channels(&name)?);
                    Output::Channel(first..request.channels.len())
                }
            };
            request.outputs.push((output, ty.model()));
        }
        if request.channels.is_empty() {
            return Err(invalid("the column list names no channel").with_hint(
                "Write, for example, AS t(subject text, time timestamptz, heart_rate float8).",
            ));
        }
        Ok(request)
    }

    /// The streams' columns of this name; `heart_rate_2` is the second stream's alone.
    fn find_channels(&self, name: &str) -> Result<Vec<(usize, String)>> {
        let named = |stream: usize, column: &str| {
            self.streams
                .get(stream)?
                .has(column)
                .then(|| (stream, column.to_owned()))
        };
        let mut found: Vec<_> = (0..self.streams.len())
            .filter_map(|stream| named(stream, name))
            .collect();
        if found.is_empty() {
            let numbered = name.rsplit_once('_').and_then(|(column, number)| {
                named(number.parse::<usize>().ok()?.checked_sub(1)?, column)
            });
            found.push(numbered.ok_or_else(|| {
                Error::new(
                    SqlState::UNDEFINED_COLUMN,
                    format!("no stream has a column \"{name}\""),
                )
            })?);
        }
        Ok(found)
    }

    /// Reads each stream once: those that all subjects share, then a subject at a time.
    fn query(&self, bounds: &[Value<'_>]) -> String {
        let tests = [
            "state = $1",
            "\"time\" >= $2::timestamptz",
            "\"time\" < $3::timestamptz",
        ];
        let given: String = tests
            .iter()
            .zip(bounds)
            .filter(|(_, bound)| !bound.is_null())
            .map(|(test, _)| format!(" AND {test}"))
            .collect();
        let select = |(at, stream): (usize, &Stream)| {
            let channel = |(own, column): &(usize, String)| {
                format!(
                    ", {}::float8",
                    if *own == at {
                        stream.column(column)
                    } else {
                        "NULL"
                    }
                )
            };
            let [subject, state, start, doc] =
                [&*self.per, "state", "state_start", "_doc"].map(|name| stream.column(name));
            let channels: String = self.channels.iter().map(channel).collect();
            format!(
                "SELECT {at}, {subject}::text COLLATE \"C\", \"time\"::timestamptz, {state}::text, {start}::timestamptz, {doc}::text{channels}, {} \
                 FROM {} WHERE isfinite(\"time\"::timestamptz){given}",
                stream.has(&self.per),
                stream.name,
            )
        };
        let selects: Vec<String> = self.streams.iter().enumerate().map(select).collect();
        format!(
            "{} ORDER BY {}, 2",
            selects.join(" UNION ALL "),
            FIXED_COLUMNS + self.channels.len() + 1
        )
    }
}

/// What one stream has for one subject, beside its channels.
#[derive(Clone, Default)]
struct Track {
    /// Each reading's time and state.
    readings: Vec<(i64, Option<u32>)>,
    has_states: bool,
    /// The first and last time of each recording.
    spans: HashMap<String, (i64, i64)>,
    /// Where a state is asked for, its start.
    origin: Option<i64>,
}

/// One subject's readings.
#[derive(Clone)]
struct Group {
    tracks: Vec<Track>,
    channels: Vec<Samples>,
    states: Vec<String>,
    values: usize,
}

fn micros(value: &Value<'_>) -> Option<i64> {
    match *value {
        Value::Timestamp(micros) => Some(micros),
        _ => None,
    }
}

impl Group {
    fn new(request: &Request) -> Group {
        Group {
            tracks: vec![Track::default(); request.streams.len()],
            channels: vec![Samples::new(); request.channels.len()],
            states: Vec::new(),
            values: 0,
        }
    }

    fn add(&mut self, request: &Request, stream: usize, row: &[Value<'_>]) -> Result<Flow> {
        let track = &mut self.tracks[stream];
        let time = micros(&row[2]).ok_or_else(|| invalid("a reading's time is out of range"))?;
        let state = row[3].as_str().map(|name| {
            self.states
                .iter()
                .rposition(|known| known == name)
                .unwrap_or_else(|| {
                    self.states.push(name.to_owned());
                    self.states.len() - 1
                }) as u32
        });
        track.readings.push((time, state));
        track.has_states |= state.is_some();
        if let (Some(state), Some(start)) = (&request.state, micros(&row[4]))
            && *track.origin.get_or_insert(start) != start
        {
            return Err(invalid(format!(
                "state \"{state}\" occurs more than once for a subject in {}",
                request.streams[stream].name
            ))
            .with_hint("Pick one occurrence with since and until, or with a view."));
        }
        if let Some(doc) = row[5].as_str() {
            match track.spans.get_mut(doc) {
                Some(span) => *span = (span.0.min(time), span.1.max(time)),
                None => _ = track.spans.insert(doc.to_owned(), (time, time)),
            }
        }
        self.values += 1;
        for (samples, value) in self.channels.iter_mut().zip(&row[FIXED_COLUMNS..]) {
            if let Value::Float(value) = *value {
                samples.push((time, value));
                self.values += 1;
            }
        }
        if self.values > MAX_VALUES {
            return Err(Error::new(
                SqlState::LIMIT_EXCEEDED,
                "a subject has more than 50 million values to align",
            )
            .with_hint("Align a shorter period at a time, with since and until."));
        }
        Ok(Flow::Continue)
    }

    fn emit(mut self, request: &Request, subject: &Value<'_>, call: &mut Call) -> Result<()> {
        for (track, stream) in self.tracks.iter_mut().zip(&request.streams) {
            track.refuse_overlap(stream)?;
            track.readings.sort_by_key(|reading| reading.0);
            let first = track.readings.first().map(|reading| reading.0);
            track.origin = request.state.as_ref().and(track.origin.or(first));
        }
        for (output, _) in &request.outputs {
            if let Output::Channel(rivals) = output {
                self.channels[rivals.clone()]
                    .iter_mut()
                    .filter(|samples| !samples.is_empty())
                    .skip(1)
                    .for_each(Vec::clear);
            }
        }
        for (samples, (stream, _)) in self.channels.iter_mut().zip(&request.channels) {
            samples
                .iter_mut()
                .for_each(|sample| sample.0 -= self.tracks[*stream].origin.unwrap_or(0));
            samples.sort_by_key(|sample| sample.0);
        }
        let origin = self.tracks.iter().find_map(|track| track.origin);
        let mut times: Vec<i64> = self.tracks[0]
            .readings
            .iter()
            .filter(|_| request.step.is_none())
            .map(|reading| reading.0 - origin.unwrap_or(0))
            .collect();
        times.dedup();
        let mut zero = origin.map(|_| 0);
        let mut row = Vec::new();
        align(
            &self.channels,
            &request.step.map_or(Axis::Times(&times), Axis::Step),
            request.method,
            request.tolerance,
            |point, values| {
                let elapsed = point - *zero.get_or_insert(point);
                row.clear();
                row.extend(request.outputs.iter().map(|(output, ty)| {
                    match output {
                        Output::Subject => subject.clone(),
                        Output::Time => Value::Timestamp(point + origin.unwrap_or(0)),
                        Output::Elapsed if *ty == Type::Interval => Value::Interval(elapsed),
                        Output::Elapsed => Value::Float(elapsed as f64 / 1e6),
                        Output::State => request
                            .state
                            .as_deref()
                            .or_else(|| self.state_at(point))
                            .map_or(Value::Null, Value::text),
                        Output::Channel(rivals) => {
                            match values[rivals.clone()].iter().find_map(|&value| value) {
                                Some(value) if ty.is_integer() => {
                                    Value::Int(value.round_ties_even() as i64)
                                }
                                value => value.map_or(Value::Null, Value::Float),
                            }
                        }
                    }
                }));
                call.emit(&row);
            },
        )
    }

    /// The state of the last reading at or before `point`, or else of the first, in the first stream
    /// that has been given states.
    fn state_at(&self, point: i64) -> Option<&str> {
        let readings = &self.tracks.iter().find(|track| track.has_states)?.readings;
        let (_, state) = readings[readings
            .partition_point(|reading| reading.0 <= point)
            .saturating_sub(1)];
        Some(&self.states[state? as usize])
    }
}

impl Track {
    /// Two devices' readings would be shuffled into one line.
    fn refuse_overlap(&self, stream: &Stream) -> Result<()> {
        let mut spans: Vec<_> = self.spans.iter().map(|(doc, span)| (span, doc)).collect();
        spans.sort();
        match spans.windows(2).find(|pair| pair[1].0.0 < pair[0].0.1) {
            Some(pair) => Err(invalid(format!(
                "recordings \"{}\" and \"{}\" of {} overlap in time",
                pair[0].1, pair[1].1, stream.name
            ))
            .with_hint("Give each its own subject in vdb.contexts, or pass per => '_doc'.")),
            None => Ok(()),
        }
    }
}
