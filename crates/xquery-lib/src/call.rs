//! Calling items, and the function conversion rules.

use std::rc::Rc;

use vdb_xdm::{
    Atomic, AtomicType, Function, Item, ItemType, Occurrence, QName, Result, Sequence,
    SequenceType, Signature, err, limits,
};

use crate::Context;

type NativeBody = dyn Fn(&mut dyn Context, Vec<Sequence>) -> Result<Sequence>;

/// The body of a function item that is written in Rust.
struct Native(Box<NativeBody>);

/// The body of a function item that stands for another under a different signature.
struct Coerced(Item);

/// Makes a function item from a closure. [`call`] converts its arguments and result.
pub fn native_function(
    name: Option<QName>,
    signature: Rc<Signature>,
    body: impl Fn(&mut dyn Context, Vec<Sequence>) -> Result<Sequence> + 'static,
) -> Function {
    Function::new(name, signature, Native(Box::new(body)))
}

/// A dynamic call of a function, a map or an array.
pub fn call(
    context: &mut dyn Context,
    callee: &Item,
    mut arguments: Vec<Sequence>,
) -> Result<Sequence> {
    limits::tick()?;
    // Coercions can pile up without bound, so they are unwrapped in a loop.
    let mut callee = callee;
    let mut result_types = Vec::new();
    let result = loop {
        let Some(arity) = callee.arity() else {
            return Err(err!(XPTY0004, "{} is not a function", callee.type_name()));
        };
        if arity != arguments.len() {
            let given = arguments.len();
            return Err(err!(
                XPTY0004,
                "the function takes {arity} arguments, not {given}"
            ));
        }
        let Item::Function(function) = callee else {
            break look_up(callee, arguments.swap_remove(0))?;
        };
        let (coerced, native) = (function.body::<Coerced>(), function.body::<Native>());
        if coerced.is_none() && native.is_none() {
            break context.call_function(function, arguments)?;
        }
        for (argument, ty) in arguments.iter_mut().zip(&function.signature().parameters) {
            *argument = coerce(std::mem::take(argument), ty)?;
        }
        result_types.push(&function.signature().result);
        if let Some(Native(body)) = native {
            break body(context, arguments)?;
        }
        callee = coerced.map_or(callee, |Coerced(inner)| inner);
    };
    result_types.into_iter().rev().try_fold(result, coerce)
}

fn look_up(container: &Item, key: Sequence) -> Result<Sequence> {
    let is_map = matches!(container, Item::Map(_));
    let ty = if is_map {
        AtomicType::AnyAtomic
    } else {
        AtomicType::Integer
    };
    let key = coerce(key, &SequenceType::atomic(ty, Occurrence::One))?;
    Ok(
        match (container, key.as_single().and_then(Item::as_atomic)) {
            (Item::Map(map), Some(key)) => map.get(key).cloned().unwrap_or_default(),
            (Item::Array(array), Some(key)) => array.get(key.as_i64().unwrap_or(0))?.clone(),
            _ => unreachable!("only maps and arrays are looked up, with one atomic key"),
        },
    )
}

/// Applies the function conversion rules: atomization, casts of untyped values, promotion and
/// function coercion. Raises `XPTY0004` if the value still does not have the type.
#[inline]
pub fn coerce(value: Sequence, ty: &SequenceType) -> Result<Sequence> {
    if !matches!(ty.item, ItemType::Function(Some(_))) && ty.matches(&value) {
        return Ok(value);
    }
    convert(value, ty)
}

fn convert(value: Sequence, ty: &SequenceType) -> Result<Sequence> {
    let mismatch = |value: &Sequence| err!(XPTY0004, "expected {ty}, found {}", value.type_name());
    let mut converted = Sequence::empty();
    match &ty.item {
        ItemType::Atomic(target) => value.for_each_atomic(&mut |atomic| {
            if !converted.is_empty() && !ty.occurrence.allows(2) {
                return Err(mismatch(&value));
            }
            converted.push(promote(atomic, *target)?)
        })?,
        ItemType::Function(Some(signature)) => {
            for item in &value {
                if item.arity() != Some(signature.parameters.len()) {
                    return Err(mismatch(&value));
                }
                converted.push(coerce_function(item, signature))?;
            }
        }
        _ => return Err(mismatch(&value)),
    }
    if ty.matches(&converted) {
        Ok(converted)
    } else {
        Err(mismatch(&converted))
    }
}

fn promote(value: Atomic, target: AtomicType) -> Result<Atomic> {
    use AtomicType as T;
    match (value.atomic_type().primitive(), target) {
        (_, T::AnyAtomic) => Ok(value),
        (T::UntypedAtomic, T::QName | T::Notation) => Err(err!(
            XPTY0117,
            "an untyped value cannot be converted to {target}"
        )),
        (T::UntypedAtomic, _)
        | (T::Decimal, T::Float | T::Double)
        | (T::Float, T::Double)
        | (T::AnyUri, T::String) => value.cast(target),
        _ => Ok(value),
    }
}

fn coerce_function(item: Item, signature: &Rc<Signature>) -> Item {
    let name = match &item {
        Item::Function(function) if function.signature() == signature => return item,
        Item::Function(function) => function.name().cloned(),
        _ => None,
    };
    Function::new(name, signature.clone(), Coerced(item)).into()
}
