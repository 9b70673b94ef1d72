use std::collections::HashSet;

use vdb_xdm::arithmetic::{Operator, apply};
use vdb_xdm::number::{Rounding, round};
use vdb_xdm::{
    Atomic, AtomicKey, AtomicType, Comparer, Comparison, DateTime, Duration, Result, uri,
};

/// Reads `type text`.
fn value(spelling: &str) -> Result<Atomic> {
    let (ty, text) = spelling.split_once(' ').unwrap();
    Atomic::parse(&text.into(), AtomicType::from_name(ty).unwrap())
}

fn shown(result: Result<Atomic>) -> String {
    result.map_or_else(
        |error| error.code.local().to_string(),
        |value| value.to_string(),
    )
}

#[test]
fn text_is_read_and_written_canonically() {
    for (spelling, expected) in [
        ("double 1e6", "1.0E6"),
        ("double -0", "-0"),
        ("double infinity", "FORG0001"),
        ("float  0.1 ", "0.1"),
        ("decimal +001.500", "1.5"),
        ("decimal 1e3", "FORG0001"),
        (
            "integer -99999999999999999999999",
            "-99999999999999999999999",
        ),
        ("unsignedLong 18446744073709551615", "18446744073709551615"),
        ("unsignedLong 18446744073709551616", "FORG0001"),
        ("byte 128", "FORG0001"),
        ("dateTime 1999-12-31T24:00:00-00:00", "2000-01-01T00:00:00Z"),
        ("date 1900-02-29", "FORG0001"),
        ("date -0044-03-15+14:00", "-0044-03-15+14:00"),
        ("date 99999999999-01-01", "FODT0001"),
        ("gMonthDay --02-29", "--02-29"),
        ("time 10:00:00.120", "10:00:00.12"),
        ("duration -P14MT25H0.50S", "-P1Y2M1DT1H0.5S"),
        ("dayTimeDuration P1Y", "FORG0001"),
        ("hexBinary 0aff", "0AFF"),
        ("base64Binary QQ =", "FORG0001"),
        ("token  a \n b ", "a b"),
        ("NCName a:b", "FORG0001"),
    ] {
        assert_eq!(shown(value(spelling)), expected, "{spelling}");
    }
}

#[test]
fn operators_promote_and_never_wrap() {
    use Operator::{Add, Divide, IntegerDivide, Modulo, Multiply, Subtract};
    for (a, op, b, expected) in [
        (
            "integer 9223372036854775807",
            Add,
            "integer 1",
            "9223372036854775808",
        ),
        (
            "integer -9223372036854775808",
            IntegerDivide,
            "integer -1",
            "9223372036854775808",
        ),
        ("decimal 0.1", Add, "decimal 0.2", "0.3"),
        ("integer 2", Divide, "integer 3", "0.666666666666666667"),
        ("decimal -7.5", Modulo, "integer 2", "-1.5"),
        ("integer 1", Divide, "integer 0", "FOAR0001"),
        ("untypedAtomic 1", Divide, "integer 0", "INF"),
        ("string 1", Add, "integer 1", "XPTY0004"),
        (
            "date 2024-01-31",
            Add,
            "yearMonthDuration P1M",
            "2024-02-29",
        ),
        ("time 23:00:00Z", Add, "dayTimeDuration PT2H", "01:00:00Z"),
        ("date 12000-03-01", Subtract, "date 12000-02-01", "P29D"),
        ("dayTimeDuration PT2H10M", Multiply, "double 2.1", "PT4H33M"),
    ] {
        let result = apply(op, &value(a).unwrap(), &value(b).unwrap(), 0);
        assert_eq!(shown(result), expected, "{a} {op:?} {b}");
    }
}

#[test]
fn short_decimals_behave_as_long_ones() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut pair = || {
        let short = Atomic::Decimal(random.i64(..) >> random.u8(..64), random.u8(..=18));
        (Atomic::BigDecimal(short.as_decimal().unwrap()), short)
    };
    let comparer = Comparer::default();
    for precision in (0..20).cycle().take(3000) {
        let ((long_a, a), (long_b, b)) = (pair(), pair());
        assert_eq!(
            (a.to_string(), a.as_f64()),
            (long_a.to_string(), long_a.as_f64())
        );
        assert_eq!(
            shown(a.cast(AtomicType::Integer)),
            shown(long_a.cast(AtomicType::Integer))
        );
        assert_eq!(
            comparer.order(&a, &b).unwrap(),
            comparer.order(&long_a, &long_b).unwrap()
        );
        for op in [Operator::Add, Operator::Subtract, Operator::Multiply] {
            assert_eq!(
                shown(apply(op, &a, &b, 0)),
                shown(apply(op, &long_a, &long_b, 0))
            );
        }
        for rounding in [
            Rounding::Floor,
            Rounding::Ceiling,
            Rounding::HalfCeiling,
            Rounding::HalfEven,
        ] {
            assert_eq!(
                round(&a, precision, rounding).to_string(),
                round(&long_a, precision, rounding).to_string(),
                "{a} {precision} {rounding:?}"
            );
        }
    }
}

#[test]
fn repeated_squaring_ends_in_an_error() {
    let square = |n: Atomic, _| apply(Operator::Multiply, &n, &n, 0);
    assert_eq!(shown((0..40).try_fold(10.into(), square)), "FOAR0002");
}

#[test]
fn halves_round_as_asked() {
    for (spelling, precision, rounding, expected) in [
        ("decimal -2.5", 0, Rounding::HalfCeiling, "-2"),
        ("double -0.5", 0, Rounding::HalfCeiling, "-0"),
        ("double 0.49999999999999994", 0, Rounding::HalfCeiling, "0"),
        ("integer 250", -2, Rounding::HalfEven, "200"),
        ("decimal 1.5", i64::MIN, Rounding::HalfEven, "0"),
    ] {
        assert_eq!(
            round(&value(spelling).unwrap(), precision, rounding).to_string(),
            expected
        );
    }
}

#[test]
fn keys_agree_with_eq() {
    let values = [
        "integer 1",
        "decimal 1.0",
        "double 1",
        "float 1",
        "string 1",
        "untypedAtomic 1",
        "double -0",
        "integer 0",
        "decimal 0.1",
        "double 0.1",
        "float 0.1",
        "date 2000-01-01",
        "date 2000-01-01+01:00",
        "dateTime 2000-01-01T00:00:00",
        "duration P0D",
        "yearMonthDuration P0M",
    ]
    .map(|spelling| value(spelling).unwrap());
    let comparer = Comparer {
        timezone: 60,
        ..Comparer::default()
    };
    for a in &values {
        let set = HashSet::from([AtomicKey::among_floats(a.clone(), &comparer)]);
        for b in &values {
            let equal = comparer.value(Comparison::Eq, a, b).unwrap_or(false);
            assert_eq!(
                set.contains(&AtomicKey::among_floats(b.clone(), &comparer)),
                equal,
                "{a:?} {b:?}"
            );
        }
    }
}

#[test]
fn instants_round_trip() {
    assert_eq!(
        DateTime::from_instant(951_782_400 * Duration::SECOND, 0)
            .unwrap()
            .day,
        29
    );
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let nanos = random.i128(-100_000_000 * Duration::DAY..100_000_000 * Duration::DAY);
        let moment = DateTime::from_instant(nanos, random.i16(-840..=840)).unwrap();
        assert!(moment.is_valid());
        assert_eq!(moment.instant(0), nanos);
    }
}

#[test]
fn references_resolve() {
    for (reference, expected) in [
        ("g", "http://a/b/c/g"),
        ("../../../g", "http://a/g"),
        ("..", "http://a/b/"),
        ("#s", "http://a/b/c/d?q#s"),
        ("//g/./h", "http://g/h"),
        ("é f", "http://a/b/c/é f"),
    ] {
        assert_eq!(
            uri::resolve(reference, "http://a/b/c/d?q").unwrap(),
            expected
        );
    }
    assert!(
        uri::resolve("g", "relative/base")
            .unwrap_err()
            .is("FORG0002")
    );
}
