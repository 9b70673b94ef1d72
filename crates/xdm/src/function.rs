//! Function items.

use std::any::Any;
use std::fmt;
use std::rc::Rc;

use crate::{QName, SequenceType, limits};

/// The types of a function's parameters and result.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub parameters: Vec<SequenceType>,
    pub result: SequenceType,
}

/// A function item. Only its maker knows how to run its body.
#[derive(Clone)]
pub struct Function(Rc<Parts>);

struct Parts {
    name: Option<QName>,
    signature: Rc<Signature>,
    body: Option<Box<dyn Any>>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        limits::drop_flat(self.body.take());
    }
}

impl Function {
    pub fn new(name: Option<QName>, signature: Rc<Signature>, body: impl Any) -> Self {
        Self(Rc::new(Parts {
            name,
            signature,
            body: Some(Box::new(body)),
        }))
    }

    pub fn name(&self) -> Option<&QName> {
        self.0.name.as_ref()
    }

    pub fn signature(&self) -> &Rc<Signature> {
        &self.0.signature
    }

    pub fn arity(&self) -> usize {
        self.0.signature.parameters.len()
    }

    /// The body, if it is a `T`.
    pub fn body<T: Any>(&self) -> Option<&T> {
        self.0.body.as_ref()?.downcast_ref()
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => write!(f, "{name}#{}", self.arity()),
            None => write!(f, "(anonymous-function)#{}", self.arity()),
        }
    }
}
