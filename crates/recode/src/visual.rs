//! Right-to-left text that was stored as the screen showed it, leftmost character first.

use std::ops::Range;

pub(crate) fn is_right_to_left(c: char) -> bool {
    matches!(c, '\u{0590}'..='\u{08FF}' | '\u{FB1D}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}')
        // Arabic digits and their separators run left to right.
        && !matches!(c, '\u{0660}'..='\u{066C}' | '\u{06F0}'..='\u{06F9}')
}

const BRACKETS: [(char, char); 5] = [('(', ')'), ('[', ']'), ('{', '}'), ('<', '>'), ('«', '»')];

fn mirror(c: char) -> char {
    let twin = |&(open, close): &(char, char)| {
        (c == open)
            .then_some(close)
            .or((c == close).then_some(open))
    };
    BRACKETS.iter().find_map(twin).unwrap_or(c)
}

/// Turns visual order into logical order, or back, a line at a time. Numbers and Latin phrases
/// keep their direction, and a line with no right-to-left letter is left alone.
pub(crate) fn reorder(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for line in text.split_inclusive(['\r', '\n']) {
        let body = line.trim_end_matches(['\r', '\n']);
        if body.chars().any(is_right_to_left) {
            let mut chars: Vec<char> = body.chars().collect();
            // What must keep its direction is flipped twice.
            for stretch in chars.split_mut(|&c| is_right_to_left(c)) {
                for run in left_to_right_runs(stretch) {
                    flip(&mut stretch[run]);
                }
            }
            flip(&mut chars);
            out.extend(chars);
            out.push_str(&line[body.len()..]);
        } else {
            out.push_str(line);
        }
    }
    out
}

fn flip(chars: &mut [char]) {
    chars.reverse();
    chars.iter_mut().for_each(|c| *c = mirror(*c));
}

/// In a stretch between right-to-left letters: its Latin phrase, or else each of its numbers.
fn left_to_right_runs(stretch: &[char]) -> Vec<Range<usize>> {
    let is_phrase = stretch.iter().any(|c| c.is_alphabetic());
    let is_body = |c: &char| c.is_alphanumeric() || "%٪$£€°#".contains(*c);
    let mut runs = Vec::new();
    let mut offset = 0;
    for part in stretch.split(|c| !is_phrase && c.is_whitespace()) {
        if let (Some(mut first), Some(mut last)) = (
            part.iter().position(is_body),
            part.iter().rposition(is_body),
        ) {
            // A bracket belongs to the run if its partner is inside it, as in `Dell (UK)`.
            for (open, close) in BRACKETS {
                let count = |bracket| part[first..=last].iter().filter(|&&c| c == bracket).count();
                let (opened, closed) = (count(open), count(close));
                last += usize::from(opened > closed && part.get(last + 1) == Some(&close));
                first -= usize::from(closed > opened && first > 0 && part[first - 1] == open);
            }
            runs.push(offset + first..offset + last + 1);
        }
        offset += part.len() + 1;
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::reorder;

    fn backwards(word: &str) -> String {
        word.chars().rev().collect()
    }

    #[test]
    fn digits_and_latin_runs_stay_intact() {
        let (street, peace) = (backwards("شارع"), backwards("שלום"));
        for (visual, logical) in [
            (format!("125 {street}"), "شارع 125"),
            (format!("١٢٥ {street}"), "شارع ١٢٥"),
            (format!("34 12.5% {street}"), "شارع 12.5% 34"),
            (format!("2020-01-05 {street}"), "شارع 2020-01-05"),
            (
                format!("{street} Dell XPS 13 (UK) {street}"),
                "شارع Dell XPS 13 (UK) شارع",
            ),
            (format!(".({peace}) {peace}"), "שלום (שלום)."),
            (
                format!("(12) {peace}\r\nplain text.\n{peace}"),
                "שלום (12)\r\nplain text.\nשלום",
            ),
        ] {
            assert_eq!(reorder(&visual), logical);
            assert_eq!(reorder(logical), visual);
        }
    }
}
