//! Text as it is compared: lower-case words without accents, one space between them.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::{canonical_combining_class, is_combining_mark};

/// Appends the words of `text` to `out`. `folded` is scratch space.
pub(crate) fn normalise(text: &str, folded: &mut String, out: &mut String) {
    folded.clear();
    if text.is_ascii() {
        folded.push_str(text);
        folded.make_ascii_lowercase();
    } else {
        for c in text.nfkd().flat_map(char::to_lowercase) {
            fold(c, folded);
        }
    }
    let start = out.len();
    for chunk in folded.split(|c: char| c.is_whitespace() || matches!(c, ';' | '|')) {
        // Model numbers, dates and amounts are punctuated at will: "KX-12/B" is "kx12b".
        let is_code = chunk.bytes().any(|b| b.is_ascii_digit());
        let mut in_word = false;
        for c in without_trailing_zeros(chunk).chars() {
            if c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c)) {
                if !in_word && out.len() > start {
                    out.push(' ');
                }
                out.push(c);
                in_word = true;
            } else if !is_code && !matches!(c, '\'' | '’') {
                in_word = false;
            }
        }
    }
}

/// Drops what writers add or omit freely, and merges the letter forms that they confuse.
fn fold(c: char, out: &mut String) {
    let digit = |zero: char| char::from(b'0' + (c as u32 - zero as u32) as u8);
    match c {
        // Accents, Arabic vowel signs and the hamza that decomposition takes off its seat.
        _ if canonical_combining_class(c) != 0 => {}
        // Tatweel, soft hyphen, joiners and direction marks.
        '\u{640}' | '\u{ad}' | '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{feff}' => {}
        'ٱ' => out.push('ا'),
        'ة' | 'ہ' | 'ە' => out.push('ه'),
        'ى' | 'ی' => out.push('ي'),
        'ک' => out.push('ك'),
        '٠'..='٩' => out.push(digit('٠')),
        '۰'..='۹' => out.push(digit('۰')),
        'ß' => out.push_str("ss"),
        'æ' => out.push_str("ae"),
        'œ' => out.push_str("oe"),
        'þ' => out.push_str("th"),
        'ø' => out.push('o'),
        'ł' => out.push('l'),
        'đ' | 'ð' => out.push('d'),
        'ı' => out.push('i'),
        'ς' => out.push('σ'),
        // Ideographs are written without spaces, and each is about a word.
        '\u{3400}'..='\u{9fff}' => out.extend([' ', c, ' ']),
        _ => out.push(c),
    }
}

/// `12.50` and `12.5` are one amount.
fn without_trailing_zeros(chunk: &str) -> &str {
    if !chunk.ends_with('0') {
        return chunk;
    }
    match chunk.split_once('.') {
        Some((whole, fraction))
            if whole.ends_with(|c: char| c.is_ascii_digit())
                && fraction.bytes().all(|b| b.is_ascii_digit()) =>
        {
            chunk.trim_end_matches('0')
        }
        _ => chunk,
    }
}

#[cfg(test)]
mod tests {
    fn words(text: &str) -> String {
        let mut out = String::new();
        super::normalise(text, &mut String::new(), &mut out);
        out
    }

    #[test]
    fn case_accents_and_punctuation_are_dropped() {
        assert_eq!(
            words("  Søren  O'Müller-Straße, ＪＲ. "),
            "soren omuller strasse jr"
        );
        assert_eq!(words("KX-12/B (black)"), "kx12b black");
        assert_eq!(words("$100.00"), words("100"));
        assert_eq!(words("--"), "");
    }

    #[test]
    fn arabic_letter_forms_are_merged() {
        assert_eq!(words("أَحْمَـــد"), words("احمد"));
        assert_eq!(words("فاطمة مصطفى"), words("فاطمه مصطفي"));
        assert_eq!(words("ﻣﺤﻤﺪ ١٩٨٤"), words("محمد 1984"));
        assert_eq!(words("علی کریم"), words("علي كريم"));
    }
}
