//! Suggestions for misspelt names.

const MAX_SUGGESTIONS: usize = 3;
const MIN_SIMILARITY: f64 = 0.75;

/// The end of a message, naming the known names that are most like `name`. Empty if none is close.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> String {
    let name = name.to_lowercase();
    let scored = known.map(|known| (strsim::jaro_winkler(&name, &known.to_lowercase()), known));
    let mut close: Vec<_> = scored
        .filter(|(score, _)| *score >= MIN_SIMILARITY)
        .collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    close.dedup();
    let quoted: Vec<_> = close
        .iter()
        .take(MAX_SUGGESTIONS)
        .map(|(_, known)| format!("\"{known}\""))
        .collect();
    if quoted.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", quoted.join(" or "))
    }
}
