//! What is known of the documents' structure: a tree with a node for each path.
//!
//! An element inside another of the same name does not start a new branch. Its node points back
//! at that ancestor's, so recursion of any depth has one shape.

use std::collections::{BTreeSet, HashMap};

use vdb_model::{Error, Result, SqlState, Type};

use crate::values::Evidence;

pub(crate) const MAX_NODES: usize = 100_000;

pub(crate) type NodeId = usize;
/// The node above the root elements.
pub(crate) const TOP: NodeId = 0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Name {
    pub local: String,
    /// The namespace and prefix that it was first seen with.
    pub namespace: String,
    pub prefix: String,
    /// Whether the namespace tells it apart: it is not the parent element's, or for an attribute,
    /// there is one. So two versions of a format, each in its own namespace, have one shape.
    pub foreign: bool,
}

impl Name {
    fn key(&self) -> (String, Option<String>) {
        (
            self.local.clone(),
            self.foreign.then(|| self.namespace.clone()),
        )
    }
}

/// The values of an attribute, or of an element's text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Values {
    pub evidence: Evidence,
    /// The type that an XML Schema gives them.
    pub declared: Option<Type>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Attribute {
    pub name: Name,
    pub values: Values,
    pub count: u64,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub name: Name,
    pub parent: NodeId,
    pub children: Vec<NodeId>,
    /// Pairs of children of which the second was seen right after the first.
    pub follows: BTreeSet<(NodeId, NodeId)>,
    pub attributes: Vec<Attribute>,
    pub text: Values,
    /// The ancestor of the same name. Occurrences with attributes or children count as its.
    pub recurs: Option<NodeId>,
    /// Whether there were such occurrences.
    pub nests: bool,
    /// Occurrences, and occurrences of the parent that hold one.
    pub count: u64,
    pub parents_holding: u64,
    pub repeats: bool,
    /// Whether one occurrence held both text and elements.
    pub mixed: bool,
    /// Whether one held text other than white space.
    pub has_text: bool,
    /// Whether one held neither text nor elements nor attributes.
    pub bare: bool,
    pub nillable: bool,
    /// The names of elements met inside it once it was known to be mixed.
    pub inner: BTreeSet<String>,
}

/// The structure of some documents.
#[derive(Clone, Debug)]
pub struct Shape {
    pub(crate) nodes: Vec<Node>,
    children: HashMap<(NodeId, (String, Option<String>)), NodeId>,
    attributes: HashMap<(NodeId, (String, Option<String>)), usize>,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            nodes: vec![Node::default()],
            children: HashMap::new(),
            attributes: HashMap::new(),
        }
    }
}

impl Shape {
    /// The node and its ancestors, nearest first, without [`TOP`].
    pub(crate) fn lineage(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| Some(self.nodes[node].parent))
            .take_while(|&node| node != TOP)
    }

    fn check_room(&self) -> Result<()> {
        if self.nodes.len() + self.attributes.len() < MAX_NODES {
            return Ok(());
        }
        Err(Error::new(
            SqlState::LIMIT_EXCEEDED,
            format!("the documents have more than {MAX_NODES} distinct paths"),
        )
        .with_hint(
            "Create the server and declare the tables that you need, with the option \"path\".",
        ))
    }

    pub(crate) fn find_child(&self, parent: NodeId, name: &Name) -> Option<NodeId> {
        self.children.get(&(parent, name.key())).copied()
    }

    /// The child called `name`, which is added if it is new.
    pub(crate) fn child(&mut self, parent: NodeId, name: &Name) -> Result<NodeId> {
        if let Some(child) = self.find_child(parent, name) {
            return Ok(child);
        }
        self.check_room()?;
        // Only an unbroken line of inherited namespaces is known to be the ancestor's.
        let mut inherited = !name.foreign;
        let recurs = self.lineage(parent).find(|&ancestor| {
            let other = &self.nodes[ancestor].name;
            let same =
                other.local == name.local && (inherited || other.namespace == name.namespace);
            inherited &= !other.foreign;
            same
        });
        let child = self.nodes.len();
        self.nodes.push(Node {
            name: name.clone(),
            parent,
            recurs,
            ..Node::default()
        });
        self.nodes[parent].children.push(child);
        self.children.insert((parent, name.key()), child);
        Ok(child)
    }

    /// The position of the attribute called `name`, which is added if it is new.
    pub(crate) fn attribute(&mut self, node: NodeId, name: &Name) -> Result<usize> {
        self.check_room()?;
        let attributes = &mut self.nodes[node].attributes;
        Ok(*self
            .attributes
            .entry((node, name.key()))
            .or_insert_with(|| {
                attributes.push(Attribute {
                    name: name.clone(),
                    ..Attribute::default()
                });
                attributes.len() - 1
            }))
    }

    /// Adds what was seen in other documents.
    pub fn merge(&mut self, other: &Self) -> Result<()> {
        // A node comes after its parent.
        let mut ours = vec![TOP];
        for theirs in &other.nodes[1..] {
            let parent = ours[theirs.parent];
            let id = self.child(self.nodes[parent].recurs.unwrap_or(parent), &theirs.name)?;
            ours.push(id);
            for attribute in &theirs.attributes {
                let position = self.attribute(id, &attribute.name)?;
                let own = &mut self.nodes[id].attributes[position];
                own.values.evidence.merge(attribute.values.evidence);
                own.count += attribute.count;
            }
            let node = &mut self.nodes[id];
            node.absorb(theirs);
            node.nests |= theirs.nests;
            node.parents_holding += theirs.parents_holding;
        }
        for (theirs, &id) in other.nodes.iter().zip(&ours) {
            self.nodes[id]
                .follows
                .extend(theirs.follows.iter().map(|&(a, b)| (ours[a], ours[b])));
        }
        Ok(())
    }

    /// Decides which namesakes of an ancestor are recursion. One that only ever holds text, as in
    /// `<address><address>1 Main St</address>…`, is not.
    pub(crate) fn settle_recursion(&mut self) {
        for id in 0..self.nodes.len() {
            let node = &mut self.nodes[id];
            node.recurs = node.recurs.filter(|_| node.nests || !node.has_text);
            if let Some(ancestor) = node.recurs {
                let nested = node.clone();
                self.nodes[ancestor].absorb(&nested);
            }
        }
    }

    /// The node's children in an order that agrees with the documents', and whether all of them do.
    pub(crate) fn ordered_children(&self, node: NodeId) -> (Vec<NodeId>, bool) {
        let Node {
            children, follows, ..
        } = &self.nodes[node];
        let mut waiting_for: HashMap<NodeId, usize> =
            children.iter().map(|&child| (child, 0)).collect();
        for (_, second) in follows {
            *waiting_for.entry(*second).or_default() += 1;
        }
        let mut left: BTreeSet<NodeId> = children.iter().copied().collect();
        let mut ready: BTreeSet<NodeId> = left
            .iter()
            .copied()
            .filter(|child| waiting_for[child] == 0)
            .collect();
        let (mut order, mut agrees) = (Vec::new(), true);
        while let Some(&oldest) = left.first() {
            agrees &= !ready.is_empty();
            let next = ready.pop_first().unwrap_or(oldest);
            left.remove(&next);
            order.push(next);
            for &(_, second) in follows.range((next, 0)..=(next, NodeId::MAX)) {
                let count = waiting_for.entry(second).or_default();
                *count -= 1;
                if *count == 0 && left.contains(&second) {
                    ready.insert(second);
                }
            }
        }
        (order, agrees)
    }
}

impl Node {
    fn absorb(&mut self, other: &Self) {
        self.text.evidence.merge(other.text.evidence);
        self.count += other.count;
        self.repeats |= other.repeats;
        self.mixed |= other.mixed;
        self.has_text |= other.has_text;
        self.bare |= other.bare;
        self.nillable |= other.nillable;
        self.inner.extend(other.inner.iter().cloned());
    }
}
