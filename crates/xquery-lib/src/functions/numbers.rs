//! Functions on numbers.

use std::f64::consts::PI;
use std::hash::BuildHasher;

use vdb_xdm::number::{self, Rounding};
use vdb_xdm::{Atomic, AtomicType, Map, Result, Sequence, arithmetic};

use crate::arguments::{Call, one, optional};
use crate::native_function;
use crate::registry::{Table, signature};

pub(super) const TABLE: Table = &[
    ("abs(numeric?) numeric?", |c| {
        optional(c.atomic(0).map(absolute).transpose()?)
    }),
    ("ceiling(numeric?) numeric?", |c| {
        round(c, Rounding::Ceiling)
    }),
    ("floor(numeric?) numeric?", |c| round(c, Rounding::Floor)),
    ("round(numeric?, [integer]) numeric?", |c| {
        round(c, Rounding::HalfCeiling)
    }),
    ("round-half-to-even(numeric?, [integer]) numeric?", |c| {
        round(c, Rounding::HalfEven)
    }),
    ("number(.atomic?) double", |c| {
        let cast = c
            .atomic(0)
            .and_then(|value| value.cast(AtomicType::Double).ok());
        one(cast.unwrap_or(f64::NAN.into()))
    }),
    ("random-number-generator([atomic?]) record", |c| {
        let seed = c
            .atomic(0)
            .map_or_else(|| format!("{:?}", c.context.now()), Atomic::to_string);
        one(generator(
            foldhash::quality::FixedState::default().hash_one(seed),
        ))
    }),
    ("math:pi() double", |_| one(PI)),
    ("math:exp(double?) double?", |c| math(c, f64::exp)),
    ("math:exp10(double?) double?", |c| {
        math(c, |x| 10_f64.powf(x))
    }),
    ("math:log(double?) double?", |c| math(c, f64::ln)),
    ("math:log10(double?) double?", |c| math(c, f64::log10)),
    ("math:sqrt(double?) double?", |c| math(c, f64::sqrt)),
    ("math:sin(double?) double?", |c| math(c, f64::sin)),
    ("math:cos(double?) double?", |c| math(c, f64::cos)),
    ("math:tan(double?) double?", |c| math(c, f64::tan)),
    ("math:asin(double?) double?", |c| math(c, f64::asin)),
    ("math:acos(double?) double?", |c| math(c, f64::acos)),
    ("math:atan(double?) double?", |c| math(c, f64::atan)),
    ("math:pow(double?, numeric) double?", |c| {
        math2(c, f64::powf)
    }),
    ("math:atan2(double, double) double", |c| {
        math2(c, f64::atan2)
    }),
];

fn math(call: &Call<'_>, function: fn(f64) -> f64) -> Result<Sequence> {
    optional(call.double(0).map(function))
}

fn math2(call: &Call<'_>, function: fn(f64, f64) -> f64) -> Result<Sequence> {
    optional(
        call.double(0)
            .zip(call.double(1))
            .map(|(a, b)| function(a, b)),
    )
}

fn absolute(value: &Atomic) -> Result<Atomic> {
    match value {
        Atomic::Integer(value, _) if *value >= 0 => Ok((*value).into()),
        _ => arithmetic::unary(value.as_f64().is_some_and(f64::is_sign_negative), value),
    }
}

fn round(call: &Call<'_>, rounding: Rounding) -> Result<Sequence> {
    optional(
        call.atomic(0)
            .map(|value| number::round(value, call.integer(1), rounding)),
    )
}

fn generator(seed: u64) -> Map {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut map = Map::new();
    map.insert("number", random.f64());
    let next_seed = random.u64(..);
    map.insert(
        "next",
        native_function(None, signature("() record"), move |_, _| {
            one(generator(next_seed))
        }),
    );
    let permute = native_function(None, signature("(item*) item*"), move |_, mut arguments| {
        let mut items = arguments.swap_remove(0).into_vec()?;
        fastrand::Rng::with_seed(seed).shuffle(&mut items);
        Ok(items.into())
    });
    map.insert("permute", permute);
    map
}
