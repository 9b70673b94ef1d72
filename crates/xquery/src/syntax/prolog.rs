//! Modules and their declarations.

use super::Parser;
use super::ast::{Declaration, Expr, Module, Name};
use super::scan::leading_name;
use crate::fault::{Fault, Static};

const DECIMAL_PROPERTIES: [&str; 11] = [
    "decimal-separator",
    "grouping-separator",
    "infinity",
    "minus-sign",
    "NaN",
    "percent",
    "per-mille",
    "zero-digit",
    "digit",
    "pattern-separator",
    "exponent-separator",
];

/// What may follow `declare` in the first part of a prolog, and in the second.
const SETTERS: [&str; 9] = [
    "boundary-space",
    "default",
    "base-uri",
    "construction",
    "ordering",
    "copy-namespaces",
    "revalidation",
    "decimal-format",
    "namespace",
];
const DEFINITIONS: [&str; 6] = ["context", "option", "variable", "function", "updating", "%"];

impl Parser<'_> {
    pub(super) fn module(&mut self) -> Static<Module> {
        let at = self.here();
        self.version()?;
        let target = self
            .eat_all(&["module", "namespace"])
            .then(|| self.namespace_binding())
            .transpose()?;
        if target.is_some() {
            self.expect(";")?;
        }
        let mut prolog = Vec::new();
        let mut defining = false;
        loop {
            let at = self.here();
            let declaration = if DEFINITIONS.iter().any(|word| self.sees(&["declare", word])) {
                defining = true;
                self.eat("declare");
                self.definition()?
            } else if !SETTERS.iter().any(|word| self.sees(&["declare", word]))
                && !self.sees_import()
            {
                break;
            } else if defining {
                return self.fail(
                    "this must come before the declarations of variables, functions and options",
                );
            } else if self.eat("import") {
                self.import()?
            } else {
                self.eat("declare");
                self.setter()?
            };
            self.expect(";")?;
            prolog.push((declaration, at));
        }
        let body = target.is_none().then(|| self.expression()).transpose()?;
        self.skip();
        if !self.rest().is_empty() {
            return self.expected(if target.is_some() {
                "a declaration"
            } else {
                "an operator or the end of the query"
            });
        }
        Ok(Module {
            target,
            prolog,
            body,
            at,
        })
    }

    fn version(&mut self) -> Static<()> {
        let at = self.offset();
        if self.eat_all(&["xquery", "version"]) {
            let version = self.string()?;
            if !["1.0", "3.0", "3.1"].contains(&version.as_str()) {
                return Err(Fault::new(
                    "XQST0031",
                    format!("XQuery version \"{version}\" is not supported"),
                    at,
                ));
            }
            if !self.eat("encoding") {
                return self.expect(";");
            }
        } else if !self.eat_all(&["xquery", "encoding"]) {
            return Ok(());
        }
        let encoding = self.string()?;
        if !encoding.starts_with(|c: char| c.is_ascii_alphabetic())
            || !encoding
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        {
            return Err(Fault::new(
                "XQST0087",
                format!("\"{encoding}\" is not the name of an encoding"),
                at,
            ));
        }
        self.expect(";")
    }

    fn namespace_binding(&mut self) -> Static<(String, String)> {
        let prefix = self.ncname()?;
        self.expect("=")?;
        Ok((prefix, self.uri()?))
    }

    fn sees_import(&mut self) -> bool {
        self.sees(&["import", "module"]) || self.sees(&["import", "schema"])
    }

    fn import(&mut self) -> Static<Declaration> {
        if !self.eat("module") {
            return Err(Fault::new(
                "XQST0009",
                "schemas cannot be imported",
                self.offset(),
            ));
        }
        let (prefix, uri) = if self.eat("namespace") {
            self.namespace_binding()
                .map(|(prefix, uri)| (Some(prefix), uri))?
        } else {
            (None, self.uri()?)
        };
        // A module is found by its namespace alone, so location hints are dropped.
        if self.eat("at") {
            self.list(Self::uri)?;
        }
        Ok(Declaration::Import { prefix, uri })
    }

    fn setter(&mut self) -> Static<Declaration> {
        Ok(match self.ncname()?.as_str() {
            "boundary-space" => Declaration::BoundarySpace {
                preserve: self.either("preserve", "strip")?,
            },
            "base-uri" => Declaration::BaseUri(self.uri()?),
            "construction" => Declaration::Construction {
                preserve: self.either("preserve", "strip")?,
            },
            "ordering" => self
                .either("ordered", "unordered")
                .map(|_| Declaration::Ordering)?,
            "copy-namespaces" => {
                let preserve = self.either("preserve", "no-preserve")?;
                self.expect(",")?;
                Declaration::CopyNamespaces {
                    preserve,
                    inherit: self.either("inherit", "no-inherit")?,
                }
            }
            "revalidation" if self.eat("skip") => Declaration::Revalidation { skip: true },
            "revalidation" => self
                .either("strict", "lax")
                .map(|_| Declaration::Revalidation { skip: false })?,
            "decimal-format" => {
                let name = self.name()?;
                self.decimal_format(Some(name))?
            }
            "namespace" => self
                .namespace_binding()
                .map(|(prefix, uri)| Declaration::Namespace(prefix, uri))?,
            _ if self.eat("collation") => Declaration::DefaultCollation(self.uri()?),
            _ if self.eat_all(&["order", "empty"]) => Declaration::EmptyOrder {
                greatest: self.either("greatest", "least")?,
            },
            _ if self.eat("decimal-format") => self.decimal_format(None)?,
            _ if self.eat_all(&["element", "namespace"]) => {
                Declaration::DefaultElementNamespace(self.uri()?)
            }
            _ if self.eat_all(&["function", "namespace"]) => {
                Declaration::DefaultFunctionNamespace(self.uri()?)
            }
            _ => return self.expected("the name of a default"),
        })
    }

    fn decimal_format(&mut self, name: Option<Name>) -> Static<Declaration> {
        let mut properties = Vec::new();
        while !self.sees(&[";"]) {
            if !DECIMAL_PROPERTIES.contains(&leading_name(self.rest())) {
                return self.expected("a property of a decimal format");
            }
            let property = self.ncname()?;
            self.expect("=")?;
            properties.push((property, self.string()?));
        }
        Ok(Declaration::DecimalFormat(name, properties))
    }

    fn definition(&mut self) -> Static<Declaration> {
        if self.eat("option") {
            return Ok(Declaration::Option(self.name()?, self.string()?));
        }
        if self.eat("context") {
            self.expect("item")?;
            let declared = self.eat("as").then(|| self.item_type()).transpose()?;
            let (external, value) = self.initializer()?;
            return Ok(Declaration::ContextItem {
                declared,
                external,
                value,
            });
        }
        let mut annotations = self.annotations()?;
        let updating = self.eat("updating");
        annotations.extend(self.annotations()?);
        if !updating && self.eat("variable") {
            let binding = self.binding()?;
            let (external, value) = self.initializer()?;
            return Ok(Declaration::Variable {
                annotations,
                binding,
                external,
                value,
            });
        }
        self.expect("function")?;
        let name = self.function_name()?;
        let mut function = self.signature(annotations, updating)?;
        if !self.eat("external") {
            function.body = Some(*self.enclosed()?);
        }
        Ok(Declaration::Function(name, function))
    }

    /// Whether a declaration is external, and its value or default.
    fn initializer(&mut self) -> Static<(bool, Option<Expr>)> {
        let external = self.eat("external");
        if external && !self.sees(&[":="]) {
            return Ok((true, None));
        }
        self.expect(":=")?;
        Ok((external, Some(self.single()?)))
    }
}
