//! What a prolog sets: namespaces, defaults, imports and decimal formats.

use std::mem::discriminant;
use std::rc::Rc;

use vdb_xdm::{CopyMode, Str, ns, uri};
use vdb_xquery_lib::{DecimalFormat, StaticContext};

use super::{Compiler, Settings};
use crate::fault::{Fault, Static};
use crate::plan::{Offset, VDB_NAMESPACE};
use crate::syntax::{ast, ast::Declaration};

const PREDECLARED: [(&str, &str); 11] = [
    ("xml", ns::XML),
    ("xs", ns::XS),
    ("xsi", ns::XSI),
    ("fn", ns::FN),
    ("local", ns::LOCAL),
    ("math", ns::MATH),
    ("map", ns::MAP),
    ("array", ns::ARRAY),
    ("err", ns::ERR),
    ("output", ns::OUTPUT),
    ("vdb", VDB_NAMESPACE),
];

/// The error for a second declaration of this kind in one prolog, if only one is allowed.
fn code_if_repeated(declaration: &Declaration) -> Option<&'static str> {
    Some(match declaration {
        Declaration::BoundarySpace { .. } => "XQST0068",
        Declaration::DefaultCollation(_) => "XQST0038",
        Declaration::BaseUri(_) => "XQST0032",
        Declaration::Construction { .. } => "XQST0067",
        Declaration::Ordering => "XQST0065",
        Declaration::EmptyOrder { .. } => "XQST0069",
        Declaration::CopyNamespaces { .. } => "XQST0055",
        Declaration::Revalidation { .. } => "XUST0003",
        Declaration::DefaultElementNamespace(_) | Declaration::DefaultFunctionNamespace(_) => {
            "XQST0066"
        }
        Declaration::ContextItem { .. } => "XQST0099",
        _ => return None,
    })
}

fn check_unreserved(prefix: &str, uri: &str, at: Offset) -> Static<()> {
    if matches!(prefix, "xml" | "xmlns") || matches!(uri, ns::XML | ns::XMLNS) {
        return Err(Fault::new(
            "XQST0070",
            "the prefixes xml and xmlns and their namespaces are reserved",
            at,
        ));
    }
    Ok(())
}

impl Compiler<'_> {
    pub(super) fn read_settings(&mut self, module: &ast::Module) -> Static<Settings> {
        let mut statics = StaticContext {
            base_uri: self.options.base_uri.clone(),
            ..StaticContext::default()
        };
        statics
            .namespaces
            .extend(PREDECLARED.map(|(prefix, uri)| (prefix.into(), uri.into())));
        statics
            .namespaces
            .extend(self.options.namespaces.iter().cloned());
        statics
            .decimal_formats
            .extend(self.options.decimal_formats.iter().cloned());
        let predeclared = statics.namespaces.len();
        let bind = |statics: &mut StaticContext, prefix: &str, uri: &str, at| {
            check_unreserved(prefix, uri, at)?;
            if statics.namespaces[predeclared..]
                .iter()
                .any(|(known, _)| *known == prefix)
            {
                return Err(Fault::new(
                    "XQST0033",
                    format!("the prefix \"{prefix}\" is declared twice"),
                    at,
                ));
            }
            statics.namespaces.push((prefix.into(), uri.into()));
            Ok(())
        };
        let mut settings = Settings {
            statics: Rc::default(),
            function_namespace: ns::FN.into(),
            boundary_space: false,
            empty_greatest: false,
            mode: CopyMode::default(),
            target: module.target.as_ref().map(|(_, uri)| uri.as_str().into()),
            imports: Vec::new(),
        };
        if let Some((prefix, uri)) = &module.target {
            bind(&mut statics, prefix, uri, module.at)?;
        }
        let mut collation = self
            .options
            .default_collation
            .as_deref()
            .map(|uri| (uri, module.at));
        let mut seen = Vec::new();
        for (declaration, at) in &module.prolog {
            let at = *at;
            if let Some(code) = code_if_repeated(declaration) {
                if seen.contains(&discriminant(declaration)) {
                    return Err(Fault::new(
                        code,
                        "a prolog can hold this declaration only once",
                        at,
                    ));
                }
                seen.push(discriminant(declaration));
            }
            match declaration {
                Declaration::BoundarySpace { preserve } => settings.boundary_space = *preserve,
                Declaration::DefaultCollation(uri) => collation = Some((uri, at)),
                Declaration::BaseUri(declared) => {
                    let resolved = statics
                        .base_uri
                        .as_ref()
                        .and_then(|base| uri::resolve(declared, base).ok());
                    statics.base_uri = Some(resolved.unwrap_or_else(|| declared.clone()).into());
                }
                Declaration::Construction { preserve } => settings.mode.preserve_types = *preserve,
                Declaration::EmptyOrder { greatest } => settings.empty_greatest = *greatest,
                Declaration::CopyNamespaces { preserve, inherit } => {
                    settings.mode.preserve_namespaces = *preserve;
                    settings.mode.inherit_namespaces = *inherit;
                }
                Declaration::Namespace(prefix, uri) => bind(&mut statics, prefix, uri, at)?,
                Declaration::DefaultElementNamespace(uri) => bind(&mut statics, "", uri, at)?,
                Declaration::DefaultFunctionNamespace(uri) => {
                    check_unreserved("", uri, at)?;
                    settings.function_namespace = uri.as_str().into();
                }
                Declaration::Import { prefix, uri } => {
                    if uri.is_empty() {
                        return Err(Fault::new(
                            "XQST0088",
                            "a module's namespace cannot be empty",
                            at,
                        ));
                    }
                    if settings.imports.iter().any(|known| *known == uri.as_str()) {
                        return Err(Fault::new(
                            "XQST0047",
                            format!("\"{uri}\" is imported twice"),
                            at,
                        ));
                    }
                    settings.imports.push(uri.as_str().into());
                    // A module may import its own namespace under its own prefix.
                    let is_new = |prefix: &&String| {
                        module
                            .target
                            .as_ref()
                            .is_none_or(|own| (&own.0, &own.1) != (*prefix, uri))
                    };
                    prefix
                        .iter()
                        .filter(is_new)
                        .try_for_each(|prefix| bind(&mut statics, prefix, uri, at))?;
                }
                _ => {}
            }
        }
        if let Some((uri, at)) = collation {
            statics.collation = vdb_xquery_lib::collation(uri, statics.base_uri.as_deref())
                .map_err(|error| Fault {
                    error: error.recode("XQST0038"),
                    at,
                })?;
            let absolute = statics
                .base_uri
                .as_ref()
                .and_then(|base| uri::resolve(uri, base).ok());
            statics.collation_uri = Some(absolute.map_or_else(|| uri.into(), Str::from));
        }
        self.statics = Rc::new(statics);
        self.decimal_formats(module)?;
        Ok(Settings {
            statics: self.statics.clone(),
            ..settings
        })
    }

    fn decimal_formats(&mut self, module: &ast::Module) -> Static<()> {
        let mut declared = Vec::new();
        for (declaration, at) in &module.prolog {
            let Declaration::DecimalFormat(name, properties) = declaration else {
                continue;
            };
            let name = name
                .as_ref()
                .map(|name| self.plain_name(name))
                .transpose()?;
            if declared.contains(&name) {
                return Err(Fault::new(
                    "XQST0111",
                    "this decimal format is declared twice",
                    *at,
                ));
            }
            declared.push(name.clone());
            let properties: Vec<_> = properties
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str()))
                .collect();
            let format = DecimalFormat::from_properties(&properties)
                .map_err(|error| Fault { error, at: *at })?;
            Rc::make_mut(&mut self.statics)
                .decimal_formats
                .insert(name, format);
        }
        Ok(())
    }
}
