//! Learns what each column is worth from the pairs that leave no doubt.
//!
//! Where a record's best candidate is far ahead, it is taken as a match and the runner-up as a near
//! miss. A column weighs as much as it tells those two apart (a diagonal linear discriminant).

use crate::similarity::Likeness;

/// The lead over the runner-up, as a part of its own score, that makes a best candidate an example.
const CLEAR_LEAD: f32 = 0.3;
/// Added to each variance, so that a column that never varies in the sample does not take all.
const NOISE: f32 = 0.02;
/// The examples that equal weights count as. They decide on small tables.
const PRIOR_EXAMPLES: f32 = 10.0;

/// The weights of the whole record and of each column. They add up to one.
pub(crate) struct Weights {
    whole: f32,
    columns: Vec<f32>,
}

impl Weights {
    /// `sample` has the candidates of some records.
    pub(crate) fn learn(columns: usize, sample: &mut [Vec<Likeness>]) -> Self {
        let equal = 0.5 / columns as f32;
        let mut weights = Self {
            whole: 0.5,
            columns: vec![equal; columns],
        };
        for _ in 0..2 {
            for candidates in sample.iter_mut() {
                candidates
                    .sort_by_cached_key(|pair| std::cmp::Reverse(weights.score(pair).to_bits()));
            }
            let examples: Vec<_> = sample
                .iter()
                .filter_map(|candidates| candidates.first_chunk::<2>())
                .filter(|[best, next]| {
                    weights.score(next) < (1.0 - CLEAR_LEAD) * weights.score(best)
                })
                .collect();
            let whole = separation(&examples, |pair| Some(pair.whole));
            let learnt: Vec<_> = (0..columns)
                .map(|c| separation(&examples, |pair| pair.columns[c]))
                .collect();
            let total = whole + learnt.iter().sum::<f32>();
            if total > 0.0 {
                let trust = examples.len() as f32 / (examples.len() as f32 + PRIOR_EXAMPLES);
                let blend =
                    |learnt: f32, prior: f32| trust * learnt / total + (1.0 - trust) * prior;
                weights = Self {
                    whole: blend(whole, 0.5),
                    columns: learnt.iter().map(|&w| blend(w, equal)).collect(),
                };
            }
        }
        weights
    }

    /// Each column's part of the score.
    pub(crate) fn shares(&self, pair: &Likeness) -> impl Iterator<Item = f32> {
        let columns = self.columns.iter().zip(&pair.columns);
        // A missing value is no evidence: its weight goes to the record as a whole.
        let whole = self.whole
            + columns
                .clone()
                .filter(|(_, alike)| alike.is_none())
                .map(|(w, _)| w)
                .sum::<f32>();
        columns
            .zip(&pair.parts)
            .map(move |((weight, alike), part)| weight * alike.unwrap_or(0.0) + whole * part)
    }

    pub(crate) fn score(&self, pair: &Likeness) -> f32 {
        // Rounded, so that equal records score exactly one.
        (self.shares(pair).sum::<f32>() * 1e5).round() / 1e5
    }
}

fn separation(examples: &[&[Likeness; 2]], measure: impl Fn(&Likeness) -> Option<f32>) -> f32 {
    let moments = |rank: usize| {
        let values = || {
            examples
                .iter()
                .filter_map(|example| measure(&example[rank]))
        };
        let count = values().count() as f32;
        let mean = values().sum::<f32>() / count.max(1.0);
        (
            count,
            mean,
            values().map(|v| (v - mean).powi(2)).sum::<f32>() / count.max(1.0),
        )
    };
    let ((matches, high, high_variance), (misses, low, low_variance)) = (moments(0), moments(1));
    let seen = matches.min(misses);
    seen / (seen + 1.0) * (high - low).max(0.0) / (high_variance + low_variance + NOISE)
}
