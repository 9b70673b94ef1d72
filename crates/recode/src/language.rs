//! How unlikely a text is as writing in some language, in nats.
//!
//! The model is small on purpose: letters by their rank in each language, and a few rules of
//! spelling that a wrong decoding breaks in nearly every word.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use crate::encoding::Encoding;

/// Each alphabet's letters beyond ASCII, commonest first, and the cost of using one at all.
const ALPHABETS: [(&str, f32); 13] = [
    ("éáíóäüãöèçñåàúêøõâôßæòùìîëïûœðþýÿºª", 2.2),
    ("áíéěýčřžšłóęążśćńőöüůăîșțúźűňľťďđâäşţĺŕô", 2.2),
    ("åäøöæáíðéóúþý", 2.2),
    ("ıüşçğöİâîû", 2.4),
    ("āėšīēųąžįūčäõņļęķģöü", 2.6),
    ("اليمونرتبةدسعكهفقأحجشإطصىخزضغثذئءآؤظ", 0.0),
    ("ایيردنهموتبسلکكشزفگعخقجآپحطچصغضظژئذثءأؤ", 0.0),
    ("יוהלארמתבנשעקדםספחכןטגצזףךץ", 0.0),
    ("оаеинртслвкмдпуяыгзбйьчхжшцюфэщёъ", 0.0),
    ("аоніиверткслдупмязбьгйчцхжшїюєфщґў", 0.0),
    ("аиоенртсвклдпмузјгбъчцшхжфњљћяђщйџѓќю", 0.0),
    ("αοιτνερσκπμλυηςάίόέδγωήύχθφώβξζψϊΐϋ", 0.0),
    ("านรอกเง่มย้ลวัดีทสติะปบคหแพขจไใช์ืู็โุณำศึษซถผธญภฟฐฝฉฮ๊๋ฏฤๆฎฒฑฆฬฌฯ", 0.0),
];

/// A writing system of thousands of characters.
struct Repertoire {
    /// The national standard, and the lead bytes under which it keeps its everyday characters.
    encoding: &'static str,
    everyday: RangeInclusive<u8>,
    commonest: &'static str,
}

const REPERTOIRES: [Repertoire; 4] = [
    Repertoire {
        encoding: "gbk",
        everyday: 0xB0..=0xD7,
        commonest: "的一是不了在人有我他这中大来上国个到说们为子和你地出道也时年得就要下以生会自可家学对能多天小心成文方用行工公司市区省县\
                    路号街东南西北海山京州王李张刘陈杨黄赵周吴明华平新安业部理电名数件无法定发经分高长本利亚斯尔拉克马德里",
    },
    Repertoire {
        encoding: "big5",
        everyday: 0xA4..=0xC5,
        commonest: "的一是不了在人有我他這中大來上國個到說們為子和你地出道也時年得就要下以生會自可家學對能多天小心成文方用行工公司市區台縣\
                    路號街東南西北海山林州王李張劉陳楊黃趙周吳明華平新安業部理電名數件無法定發經分高長本利亞斯爾拉克馬德里",
    },
    Repertoire {
        encoding: "euc-jp",
        everyday: 0xB0..=0xCF,
        commonest: "のにはをたがでてとしれさいるかなすまっもりんーンルスアイトリラクシッ日本人大中国田山川東京都市区町県村会社一年子藤木井野",
    },
    Repertoire {
        encoding: "euc-kr",
        everyday: 0xB0..=0xC8,
        commonest: "이다의는에을를하가고지한로기서리사스자도시대정아인수어일나부구동전주국성상김박최영민경원장라트니마공화소제보미비",
    },
];
const JAPANESE: usize = ALPHABETS.len() + 2;
const LANGUAGES: usize = ALPHABETS.len() + REPERTOIRES.len();

const ASCII: f32 = 3.0;
const PUNCTUATION: f32 = 7.0;
const FOREIGN_LETTER: f32 = 11.5;
const SYMBOL: f32 = 12.5;
const CONTROL: f32 = 18.0;
const MISSPELLING: f32 = 5.0;
/// What a value pays to be in another language than the rest of its column.
const OTHER_LANGUAGE: f32 = 6.0;

type Costs = [f32; LANGUAGES];

static LETTERS: LazyLock<HashMap<char, Costs>> = LazyLock::new(|| {
    let mut letters = HashMap::new();
    let mut set = |c, language: usize, cost| {
        letters.entry(c).or_insert([FOREIGN_LETTER; LANGUAGES])[language] = cost
    };
    for (language, (alphabet, base)) in ALPHABETS.iter().enumerate() {
        // Letter frequencies fall off about geometrically with rank.
        let step = 4.2 / alphabet.chars().count() as f32;
        for (rank, c) in alphabet.chars().enumerate() {
            set(c, language, base - step.ln() + step * rank as f32);
        }
    }
    for (language, repertoire) in (ALPHABETS.len()..).zip(&REPERTOIRES) {
        let encoding = Encoding::named(repertoire.encoding).expect("the label is a constant");
        let first_trail = if repertoire.encoding == "big5" {
            0x40
        } else {
            0xA1
        };
        for lead in repertoire.everyday.clone() {
            let row = (first_trail..=0xFE)
                .filter_map(|trail| encoding.decode(&[lead, trail])?.chars().next());
            row.for_each(|c| set(c, language, 8.3));
        }
        if language == JAPANESE {
            ('ぁ'..='ん')
                .chain('ァ'..='ヶ')
                .for_each(|c| set(c, language, 5.6));
            ('ｦ'..='ﾟ').for_each(|c| set(c, language, 5.8));
        }
        repertoire
            .commonest
            .chars()
            .for_each(|c| set(c, language, 5.0));
    }
    letters
});

#[derive(Clone, Copy, PartialEq)]
enum Script {
    Latin,
    Greek,
    Cyrillic,
    Hebrew,
    Arabic,
    EastAsian,
    Other,
}

fn script(c: char) -> Option<Script> {
    c.is_alphabetic().then_some(match c {
        ..='\u{024F}' | '\u{1E00}'..='\u{1EFF}' => Script::Latin,
        '\u{0370}'..='\u{03FF}' => Script::Greek,
        '\u{0400}'..='\u{052F}' => Script::Cyrillic,
        '\u{0590}'..='\u{05FF}' => Script::Hebrew,
        '\u{0600}'..='\u{06FF}' => Script::Arabic,
        '\u{3000}'..='\u{FAFF}' | '\u{FF00}'.. => Script::EastAsian,
        _ => Script::Other,
    })
}

fn char_costs(c: char) -> Costs {
    if c.is_ascii() {
        return [if c.is_ascii_control() && !c.is_ascii_whitespace() {
            CONTROL
        } else {
            ASCII
        }; LANGUAGES];
    }
    let known = LETTERS
        .get(&c)
        .or_else(|| LETTERS.get(&c.to_lowercase().next()?));
    known.copied().unwrap_or_else(|| {
        [match c {
            '،'
            | '؛'
            | '؟'
            | 'ـ'
            | '\u{064B}'..='\u{0652}'
            | '٠'..='٩'
            | '۰'..='۹'
            | '\u{200C}'
            | '׳'
            | '״' => PUNCTUATION,
            '’' | '‘' | '“' | '”' | '„' | '«' | '»' | '–' | '—' | '…' | '€' | '£' | '°' | '№' => {
                PUNCTUATION + 1.0
            }
            '\u{A0}' | '¿' | '¡' | '©' | '®' | '™' | '§' | '·' | '•' | '²' | '³' | '½' | '×'
            | '±' => PUNCTUATION + 2.0,
            '、' | '。' | '，' | '・' | '（' | '）' | '：' | '「' | '」' | '\u{3000}' => {
                PUNCTUATION
            }
            '\u{E000}'..='\u{F8FF}' | '\u{FFFD}' => CONTROL,
            _ if c.is_control() => CONTROL,
            _ if c.is_alphabetic() => FOREIGN_LETTER,
            _ => SYMBOL,
        }; LANGUAGES]
    })
}

/// What it costs for `c` to stand between its neighbours. The places of letters in a word are all
/// that tells visual order from logical.
fn spelling_cost(before: char, c: char, after: char) -> f32 {
    let (starts, ends) = (!before.is_alphabetic(), !after.is_alphabetic());
    let mut cost = match c {
        'ة' | 'ى' | 'ך' | 'ם' | 'ן' | 'ף' | 'ץ' | 'ς' if !ends => MISSPELLING,
        'כ' | 'מ' | 'נ' | 'פ' | 'צ' | 'آ' | 'إ' if ends && !starts => MISSPELLING / 2.0,
        'ь' | 'ъ' | 'ы' | 'Ь' | 'Ъ' | 'Ы' | 'ß' | 'ئ' | 'ؤ' | 'ء' if starts => {
            MISSPELLING
        }
        'ة' | 'ى' | 'ך' | 'ם' | 'ן' | 'ף' | 'ץ' | 'ς' if !starts => -1.5,
        'آ' if !starts => MISSPELLING / 2.0,
        'ی' if starts => 1.5,
        'ن' if ends && before == 'ا' => -1.5,
        'ا' if starts && after == 'ل' => -2.0,
        'ی' | 'ي' | 'ه' | 'ن' | 'ة' | 'ה' | 'ת' if ends && !starts => -0.7,
        'م' | 'ب' | 'ک' | 'پ' | 'آ' | 'أ' | 'إ' | 'מ' | 'א' if starts && !ends => -0.7,
        _ => 0.0,
    };
    if before.is_ascii() && c.is_ascii() {
        return cost;
    }
    match (script(before), script(c)) {
        // East Asian text has no spaces, so Latin words do touch it.
        (Some(Script::Latin), Some(Script::EastAsian))
        | (Some(Script::EastAsian), Some(Script::Latin)) => cost += MISSPELLING / 2.0,
        (Some(a), Some(b)) if a != b => cost += MISSPELLING * 1.5,
        (Some(_), Some(_)) if before.is_lowercase() && c.is_uppercase() => cost += MISSPELLING,
        (Some(_), Some(_)) if c.is_uppercase() && after.is_lowercase() => cost += MISSPELLING,
        (Some(Script::Latin), Some(_)) if !before.is_ascii() && !c.is_ascii() => cost += 1.0,
        (Some(_), None) if !c.is_ascii() && !ends && !"’\u{200C}・、，。·׳״،".contains(c) => {
            cost += MISSPELLING / 2.0
        }
        _ => {}
    }
    cost
}

/// The cost of one value in each language.
#[derive(Clone, Copy)]
pub(crate) struct Score(Costs);

impl Score {
    pub fn of(text: &str) -> Score {
        let mut costs = [0.0; LANGUAGES];
        let mut before = ' ';
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            let spelling = spelling_cost(before, c, chars.peek().copied().unwrap_or(' '));
            costs
                .iter_mut()
                .zip(char_costs(c))
                .for_each(|(total, cost)| *total += cost + spelling);
            before = c;
        }
        let ceiling = costs.into_iter().fold(f32::INFINITY, f32::min) + OTHER_LANGUAGE;
        Score(costs.map(|cost| cost.min(ceiling)))
    }

    /// The cost of a column of values in the language that suits it best.
    pub fn total(scores: &[Score]) -> f32 {
        (0..LANGUAGES)
            .map(|language| scores.iter().map(|score| score.0[language]).sum())
            .fold(f32::INFINITY, f32::min)
    }
}
