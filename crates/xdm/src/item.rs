//! Items: the members of a sequence.

use crate::{Array, Atomic, Function, Map, Node, Result, Str, err, limits};

/// One item. Cloning it copies three words and counts a reference.
#[derive(Clone, Debug)]
pub enum Item {
    Atomic(Atomic),
    Node(Node),
    Map(Map),
    Array(Array),
    Function(Function),
}

impl Item {
    #[inline]
    pub fn as_atomic(&self) -> Option<&Atomic> {
        match self {
            Self::Atomic(value) => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub fn as_node(&self) -> Option<&Node> {
        match self {
            Self::Node(node) => Some(node),
            _ => None,
        }
    }

    /// The number of arguments, if the item can be called.
    pub fn arity(&self) -> Option<usize> {
        match self {
            Self::Atomic(_) | Self::Node(_) => None,
            Self::Map(_) | Self::Array(_) => Some(1),
            Self::Function(function) => Some(function.arity()),
        }
    }

    /// What `fn:string` gives.
    pub fn string_value(&self) -> Result<Str> {
        match self {
            Self::Atomic(value) => Ok(value.to_str()),
            Self::Node(node) => Ok(node.string_value()),
            _ => Err(err!(FOTY0014, "{} has no string value", self.type_name())),
        }
    }

    /// Hands each atomic value of the item to `sink`: one, or any number for an array.
    pub fn atomize(&self, sink: &mut dyn FnMut(Atomic) -> Result<()>) -> Result<()> {
        match self {
            Self::Atomic(value) => sink(value.clone()),
            Self::Node(node) => sink(node.typed_value()?),
            Self::Array(array) => {
                let _level = limits::descend()?;
                array
                    .iter()
                    .try_for_each(|member| member.for_each_atomic(sink))
            }
            _ => Err(err!(FOTY0013, "{} cannot be atomized", self.type_name())),
        }
    }

    /// The item's type, as messages name it.
    pub fn type_name(&self) -> String {
        match self {
            Self::Atomic(value) => value.atomic_type().to_string(),
            Self::Node(node) => format!("{}()", node.kind().name()),
            Self::Map(_) => "map(*)".to_owned(),
            Self::Array(_) => "array(*)".to_owned(),
            Self::Function(_) => "function(*)".to_owned(),
        }
    }
}

impl<T: Into<Atomic>> From<T> for Item {
    #[inline]
    fn from(value: T) -> Self {
        Self::Atomic(value.into())
    }
}

impl From<Node> for Item {
    #[inline]
    fn from(node: Node) -> Self {
        Self::Node(node)
    }
}

impl From<Map> for Item {
    fn from(map: Map) -> Self {
        Self::Map(map)
    }
}

impl From<Array> for Item {
    fn from(array: Array) -> Self {
        Self::Array(array)
    }
}

impl From<Function> for Item {
    fn from(function: Function) -> Self {
        Self::Function(function)
    }
}
