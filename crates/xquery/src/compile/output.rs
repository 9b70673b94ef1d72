//! The prolog's serialization options.

use vdb_xdm::{Result, err, ns, uri};

use super::Compiler;
use crate::fault::{Fault, Static};
use crate::syntax::ast::{Declaration, Module};

const PARAMETER_DOCUMENT: &str = "parameter-document";

impl Compiler<'_> {
    pub(super) fn serialization_options(&mut self, module: &Module) -> Static<()> {
        let mut options: Vec<(&str, &str, _)> = Vec::new();
        for (declaration, at) in &module.prolog {
            if let Declaration::Option(name, value) = declaration
                && *self.name_in(name, ns::XQUERY)?.namespace() == ns::OUTPUT
            {
                if options.iter().any(|(known, ..)| *known == name.local) {
                    return Err(Fault::new(
                        "XQST0110",
                        format!("the option {name} is declared twice"),
                        *at,
                    ));
                }
                options.push((&name.local, value, *at));
            }
        }
        // The other options override the document's.
        options.sort_by_key(|(name, ..)| *name != PARAMETER_DOCUMENT);
        for (name, value, at) in options {
            let outcome = match name {
                PARAMETER_DOCUMENT => self.read_parameter_document(value),
                _ => self
                    .output
                    .set(name, value, &|prefix| self.statics.resolve_prefix(prefix)),
            };
            outcome.map_err(|error| Fault { error, at })?;
        }
        Ok(())
    }

    fn read_parameter_document(&mut self, reference: &str) -> Result<()> {
        let Some(find) = self.options.documents else {
            return Err(err!(
                XQST0119,
                "no parameter document can be read here; declare each option"
            ));
        };
        let resolved = self
            .statics
            .base_uri
            .as_ref()
            .and_then(|base| uri::resolve(reference, base).ok());
        let document = find(resolved.as_deref().unwrap_or(reference))
            .map_err(|error| error.recode("XQST0119"))?;
        document
            .elements()
            .try_for_each(|root| self.output.read_element(&root))
    }
}
