//! Numerics in their stored form, which `pg_upgrade` obliges PostgreSQL to keep.

/// Decimal digits in each stored digit, and its base.
const DIGITS: usize = 4;
const BASE: u64 = 10_000;
const FORM_MASK: u16 = 0xC000;
const SHORT_FORM: u16 = 0x8000;
const NEGATIVE: u16 = 0x2000;
const SCALE_SHIFT: u16 = 7;
const WEIGHT_MASK: u16 = 0x7F;

/// The greatest scale that [`encode`] takes.
pub const MAX_SCALE: u8 = 18;

pub const POWERS: [u64; 20] = {
    let mut powers = [1; 20];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

/// Room for a numeric of 19 digits, with its headers.
#[derive(Default)]
#[repr(C, align(8))]
pub struct Buffer([u16; 12]);

/// Writes `digits / 10^scale` as a varlena and returns its address.
#[inline]
pub fn encode(digits: i64, scale: u8, buffer: &mut Buffer) -> *const u16 {
    // The lowest stored digit is padded with zeros; they are collected lowest first.
    let padding = usize::from(scale).wrapping_neg() % DIGITS;
    let magnitude = digits.unsigned_abs();
    let (mut rest, lowest) = match padding {
        0 => (magnitude / 10_000, magnitude % 10_000),
        1 => (magnitude / 1000, magnitude % 1000 * 10),
        2 => (magnitude / 100, magnitude % 100 * 100),
        _ => (magnitude / 10, magnitude % 10 * 1000),
    };
    let mut stored = [lowest as u16, 0, 0, 0, 0, 0, 0, 0];
    let mut count = 1;
    while rest > 0 {
        stored[count & 7] = (rest % BASE) as u16;
        (rest, count) = (rest / BASE, count + 1);
    }
    let weight = match magnitude {
        0 => 0,
        _ => count as i16 - 1 - usize::from(scale).div_ceil(DIGITS) as i16,
    };
    let zeros = stored[..count]
        .iter()
        .take_while(|&&digit| digit == 0)
        .count();
    let words = &mut buffer.0;
    for (word, &digit) in words[3..].iter_mut().zip(stored[zeros..count].iter().rev()) {
        *word = digit;
    }
    let sign = if digits < 0 { NEGATIVE } else { 0 };
    (words[0], words[1]) = (((6 + 2 * (count - zeros)) << 2) as u16, 0);
    words[2] = SHORT_FORM | sign | u16::from(scale) << SCALE_SHIFT | weight as u16 & WEIGHT_MASK;
    words.as_ptr()
}

/// The digits and scale of a stored numeric (without its varlena header), if 18 digits hold it.
pub fn decode(stored: &[u8]) -> Option<(i64, u8)> {
    let (header, digits) = stored.as_chunks::<2>().0.split_first()?;
    let header = u16::from_ne_bytes(*header);
    let scale = (header >> SCALE_SHIFT & 0x3F) as u8;
    if header & FORM_MASK != SHORT_FORM || scale > MAX_SCALE || digits.len() > 6 {
        return None;
    }
    let weight = i32::from((header << 9) as i16 >> 9);
    let add = |sum: u128, digit: &[u8; 2]| {
        sum * u128::from(BASE) + u128::from(u16::from_ne_bytes(*digit))
    };
    let whole = digits.iter().fold(0, add);
    let shift = (weight + 1 - digits.len() as i32) * DIGITS as i32 + i32::from(scale);
    let power = u128::from(*POWERS.get(shift.unsigned_abs() as usize)?);
    let magnitude = if shift < 0 {
        whole / power
    } else {
        whole.checked_mul(power)?
    };
    let sign = if header & NEGATIVE == 0 { 1 } else { -1 };
    (magnitude < POWERS[18].into()).then(|| (sign * magnitude as i64, scale))
}
