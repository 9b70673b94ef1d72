//! `fn:parse-ietf-date`.

use std::sync::LazyLock;

use regex_automata::meta::Regex;
use vdb_xdm::{Atomic, AtomicType, Result, err, names};

use super::date::{MONTHS, WEEKDAYS};

const ZONES: [(&str, &str); 11] = [
    ("UTC", "00"),
    ("UT", "00"),
    ("GMT", "00"),
    ("EST", "05"),
    ("EDT", "04"),
    ("CST", "06"),
    ("CDT", "05"),
    ("MST", "07"),
    ("MDT", "06"),
    ("PST", "08"),
    ("PDT", "07"),
];

/// The forms of RFC 822 and of `asctime`, over text whose whitespace is collapsed.
static GRAMMARS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
    let weekdays: Vec<_> = WEEKDAYS
        .split(' ')
        .flat_map(|name| [name, &name[..3]])
        .collect();
    let zones = ZONES.map(|(name, _)| name).join("|");
    let offset = "(?<sign>[-+])(?<east>[0-9]{1,2}?):?(?<minutes>[0-9]{2})?";
    let time = format!(
        r"(?<hour>[0-9]{{1,2}}):(?<minute>[0-9]{{2}})(?::(?<second>[0-9]{{2}}(?:\.[0-9]+)?))?(?: ?(?:(?<zone>{zones})|{offset}(?: ?\( ?(?:{zones}) ?\))?))?"
    );
    let (day, month, year) = (
        "(?<day>[0-9]{1,2})",
        "(?<month>[a-z]{3})",
        "(?<year>[0-9]{2}|[0-9]{4})",
    );
    let dash = "(?: | ?- ?)";
    [
        format!("{day}{dash}{month}{dash}{year} {time}"),
        format!("{month}{dash}{day} {time} {year}"),
    ]
    .map(|form| {
        Regex::new(&format!("(?i)^(?:(?:{}),? )?{form}$", weekdays.join("|")))
            .expect("the grammar is valid")
    })
});

pub(super) fn parse(text: &str) -> Result<Atomic> {
    let parsed = lexical_form(&names::collapse(text))
        .map(|iso| Atomic::parse(&iso.into(), AtomicType::DateTime));
    parsed
        .and_then(Result::ok)
        .ok_or_else(|| err!(FORG0010, "\"{text}\" is not an IETF date"))
}

/// The same date and time as XML Schema writes them.
fn lexical_form(text: &str) -> Option<String> {
    let found = GRAMMARS
        .iter()
        .find_map(|grammar| grammar.captures_iter(text).next())?;
    let part = |name| found.get_group_by_name(name).map_or("", |span| &text[span]);
    let month = MONTHS
        .split(' ')
        .position(|name| name[..3].eq_ignore_ascii_case(part("month")))?
        + 1;
    let zone = match ZONES
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(part("zone")))
    {
        Some((_, west)) => format!("-{west}:00"),
        None => format!(
            "{:+>1}{:0>2}:{:0>2}",
            part("sign"),
            part("east"),
            part("minutes")
        ),
    };
    let century = if part("year").len() == 2 { "19" } else { "" };
    let [year, day, hour, minute, second] = ["year", "day", "hour", "minute", "second"].map(part);
    Some(format!(
        "{century}{year}-{month:02}-{day:0>2}T{hour:0>2}:{minute}:{second:0>2}{zone}"
    ))
}
