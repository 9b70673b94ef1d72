//! Ranking the ways in which a column may have been garbled.

use std::collections::HashSet;

use crate::charset::Charset;
use crate::encoding::Encoding;
use crate::language::Score;
use crate::repair::Repair;
use crate::visual::is_right_to_left;

/// How many values are worth sampling.
pub const SAMPLE_VALUES: usize = 200;
/// More text than this, in bytes, only takes longer.
const SAMPLE_BYTES: usize = 8000;
const SUGGESTIONS: usize = 5;

/// Commonest first: of two repairs that give the same text, the earlier is reported.
const READ_AS: &str = "windows-1252 iso-8859-1 cp437 cp850 windows-1256 windows-1251 windows-1250 cp720 cp866 \
    windows-1255 windows-1254 windows-1253 koi8-r macintosh cp852 cp862 iso-8859-2 iso-8859-15 iso-8859-5 gbk \
    shift_jis big5 euc-kr";
const REALLY: &str = "utf-8 windows-1252 windows-1256 windows-1251 cp720 cp866 cp850 cp437 windows-1255 gbk \
    shift_jis big5 euc-kr euc-jp cp864 cp862 koi8-r iso-8859-6 windows-1250 windows-1254 windows-1253 cp852 koi8-u \
    iso-8859-5 iso-8859-2 macintosh x-mac-cyrillic cp855 cp737 cp857 windows-1257 cp874";

/// Most columns are fine, so a repair must beat the text as it is by this many nats.
const ANY_REPAIR: f32 = 9.0;
const VISUAL_ORDER: f32 = 4.0;
const EACH_PLACE_IN_LIST: f32 = 0.15;
/// A shaped page has several bytes for a letter, so each one that occurs is that much less likely.
const SHAPED_LETTER: f32 = 0.4;
const FAILED_VALUE: f32 = 6.0;

/// One reading of a sample.
#[derive(Debug)]
pub struct Suggestion {
    /// `None` leaves the text as it is.
    pub repair: Option<Repair>,
    /// This reading's share of the likelihood of all that were tried, from 0 to 1.
    pub confidence: f64,
    /// The first few values, repaired.
    pub preview: String,
    /// How many of the sampled values it cannot repair.
    pub failures: usize,
}

fn encodings(list: &str) -> impl Iterator<Item = Encoding> {
    list.split_whitespace()
        .map(|label| Encoding::named(label).expect("the labels are constants"))
}

/// The likeliest readings of a column's values, best first.
pub fn suggest(values: &[String]) -> Vec<Suggestion> {
    let mut ranking = Ranking::new(values);
    ranking.add(
        None,
        0.0,
        ranking
            .values
            .iter()
            .map(|&value| Some(value.to_owned()))
            .collect(),
    );
    if !ranking.values.iter().all(|value| value.is_ascii()) {
        ranking.try_charsets(Encoding::UTF8, [Encoding::UTF8].into_iter(), ANY_REPAIR);
        for (place, read_as) in encodings(READ_AS).enumerate() {
            let others = encodings(REALLY).filter(|&really| really != read_as);
            ranking.try_charsets(
                read_as,
                others,
                ANY_REPAIR + EACH_PLACE_IN_LIST * place as f32,
            );
        }
    }
    ranking.best()
}

/// The likeliest charsets of a file, best first, from values read as [`Encoding::bytes_as_chars`].
pub fn suggest_charset(values: &[String]) -> Vec<Suggestion> {
    let mut ranking = Ranking::new(values);
    ranking.try_charsets(Encoding::bytes_as_chars(), encodings(REALLY), 0.0);
    ranking.best()
}

struct Ranking<'a> {
    values: Vec<&'a str>,
    as_they_are: Vec<Score>,
    seen_bytes: HashSet<Vec<Option<Vec<u8>>>>,
    seen_texts: HashSet<Vec<Option<String>>>,
    readings: Vec<(f32, Suggestion)>,
}

impl<'a> Ranking<'a> {
    fn new(sample: &'a [String]) -> Ranking<'a> {
        let mut bytes = 0;
        let telling = sample
            .iter()
            .map(|value| opening(value))
            .filter(|value| !value.is_ascii());
        let mut values: Vec<&str> = Vec::new();
        for value in telling.take(SAMPLE_VALUES) {
            if bytes < SAMPLE_BYTES {
                bytes += value.len();
                values.push(value);
            }
        }
        if values.is_empty() {
            values.extend(sample.iter().take(3).map(String::as_str));
        }
        let as_they_are = values.iter().map(|value| Score::of(value)).collect();
        Ranking {
            values,
            as_they_are,
            seen_bytes: HashSet::new(),
            seen_texts: HashSet::new(),
            readings: Vec::new(),
        }
    }

    fn try_charsets(
        &mut self,
        read_as: Encoding,
        candidates: impl Iterator<Item = Encoding>,
        prior: f32,
    ) {
        let bytes: Vec<_> = self
            .values
            .iter()
            .map(|value| read_as.encode(value).ok())
            .collect();
        if self.mostly_fails(&bytes) || !self.seen_bytes.insert(bytes.clone()) {
            return;
        }
        let letters = bytes
            .iter()
            .flatten()
            .flatten()
            .filter(|byte| !byte.is_ascii())
            .count();
        for (place, encoding) in candidates.enumerate() {
            let shapes = if encoding.is_shaped() {
                SHAPED_LETTER * letters as f32
            } else {
                0.0
            };
            let prior = prior + shapes + EACH_PLACE_IN_LIST * place as f32;
            for (visual, prior) in [(false, prior), (true, prior + VISUAL_ORDER)] {
                let really = Charset { encoding, visual };
                let texts: Vec<_> = bytes
                    .iter()
                    .map(|bytes| really.decode(bytes.as_ref()?))
                    .collect();
                let has_direction = texts
                    .iter()
                    .flatten()
                    .any(|text| text.chars().any(is_right_to_left));
                self.add(Some(Repair { read_as, really }), prior, texts);
                if !has_direction {
                    break;
                }
            }
        }
    }

    fn mostly_fails<T>(&self, results: &[Option<T>]) -> bool {
        results.iter().flatten().count() * 2 < self.values.len()
    }

    fn add(&mut self, repair: Option<Repair>, prior: f32, texts: Vec<Option<String>>) {
        if self.mostly_fails(&texts) || self.seen_texts.contains(&texts) {
            return;
        }
        let scores: Vec<Score> = texts
            .iter()
            .zip(&self.as_they_are)
            .map(|(text, &as_it_is)| text.as_deref().map_or(as_it_is, Score::of))
            .collect();
        let failures = texts.iter().filter(|text| text.is_none()).count();
        let shown: Vec<String> = texts
            .iter()
            .flatten()
            .take(3)
            .map(|text| text.chars().take(40).collect())
            .collect();
        let cost = prior + Score::total(&scores) + FAILED_VALUE * failures as f32;
        self.readings.push((
            cost,
            Suggestion {
                repair,
                confidence: 0.0,
                preview: shown.join(" | "),
                failures,
            },
        ));
        self.seen_texts.insert(texts);
    }

    fn best(mut self) -> Vec<Suggestion> {
        self.readings.sort_by(|a, b| a.0.total_cmp(&b.0));
        let least = self.readings.first().map_or(0.0, |reading| reading.0);
        let likelihood = |cost: f32| f64::from(least - cost).exp();
        let all: f64 = self
            .readings
            .iter()
            .map(|reading| likelihood(reading.0))
            .sum();
        let share = |(cost, suggestion)| Suggestion {
            confidence: likelihood(cost) / all,
            ..suggestion
        };
        self.readings
            .into_iter()
            .take(SUGGESTIONS)
            .map(share)
            .collect()
    }
}

/// The start of a long value, cut at a space so that no character of any encoding is split.
fn opening(value: &str) -> &str {
    const LONG: usize = 400;
    let start = value
        .find(|c: char| !c.is_ascii())
        .and_then(|first| value[..first].rfind(' '))
        .filter(|_| value.len() > LONG);
    let value = &value[start.unwrap_or(0)..];
    let end = value
        .match_indices([' ', '\n'])
        .map(|(at, _)| at)
        .find(|&at| at > LONG);
    &value[..value.floor_char_boundary(end.unwrap_or(usize::MAX).min(SAMPLE_BYTES))]
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARABIC: &str =
        "محمد أحمد,فاطمة الزهراء,شارع السلام,القاهرة,وزارة المالية,عبد الله,مدرسة النور,خالد حسن";
    const RUSSIAN: &str =
        "Иванов,Москва,улица Ленина,Сергей Петров,бухгалтерия,Ольга,Новосибирск,склад";

    fn values(list: &str, repair: Option<Repair>) -> Vec<String> {
        list.split(',')
            .map(|value| repair.map_or(value.to_owned(), |repair| repair.undo(value).unwrap()))
            .collect()
    }

    #[test]
    fn the_right_repair_comes_first() {
        for (list, spec) in [
            (ARABIC, "windows-1256"),
            (ARABIC, "cp720 read as cp437"),
            (ARABIC, "cp864 read as cp437 visual"),
            (ARABIC, "visual"),
            (RUSSIAN, "koi8-r read as windows-1251"),
            (RUSSIAN, "utf-8"),
        ] {
            let repair = spec.parse().ok();
            assert_eq!(suggest(&values(list, repair))[0].repair, repair);
        }
    }

    #[test]
    fn clean_text_is_called_clean() {
        for list in [
            ARABIC,
            RUSSIAN,
            "José,Müller,São Paulo",
            "北京市,上海",
            "plain",
            "",
        ] {
            assert_eq!(suggest(&values(list, None))[0].repair, None, "{list}");
        }
    }

    #[test]
    fn a_file_gets_its_charset() {
        let repair = "cp720 read as iso-8859-1".parse().ok();
        assert_eq!(suggest_charset(&values(ARABIC, repair))[0].repair, repair);
    }
}
