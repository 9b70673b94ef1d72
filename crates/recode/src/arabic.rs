//! Arabic presentation forms: the shapes that a letter takes by its place in a word.

use unicode_normalization::UnicodeNormalization;

const LAM: char = 'ل';
const TATWEEL: char = 'ـ';

pub(crate) fn is_presentation_form(c: char) -> bool {
    matches!(c, '\u{FB50}'..='\u{FDFF}' | '\u{FE70}'..='\u{FEFC}')
}

fn is_vowel_mark(c: char) -> bool {
    matches!(c, '\u{064B}'..='\u{0652}')
}

/// Replaces shapes and ligatures with ordinary letters, and changes nothing else.
pub(crate) fn unshape(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            // Unicode seats a shaped vowel mark on a space or a tatweel, which is not in the text.
            '\u{FE70}'..='\u{FE7F}' => plain.extend(c.nfkc().last()),
            _ if is_presentation_form(c) => plain.extend(c.nfkc()),
            _ => plain.push(c),
        }
    }
    plain
}

/// The shapes of a letter or ligature in Unicode's order: isolated, final, initial, medial.
fn shapes(letters: &[char]) -> Vec<char> {
    ('\u{FE80}'..='\u{FEFC}')
        .filter(|shape| shape.nfkc().eq(letters.iter().copied()))
        .collect()
}

/// Gives each letter the shape that its neighbours call for, or the nearest one that `has` allows.
pub(crate) fn shape(text: &str, has: impl Fn(char) -> bool) -> String {
    let chars: Vec<char> = text.chars().collect();
    let mut shaped = String::new();
    let mut joined_before = false;
    let mut at = 0;
    while let Some(&c) = chars.get(at) {
        let ligature = chars.get(at..at + 2).filter(|_| c == LAM).map(shapes);
        let (forms, width) = match ligature {
            Some(forms) if forms.iter().any(|&form| has(form)) => (forms, 2),
            _ => (shapes(&[c]), 1),
        };
        at += width;
        let next = chars[at..].iter().copied().find(|&c| !is_vowel_mark(c));
        let joins_after = forms.len() == 4
            && next.is_some_and(|next| next == TATWEEL || shapes(&[next]).len() > 1);
        let preferred = match (joined_before, joins_after) {
            (false, false) => [0, 1, 2, 3],
            (true, false) => [1, 0, 3, 2],
            (false, true) => [2, 3, 0, 1],
            (true, true) => [3, 2, 1, 0],
        };
        let form = preferred
            .iter()
            .filter_map(|&i| forms.get(i).copied())
            .find(|&form| has(form));
        shaped.push(form.unwrap_or(c));
        if !is_vowel_mark(c) {
            joined_before = joins_after || c == TATWEEL;
        }
    }
    shaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_follow_their_neighbours() {
        let shaped = shape("السلام عليكم", |_| true);
        assert_eq!(
            shaped,
            "\u{FE8D}\u{FEDF}\u{FEB4}\u{FEFC}\u{FEE1} \u{FECB}\u{FEE0}\u{FEF4}\u{FEDC}\u{FEE2}"
        );
        assert_eq!(unshape(&shaped), "السلام عليكم");
    }

    #[test]
    fn only_presentation_forms_are_folded() {
        assert_eq!(unshape("½ ﬁ \u{FEF7}\u{FE7D}"), "½ ﬁ لأ\u{0651}");
    }
}
