//! The Update Facility. Trees are immutable, so applying updates builds new ones.

mod apply;
mod pending;

use std::collections::BTreeMap;

use vdb_xdm::{CopyMode, Node, NodeId, QName, Str};

pub use pending::Pending;

/// A node to be copied into a tree, and how.
pub type Insertion = (Node, CopyMode);

/// All that is to happen to one node.
#[derive(Default)]
pub struct Edit {
    /// The position, among the query's updates, of the first that has this node as its target.
    pub sequence: usize,
    pub before: Vec<Insertion>,
    pub after: Vec<Insertion>,
    pub first: Vec<Insertion>,
    /// What `insert into` adds, which goes before what `insert as last` adds.
    pub anywhere: Vec<Insertion>,
    pub last: Vec<Insertion>,
    pub attributes: Vec<Insertion>,
    pub deleted: bool,
    pub replacement: Option<Vec<Insertion>>,
    pub value: Option<Str>,
    pub name: Option<QName>,
    /// Whether the namespaces that new names bring must not pass to the elements below.
    pub isolates: bool,
}

/// All that is to happen to one tree.
pub struct Edits {
    pub root: Node,
    pub by_node: BTreeMap<NodeId, Edit>,
}
