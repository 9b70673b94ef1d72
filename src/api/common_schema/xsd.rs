//! The tree as a W3C XML Schema.

use vdb_model::{ForeignKey, Generated, Key, Result};
use vdb_xml::{escape_attribute, escape_name, escape_text, is_char};

use super::catalog::{Column, Relation, Source, Tree};
use super::facets::{self, Conditions};

type Attributes<'a> = &'a [(&'a str, &'a str)];

/// Writes the schema. `documents` gives the particles for a collection's documents.
pub fn write(tree: &Tree, documents: impl Fn(&Source) -> Result<String>) -> Result<String> {
    let particles: Vec<_> = tree
        .collections
        .iter()
        .map(documents)
        .collect::<Result<_>>()?;
    let mut xsd = Xsd {
        tree,
        out: String::new(),
        depth: 0,
    };
    let namespaces = [
        ("xmlns:xs", "http://www.w3.org/2001/XMLSchema"),
        ("xmlns:vdb", "urn:vdb"),
    ];
    xsd.parent("xs:schema", &namespaces, |xsd| {
        xsd.element("vdb", |xsd| {
            xsd.sequence(|xsd| {
                xsd.element("RDB", Xsd::schemas);
                // As a name of SQL's it would be escaped.
                xsd.parent("xs:element", &[("name", "XMLDB")], |xsd| {
                    xsd.collections(&particles)
                });
            });
        });
    });
    Ok(xsd.out)
}

struct Xsd<'a> {
    tree: &'a Tree,
    out: String,
    depth: usize,
}

impl Xsd<'_> {
    fn collections(&mut self, particles: &[String]) {
        self.sequence(|xsd| {
            for (source, particles) in xsd.tree.collections.iter().zip(particles) {
                xsd.element(&source.name, |xsd| {
                    xsd.sequence(|xsd| {
                        xsd.out += particles.trim_end();
                        xsd.out.push('\n');
                    });
                });
            }
        });
    }

    fn schemas(&mut self) {
        let tree = self.tree;
        self.sequence(|xsd| {
            for tables in tree.schemas() {
                xsd.element(&tables[0].schema, |xsd| {
                    xsd.sequence(|xsd| tables.iter().for_each(|table| xsd.table(table)));
                    tables.iter().for_each(|table| xsd.keys(table));
                    tables.iter().for_each(|table| xsd.references(table, false));
                });
            }
        });
        tree.tables
            .iter()
            .for_each(|table| self.references(table, true));
    }

    fn table(&mut self, table: &Relation) {
        let conditions = Conditions::of(&table.checks);
        let rows = [
            ("name", "row"),
            ("minOccurs", "0"),
            ("maxOccurs", "unbounded"),
        ];
        self.element(&table.name, |xsd| {
            xsd.annotation(table.comment.as_deref(), |xsd| xsd.table_facts(table));
            xsd.sequence(|xsd| {
                xsd.parent("xs:element", &rows, |xsd| {
                    xsd.sequence(|xsd| {
                        table
                            .columns
                            .iter()
                            .for_each(|c| xsd.column(c, &conditions))
                    });
                });
            });
        });
    }

    fn table_facts(&mut self, table: &Relation) {
        let source = table.origin.as_ref().map_or("", |source| &source.name);
        self.leaf(
            "vdb:table",
            &[("name", &table.sql_name()), ("source", source)],
        );
        for (at, key) in keys(table) {
            let tag = if at == 0 {
                "vdb:primaryKey"
            } else {
                "vdb:unique"
            };
            self.leaf(
                tag,
                &[("name", &key.name), ("columns", &name_list(&key.columns))],
            );
        }
        for key in &table.foreign_keys {
            let schema = escape_name(key.parent_schema.as_deref().unwrap_or_default());
            let facts = [
                ("name", key.name.as_str()),
                ("columns", &name_list(&key.columns)),
                (
                    "references",
                    &format!("{schema}/{}", escape_name(&key.parent_table)),
                ),
                ("referencedColumns", &name_list(&key.parent_columns)),
                ("onUpdate", key.on_update.sql()),
                ("onDelete", key.on_delete.sql()),
            ];
            self.leaf("vdb:foreignKey", &facts);
        }
        for check in &table.checks {
            self.text("vdb:check", &[("name", &check.name)], &check.expression);
        }
    }

    fn column(&mut self, column: &Column, conditions: &Conditions) {
        let ty = column.xs_type();
        let checked = conditions.facets(column);
        let default = column
            .default
            .as_deref()
            .or(column.remote.default.as_deref());
        // XML Schema gives its default to an empty element, which for a string is a value of its own.
        let number = default.filter(|literal| checked.is_empty() && ty.has_number(literal));
        let mut facets = facets::of_type(column);
        facets.retain(|(name, _)| checked.iter().all(|(other, _)| other != name));
        facets.extend(checked);
        let declaration = [
            ("name", &*escape_name(&column.name)),
            ("type", if facets.is_empty() { ty.name() } else { "" }),
            ("minOccurs", if column.not_null { "" } else { "0" }),
            ("default", number.unwrap_or_default()),
        ];
        let facts = [
            ("type", column.sql_type.as_str()),
            (
                "sourceType",
                column.remote.type_name.as_deref().unwrap_or_default(),
            ),
            (
                "notNull",
                if column.not_null || column.remote.not_null {
                    "true"
                } else {
                    ""
                },
            ),
            ("default", default.unwrap_or_default()),
            (
                "generated",
                match column.remote.generated {
                    Some(Generated::Identity) => "identity",
                    Some(Generated::Always) => "always",
                    Some(Generated::OnUpdate) => "on update",
                    None => "",
                },
            ),
        ];
        self.parent("xs:element", &declaration, |xsd| {
            xsd.annotation(column.comment.as_deref(), |xsd| {
                xsd.leaf("vdb:column", &facts)
            });
            if facets.is_empty() {
                return;
            }
            xsd.parent("xs:simpleType", &[], |xsd| {
                xsd.parent("xs:restriction", &[("base", ty.name())], |xsd| {
                    for (name, value) in &facets {
                        xsd.leaf(&format!("xs:{name}"), &[("value", value)]);
                    }
                });
            });
        });
    }

    fn keys(&mut self, table: &Relation) {
        for (at, key) in keys(table) {
            let required = |name: &String| table.column(name).is_some_and(|c| c.not_null);
            let is_key = at == 0 && key.columns.iter().all(required);
            let tag = if is_key { "xs:key" } else { "xs:unique" };
            let name = constraint_name(table, "key", at);
            self.parent(tag, &[("name", &name)], |xsd| {
                xsd.fields("", table, &key.columns)
            });
        }
    }

    /// The foreign keys that lead to another schema, or those that do not.
    fn references(&mut self, table: &Relation, across: bool) {
        for (at, key) in table.foreign_keys.iter().enumerate() {
            let leaves = key.parent_schema.as_ref() != Some(&table.schema);
            if let Some((refer, columns)) = self.referred(table, key).filter(|_| leaves == across) {
                let path = if across {
                    format!("{}/", escape_name(&table.schema))
                } else {
                    String::new()
                };
                let attributes = [
                    ("name", &*constraint_name(table, "ref", at + 1)),
                    ("refer", &refer),
                ];
                self.parent("xs:keyref", &attributes, |xsd| {
                    xsd.fields(&path, table, &columns)
                });
            }
        }
    }

    /// The key that a foreign key refers to, and its own columns in that key's order, if XML Schema
    /// can say it: the parent's rows are all there, and the values are of comparable types.
    fn referred(&self, table: &Relation, key: &ForeignKey) -> Option<(String, Vec<String>)> {
        let parent = self
            .tree
            .table(key.parent_schema.as_deref()?, &key.parent_table)?;
        let own_column = |referred: &String| {
            let at = key
                .parent_columns
                .iter()
                .position(|name| name == referred)?;
            let own = table.column(key.columns.get(at)?)?;
            let alike = own.xs_type().primitive() == parent.column(referred)?.xs_type().primitive();
            alike.then(|| own.name.clone())
        };
        let usable =
            |(_, k): &(usize, &Key)| !parent.row_security && k.columns.len() == key.columns.len();
        keys(parent).filter(usable).find_map(|(at, candidate)| {
            let columns = candidate
                .columns
                .iter()
                .map(own_column)
                .collect::<Option<_>>()?;
            Some((constraint_name(parent, "key", at), columns))
        })
    }

    fn fields(&mut self, path: &str, table: &Relation, columns: &[String]) {
        let rows = format!("{path}{}/row", escape_name(&table.name));
        self.leaf("xs:selector", &[("xpath", &rows)]);
        for column in columns {
            self.leaf("xs:field", &[("xpath", &escape_name(column))]);
        }
    }

    fn annotation(&mut self, comment: Option<&str>, facts: impl FnOnce(&mut Self)) {
        self.parent("xs:annotation", &[], |xsd| {
            if let Some(comment) = comment {
                xsd.text("xs:documentation", &[], comment);
            }
            xsd.parent("xs:appinfo", &[], facts);
        });
    }

    fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.parent("xs:element", &[("name", &escape_name(name))], content);
    }

    fn sequence(&mut self, particles: impl FnOnce(&mut Self)) {
        self.parent("xs:complexType", &[], |xsd| {
            xsd.parent("xs:sequence", &[], particles)
        });
    }

    fn parent(&mut self, tag: &str, attributes: Attributes<'_>, content: impl FnOnce(&mut Self)) {
        self.start(tag, attributes, ">\n");
        self.depth += 1;
        content(self);
        self.depth -= 1;
        self.out += &format!("{:1$}</{tag}>\n", "", self.depth);
    }

    fn leaf(&mut self, tag: &str, attributes: Attributes<'_>) {
        self.start(tag, attributes, "/>\n");
    }

    fn text(&mut self, tag: &str, attributes: Attributes<'_>, text: &str) {
        self.start(tag, attributes, ">");
        escape_text(&mut self.out, &printable(text));
        self.out += &format!("</{tag}>\n");
    }

    /// Leaves out empty attributes, but for a facet's value.
    fn start(&mut self, tag: &str, attributes: Attributes<'_>, end: &str) {
        self.out += &format!("{:1$}<{tag}", "", self.depth);
        for (name, value) in attributes
            .iter()
            .filter(|a| !a.1.is_empty() || a.0 == "value")
        {
            self.out += &format!(" {name}=\"");
            escape_attribute(&mut self.out, &printable(value));
            self.out.push('"');
        }
        self.out += end;
    }
}

/// The primary key, numbered 0, and the unique keys.
fn keys(table: &Relation) -> impl Iterator<Item = (usize, &Key)> {
    let primary = table.primary_key.iter().map(|key| (0, key));
    primary.chain((1..).zip(&table.unique_keys))
}

/// Constraint names are global in XML Schema, but only per table in some sources.
fn constraint_name(table: &Relation, kind: &str, number: usize) -> String {
    let part = |name| escape_name(name).replace('.', "_x002E_");
    format!(
        "{}.{}.{kind}{number}",
        part(&table.schema),
        part(&table.name)
    )
}

fn name_list(names: &[String]) -> String {
    let escaped: Vec<_> = names.iter().map(|name| escape_name(name)).collect();
    escaped.join(" ")
}

/// A comment or a default may hold control characters, which XML cannot.
fn printable(text: &str) -> String {
    text.replace(|c| !is_char(c), "\u{fffd}")
}
