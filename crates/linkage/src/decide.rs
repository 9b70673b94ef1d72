//! Turns scored candidates into matches.

use crate::Match;

/// Every pair above this may be one: tables full of duplicates would mislead the statistics.
const HIGHEST_THRESHOLD: f32 = 0.9;
/// Similar records come in families, so with few matches the losing pairs overstate chance.
const HIGHEST_ODDS: f64 = 3.0;

/// No pair below this is a match. It is higher for small tables, which show too little of chance.
pub(crate) fn lowest_threshold(sizes: [usize; 2]) -> f32 {
    0.1 + 0.45 * 30.0 / (30.0 + sizes[0].min(sizes[1]) as f32)
}

/// Takes the pairs, best first, whose records are both still free. `pairs` is sorted by falling score.
pub(crate) fn assign(pairs: &[Match], sizes: [usize; 2]) -> Vec<bool> {
    let mut taken = sizes.map(|size| vec![false; size]);
    let take = |pair: &Match| {
        let (a, b) = (pair.a as usize, pair.b as usize);
        let free = !taken[0][a] && !taken[1][b];
        if free {
            (taken[0][a], taken[1][b]) = (true, true);
        }
        free
    };
    pairs.iter().map(take).collect()
}

/// The score below which an assigned pair is more likely chance than a match.
///
/// The pairs that lost to better ones show how often unrelated records reach each score. Such a pair
/// is assigned only if neither record has a true partner, and how likely that is follows from the
/// number of matches. So start by believing all, cut where chance explains half of the assigned
/// pairs, and repeat with the smaller number until it stands.
pub(crate) fn one_to_one_threshold(pairs: &[Match], assigned: &[bool], sizes: [usize; 2]) -> f32 {
    let mut kept = pairs.len();
    loop {
        let matches = assigned[..kept].iter().filter(|&&taken| taken).count();
        // One more free record a side, since the weakest match may itself be chance.
        let both_free: f64 = sizes
            .iter()
            .map(|&size| (size - matches + 1) as f64 / (size + 1) as f64)
            .product();
        let odds = (2.0 * both_free / (1.0 - both_free)).min(HIGHEST_ODDS);
        let (mut gain, mut best_gain, mut cut) = (0.0, 0.0, 0);
        for (i, (pair, &taken)) in pairs[..kept].iter().zip(assigned).enumerate() {
            gain += if taken { 1.0 } else { -odds };
            if taken && (gain > best_gain || pair.score >= HIGHEST_THRESHOLD) {
                (best_gain, cut) = (gain, i + 1);
            }
        }
        if cut == kept {
            return pairs[..kept]
                .last()
                .map_or(HIGHEST_THRESHOLD, |pair| pair.score.min(HIGHEST_THRESHOLD));
        }
        kept = cut;
    }
}

/// The score that best splits the candidates into two classes (Otsu's method), but at least a half.
pub(crate) fn many_to_many_threshold(pairs: &[Match]) -> f32 {
    let total: f64 = pairs.iter().map(|pair| f64::from(pair.score)).sum();
    let (mut above, mut best) = (0.0, (0.0, 0.0));
    for (i, neighbours) in pairs.windows(2).enumerate() {
        above += f64::from(neighbours[0].score);
        let (high, low) = ((i + 1) as f64, (pairs.len() - i - 1) as f64);
        let spread = high * low * (above / high - (total - above) / low).powi(2);
        if spread > best.0 {
            best = (spread, neighbours[0].score.midpoint(neighbours[1].score));
        }
    }
    best.1.clamp(0.5, HIGHEST_THRESHOLD)
}
