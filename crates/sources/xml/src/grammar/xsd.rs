//! An XML Schema 1.0 as a [`Grammar`].
//!
//! The schema is taken to be correct. What it refers to in a file that is out of reach allows
//! anything.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use vdb_model::{Error, Result, SqlState};

use super::identity::Identity;
use super::xsd_files::{Files, XS_NAMESPACE};
use super::{
    ANY_TYPE, Attribute, Element, ElementType, Grammar, Name, Particle, Simple, Term, Text,
};
use crate::doc::Place;

/// Definitions within definitions.
const MAX_DEPTH: usize = 100;
/// Particles and attributes, once every group and base type is written out.
const MAX_PARTS: usize = 2_000_000;
const GROUPS: [&str; 4] = ["sequence", "choice", "all", "group"];

pub(super) fn load(place: &Place, paths: &[PathBuf]) -> Result<Grammar> {
    let files = Files::read(place, paths)?;
    let mut compiler = Compiler {
        files: &files,
        grammar: Grammar::new(false),
        elements: HashMap::new(),
        untyped: Vec::new(),
        types: HashMap::new(),
        simple_types: HashMap::new(),
        substitutes: HashMap::new(),
        depth: 0,
        parts: 0,
    };
    let globals = files.all("element");
    for &id in &globals {
        for head in files.nodes[id]
            .references("substitutionGroup")
            .filter_map(|head| files.global("element", head))
        {
            compiler.substitutes.entry(head).or_default().push(id);
        }
    }
    for id in globals {
        let element = compiler.element(id);
        compiler.grammar.globals.insert(files.name(id), element);
    }
    for id in files.all("type") {
        let ty = compiler.defined_type(id)?;
        compiler.grammar.named_types.insert(files.name(id), ty);
    }
    while let Some((id, element)) = compiler.untyped.pop() {
        compiler.grammar.elements[element].ty = compiler.type_of_element(id)?;
    }
    Ok(compiler.grammar)
}

struct Compiler<'f> {
    files: &'f Files,
    grammar: Grammar,
    elements: HashMap<usize, usize>,
    /// Elements whose types are compiled later, which is what lets them recur.
    untyped: Vec<(usize, usize)>,
    types: HashMap<usize, usize>,
    simple_types: HashMap<usize, Arc<Simple>>,
    substitutes: HashMap<usize, Vec<usize>>,
    depth: usize,
    parts: usize,
}

fn size(particle: &Particle) -> usize {
    match &particle.term {
        Term::Element(_) | Term::Any => 1,
        Term::Sequence(members) | Term::Choice(members) | Term::All(members) => {
            1 + members.iter().map(size).sum::<usize>()
        }
    }
}

impl Compiler<'_> {
    /// Runs `work` one level further in, within the limits.
    fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.parts += 1;
        if self.depth == MAX_DEPTH || self.parts > MAX_PARTS {
            return Err(Error::new(
                SqlState::LIMIT_EXCEEDED,
                "the XML Schema is circular, too deep or too large",
            )
            .with_hint("Set the option \"schema\" to \"none\" to go by the documents alone."));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn element(&mut self, id: usize) -> usize {
        if let Some(&known) = self.elements.get(&id) {
            return known;
        }
        let (node, name, element) = (
            &self.files.nodes[id],
            self.files.name(id),
            self.grammar.elements.len(),
        );
        self.grammar.identities.extend(
            node.children
                .iter()
                .filter_map(|&child| Identity::new(self.files, child, &name)),
        );
        let default = node.get("fixed").or(node.get("default")).map(str::to_owned);
        self.grammar.elements.push(Element {
            name,
            ty: ANY_TYPE,
            nillable: node.is("nillable"),
            default,
            is_fixed: node.get("fixed").is_some(),
        });
        self.elements.insert(id, element);
        self.untyped.push((id, element));
        element
    }

    fn type_of_element(&mut self, id: usize) -> Result<usize> {
        let (files, node) = (self.files, &self.files.nodes[id]);
        if let Some(name) = node.reference("type") {
            return self.named_type(name);
        }
        if let Some(definition) = files.child(id, &["complexType", "simpleType"]) {
            return self.defined_type(definition);
        }
        match node
            .reference("substitutionGroup")
            .and_then(|head| files.global("element", head))
        {
            Some(head) => self.nested(|compiler| compiler.type_of_element(head)),
            None => Ok(ANY_TYPE),
        }
    }

    fn add_type(&mut self, ty: ElementType) -> usize {
        self.grammar.types.push(ty);
        self.grammar.types.len() - 1
    }

    fn named_type(&mut self, name: &Name) -> Result<usize> {
        if let Some(definition) = self.files.global("type", name) {
            return self.defined_type(definition);
        }
        if name.namespace != XS_NAMESPACE || name.local == "anyType" {
            return Ok(ANY_TYPE);
        }
        if let Some(&known) = self.grammar.named_types.get(name) {
            return Ok(known);
        }
        let ty = self.add_type(ElementType {
            text: Text::Value(Simple::builtin(&name.local).into()),
            ..ElementType::default()
        });
        self.grammar.named_types.insert(name.clone(), ty);
        Ok(ty)
    }

    fn defined_type(&mut self, id: usize) -> Result<usize> {
        if let Some(&known) = self.types.get(&id) {
            return Ok(known);
        }
        let ty = match self.files.nodes[id].kind.as_str() {
            "simpleType" => ElementType {
                text: Text::Value(self.simple_type(id)?),
                ..ElementType::default()
            },
            _ => self.nested(|compiler| compiler.complex_type(id))?,
        };
        let ty = self.add_type(ty);
        self.types.insert(id, ty);
        Ok(ty)
    }

    fn complex_type(&mut self, id: usize) -> Result<ElementType> {
        let files = self.files;
        let content = files.child(id, &["simpleContent", "complexContent"]);
        let body = content
            .and_then(|content| files.child(content, &["extension", "restriction"]))
            .unwrap_or(id);
        let mut ty = match files.nodes[body].reference("base") {
            Some(base) => {
                let base = self.named_type(base)?;
                self.grammar.types[base].clone()
            }
            None => ElementType::default(),
        };
        self.parts += ty.attributes.len() + ty.children.as_ref().map_or(0, size);
        let is_extension = files.nodes[body].kind == "extension";
        ty.any_attribute &= is_extension;
        if content.is_some_and(|content| files.nodes[content].kind == "simpleContent") {
            if let (Text::Value(base), false) = (&ty.text, is_extension) {
                ty.text = Text::Value(self.restricted(base, body).into());
            }
        } else {
            let own = files
                .child(body, &GROUPS)
                .map(|group| self.particle(group))
                .transpose()?;
            ty.children = match (ty.children.take().filter(|_| is_extension), own) {
                (Some(base), Some(own)) => Some(Particle::once(Term::Sequence(vec![base, own]))),
                (base, own) => own.or(base),
            };
            if files.nodes[id].is("mixed")
                || content.is_some_and(|content| files.nodes[content].is("mixed"))
            {
                ty.text = Text::Mixed;
            } else if !is_extension {
                ty.text = Text::Forbidden;
            }
        }
        self.attributes(body, &mut ty)?;
        Ok(ty)
    }

    fn particle(&mut self, id: usize) -> Result<Particle> {
        let (files, node) = (self.files, &self.files.nodes[id]);
        let count = |name| {
            node.get(name)
                .map_or(Some(1), |count| count.trim().parse().ok())
        };
        let members = |compiler: &mut Self| -> Result<Vec<Particle>> {
            node.children
                .iter()
                .map(|&child| compiler.nested(|compiler| compiler.particle(child)))
                .collect()
        };
        let term = match (node.kind.as_str(), node.reference("ref")) {
            ("element", None) => Term::Element(self.element(id)),
            ("element", Some(name)) => files
                .global("element", name)
                .map_or(Term::Any, |head| self.with_substitutes(head)),
            ("group", Some(name)) => match files
                .global("group", name)
                .and_then(|group| files.child(group, &GROUPS))
            {
                Some(group) => self.nested(|compiler| compiler.particle(group))?.term,
                None => return Ok(Particle::repeated(Term::Any)),
            },
            ("sequence", _) => Term::Sequence(members(self)?),
            ("choice", _) => Term::Choice(members(self)?),
            ("all", _) => Term::All(members(self)?),
            _ => Term::Any,
        };
        Ok(Particle {
            term,
            min: count("minOccurs").unwrap_or(0),
            max: count("maxOccurs"),
        })
    }

    fn with_substitutes(&mut self, head: usize) -> Term {
        let mut group = vec![head];
        let mut next = 0;
        while let Some(&member) = group.get(next) {
            let more: Vec<_> = self
                .substitutes
                .get(&member)
                .into_iter()
                .flatten()
                .filter(|id| !group.contains(id))
                .collect();
            group.extend(more);
            next += 1;
        }
        self.parts += group.len();
        group.retain(|&id| !self.files.nodes[id].is("abstract"));
        match group[..] {
            [only] => Term::Element(self.element(only)),
            _ => Term::Choice(
                group
                    .into_iter()
                    .map(|id| Particle::once(Term::Element(self.element(id))))
                    .collect(),
            ),
        }
    }

    fn attributes(&mut self, holder: usize, ty: &mut ElementType) -> Result<()> {
        let files = self.files;
        for &id in &files.nodes[holder].children {
            let node = &files.nodes[id];
            match (node.kind.as_str(), node.reference("ref")) {
                ("attribute", reference) => {
                    self.parts += 1;
                    let declaration = reference
                        .and_then(|name| files.global("attribute", name))
                        .unwrap_or(id);
                    let name = reference.cloned().unwrap_or_else(|| files.name(id));
                    ty.attributes.retain(|other| other.name != name);
                    if node.get("use") != Some("prohibited") {
                        ty.attributes.push(Attribute {
                            name,
                            ty: self.simple_of(declaration, "type")?,
                            required: node.get("use") == Some("required"),
                            fixed: node
                                .get("fixed")
                                .or(files.nodes[declaration].get("fixed"))
                                .map(str::to_owned),
                        });
                    }
                }
                ("attributeGroup", Some(name)) => match files.global("attributeGroup", name) {
                    Some(group) => self.nested(|compiler| compiler.attributes(group, ty))?,
                    None => ty.any_attribute = true,
                },
                ("anyAttribute", _) => ty.any_attribute = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// The simple type that `id` names in `attribute`, or else defines inside itself.
    fn simple_of(&mut self, id: usize, attribute: &'static str) -> Result<Arc<Simple>> {
        match (
            self.files.nodes[id].reference(attribute),
            self.files.child(id, &["simpleType"]),
        ) {
            (Some(name), _) => self.named_simple(name),
            (None, Some(definition)) => self.simple_type(definition),
            (None, None) => Ok(Simple::builtin("anySimpleType").into()),
        }
    }

    fn named_simple(&mut self, name: &Name) -> Result<Arc<Simple>> {
        match self.files.global("type", name) {
            Some(definition) => self.simple_type(definition),
            None => Ok(Simple::builtin(if name.namespace == XS_NAMESPACE {
                &name.local
            } else {
                "anySimpleType"
            })
            .into()),
        }
    }

    fn simple_type(&mut self, id: usize) -> Result<Arc<Simple>> {
        if let Some(known) = self.simple_types.get(&id) {
            return Ok(known.clone());
        }
        let files = self.files;
        let body = files
            .child(id, &["restriction", "list", "union"])
            .unwrap_or(id);
        let ty = Arc::new(
            self.nested(|compiler| match files.nodes[body].kind.as_str() {
                "list" => Ok(Simple::list(compiler.simple_of(body, "itemType")?)),
                "union" => {
                    let mut members = Vec::new();
                    for name in files.nodes[body].references("memberTypes") {
                        members.push(compiler.named_simple(name)?);
                    }
                    for &definition in &files.nodes[body].children {
                        members.push(compiler.simple_type(definition)?);
                    }
                    Ok(Simple::union(members))
                }
                _ => {
                    let base = compiler.simple_of(body, "base")?;
                    Ok(compiler.restricted(&base, body))
                }
            })?,
        );
        self.simple_types.insert(id, ty.clone());
        Ok(ty)
    }

    fn restricted(&self, base: &Simple, restriction: usize) -> Simple {
        let children = self.files.nodes[restriction]
            .children
            .iter()
            .map(|&child| &self.files.nodes[child]);
        let facets: Vec<_> = children
            .filter_map(|facet| Some((facet.kind.as_str(), facet.get("value")?)))
            .collect();
        let mut ty = base.clone();
        ty.restrict(&facets);
        ty
    }
}
