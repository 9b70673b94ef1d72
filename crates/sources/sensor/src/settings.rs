//! What a source takes from `vdb.templates` and `vdb.contexts` before each statement.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use jiff::tz::TimeZone;
use serde::Deserialize;
use vdb_model::{Error, Result, SqlState};

use crate::template::Template;

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[derive(Deserialize)]
struct Received {
    template: Option<String>,
    known: Vec<String>,
    contexts: Vec<Entry>,
}

/// A row of `vdb.contexts`, with times in microseconds.
#[derive(Deserialize)]
struct Entry {
    recording: Option<String>,
    subject: Option<String>,
    state: Option<String>,
    starts: Option<i64>,
    ends: Option<i64>,
    clock_offset: Option<i64>,
    calibration: Option<BTreeMap<String, Calibration>>,
}

/// A straight line from a channel's readings to true values.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Calibration {
    pub scale: Option<f64>,
    pub offset: Option<f64>,
}

pub(crate) struct Settings {
    pub template: Template,
    pub zone: TimeZone,
    /// Changes with anything that changes the time of a reading in a file.
    pub format_hash: u64,
    /// Changes with anything at all.
    pub hash: u64,
    /// By recording; `None` is every recording.
    entries: HashMap<Option<String>, Vec<Entry>>,
}

impl Settings {
    pub fn parse(json: &str, template_name: Option<&str>, zone_name: &str) -> Result<Settings> {
        let invalid = |message: String| Error::new(SqlState::INVALID_PARAMETER, message);
        let received: Received = serde_json::from_str(json)
            .map_err(|cause| invalid(format!("invalid row in vdb.contexts: {cause}")))?;
        let definition = received.template.ok_or_else(|| {
            invalid(
                template_name.map_or("the source needs the option template".to_owned(), |name| {
                    format!("there is no template \"{name}\"")
                }),
            )
            .with_hint(format!(
                "vdb.templates holds: {}.",
                received.known.join(", ")
            ))
        })?;
        let template = Template::parse(&definition)?;
        let zone = TimeZone::get(zone_name).map_err(|_| {
            invalid(format!("unknown time zone \"{zone_name}\""))
                .with_hint("Give a name such as Europe/Dublin.")
        })?;
        let mut entries: HashMap<_, Vec<_>> = HashMap::new();
        for entry in received.contexts {
            let is_channel = |name: &&String| {
                template
                    .series
                    .iter()
                    .flat_map(|series| &series.channels)
                    .any(|channel| channel.name.as_ref() == Some(name))
            };
            if let Some(name) = entry
                .calibration
                .iter()
                .flat_map(BTreeMap::keys)
                .find(|name| !is_channel(name))
            {
                return Err(invalid(format!(
                    "vdb.contexts calibrates \"{name}\", which is not a channel of this source"
                )));
            }
            entries
                .entry(entry.recording.clone())
                .or_default()
                .push(entry);
        }
        Ok(Settings {
            template,
            zone,
            format_hash: hash((definition, zone_name)),
            hash: hash(json),
            entries,
        })
    }

    /// What the rows for a recording say, over those for every recording.
    pub fn context(&self, recording: &str) -> Context<'_> {
        let mut context = Context::default();
        let own = [None, Some(recording.to_owned())]
            .map(|key| self.entries.get(&key).map_or(&[][..], Vec::as_slice));
        for entries in own {
            let mut states = Vec::new();
            for entry in entries {
                context.subject = entry.subject.as_deref().or(context.subject);
                context.clock_offset = entry.clock_offset.unwrap_or(context.clock_offset);
                context.calibration.extend(
                    entry
                        .calibration
                        .iter()
                        .flatten()
                        .map(|(name, line)| (name.as_str(), *line)),
                );
                let during = entry.starts.unwrap_or(i64::MIN)..entry.ends.unwrap_or(i64::MAX);
                states.extend(entry.state.as_deref().map(|name| State {
                    name,
                    start: entry.starts,
                    during,
                }));
            }
            // So that a state within another shows.
            states.sort_by_key(|state| (state.during.start, std::cmp::Reverse(state.during.end)));
            states.into_iter().for_each(|state| context.overlay(state));
        }
        context
    }
}

/// A named interval, or the part of it that no other covers.
#[derive(Clone)]
pub(crate) struct State<'a> {
    pub name: &'a str,
    pub start: Option<i64>,
    pub during: Range<i64>,
}

/// The circumstances of one recording.
#[derive(Default)]
pub(crate) struct Context<'a> {
    pub subject: Option<&'a str>,
    /// Added to the device's times.
    pub clock_offset: i64,
    pub calibration: HashMap<&'a str, Calibration>,
    /// In order, and disjoint.
    pub states: Vec<State<'a>>,
}

impl<'a> Context<'a> {
    fn overlay(&mut self, state: State<'a>) {
        let Range { start, end } = state.during;
        let covered = self.states.partition_point(|old| old.during.end <= start)
            ..self.states.partition_point(|old| old.during.start < end);
        let old = &self.states[covered.clone()];
        let before = old.first().map(|old| State {
            during: old.during.start..start,
            ..old.clone()
        });
        let after = old.last().map(|old| State {
            during: end..old.during.end,
            ..old.clone()
        });
        self.states.splice(
            covered,
            [before, Some(state), after]
                .into_iter()
                .flatten()
                .filter(|state| !state.during.is_empty()),
        );
    }

    #[inline]
    pub fn state_at(&self, time: i64) -> Option<&State<'a>> {
        self.states
            .get(
                self.states
                    .partition_point(|state| state.during.end <= time),
            )
            .filter(|state| state.during.start <= time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_state_covers_an_earlier_one() {
        let mut context = Context::default();
        for (name, during) in [("match", 0..100), ("break", 40..50), ("next", 90..120)] {
            context.overlay(State {
                name,
                start: Some(during.start),
                during,
            });
        }
        let names = [-1, 0, 39, 40, 50, 90, 120]
            .map(|time| context.state_at(time).map_or("", |state| state.name));
        assert_eq!(names, ["", "match", "match", "break", "match", "next", ""]);
    }
}
