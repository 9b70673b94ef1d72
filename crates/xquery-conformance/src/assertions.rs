//! Runs a case and checks its assertions.

use vdb_xdm::{Atomic, Comparer, Item, Node, NodeKind, QName, Result, Sequence, err, names};
use vdb_xquery_lib::{Method, Output, deep_equal, serialize};

use crate::catalog::{attribute, children, content, local_name};
use crate::environment::Environment;
use crate::report::Verdict;

struct Outcome {
    environment: Environment,
    result: Result<(Sequence, Output)>,
}

pub fn judge(mut environment: Environment, case: &Node) -> Verdict {
    let result =
        children(case, "test").try_fold(Default::default(), |_, test| environment.run(&test));
    let outcome = Outcome {
        environment,
        result,
    };
    let Some(assertion) = children(case, "result").find_map(|result| result.elements().next())
    else {
        return Verdict::Failed("the case asserts nothing".to_owned());
    };
    let remark = match outcome.satisfies(&assertion) {
        Ok(true) => return Verdict::Passed,
        Ok(false) => String::new(),
        Err(error) => format!(" (checking raised {error})"),
    };
    let mut leaves: Vec<_> = assertion.elements().collect();
    if leaves.is_empty() {
        leaves.push(assertion);
    }
    let describe = |leaf: &Node| {
        format!(
            "{} {}{}",
            local_name(leaf),
            attribute(leaf, "code"),
            names::trim(leaf.value())
        )
    };
    let expected = leaves.iter().map(describe).collect::<Vec<_>>().join(", ");
    let detail = format!("got {}{remark}; expected {expected}", outcome.describe());
    if outcome.result.is_err() && leaves.iter().any(|leaf| local_name(leaf) == "error") {
        Verdict::WrongError(detail)
    } else {
        Verdict::Failed(detail)
    }
}

impl Outcome {
    fn describe(&self) -> String {
        let shown = self.result.clone().and_then(|(value, mut output)| {
            if output.method == Method::Xml {
                output.method = Method::Adaptive;
            }
            serialize(&value.slice(0..50), &output)
        });
        shown
            .unwrap_or_else(|error| error.to_string())
            .chars()
            .take(250)
            .collect()
    }

    fn satisfies(&self, assertion: &Node) -> Result<bool> {
        let mut parts = assertion.elements().map(|part| self.satisfies(&part));
        let serialized = || {
            self.result
                .clone()
                .and_then(|(value, output)| serialize(&value, &output))
        };
        let has_code = |code: &QName| {
            let wanted = attribute(assertion, "code");
            wanted == "*" || code.is(vdb_xdm::ns::ERR, wanted) || code.expanded() == wanted
        };
        match (local_name(assertion), &self.result) {
            ("any-of", _) => Ok(parts.any(|part| matches!(part, Ok(true)))),
            ("all-of", _) => parts.try_fold(true, |all, part| Ok(all && part?)),
            ("error", Err(error)) => Ok(has_code(&error.code)),
            ("assert-serialization-error", _) => {
                Ok(serialized().is_err_and(|error| has_code(&error.code)))
            }
            ("error", _) | (_, Err(_)) => Ok(false),
            ("not", _) => parts.try_fold(true, |none, part| Ok(none && !part?)),
            ("serialization-matches", _) => {
                let [text, pattern, flags] = [
                    serialized()?,
                    content(assertion)?,
                    attribute(assertion, "flags").to_owned(),
                ]
                .map(Sequence::from);
                let variables = [("text", &text), ("pattern", &pattern), ("flags", &flags)];
                self.environment
                    .evaluate("matches($text, $pattern, $flags)", &variables)?
                    .effective_boolean()
            }
            (_, Ok((value, _))) => self.holds(assertion, value),
        }
    }

    fn holds(&self, assertion: &Node, value: &Sequence) -> Result<bool> {
        let text = content(assertion)?;
        // Assertions are XPath, in which neither of these characters is special.
        let as_xquery = |xpath: &str| xpath.replace('&', "&amp;").replace('\r', "&#13;");
        let evaluate = |xpath: &str| {
            self.environment
                .evaluate(&as_xquery(xpath), &[("result", value)])
        };
        let is = |wanted| matches!(value.as_single(), Some(Item::Atomic(Atomic::Boolean(b))) if *b == wanted);
        let comparer = Comparer::default();
        match local_name(assertion) {
            "assert" => evaluate(&text)?.effective_boolean(),
            "assert-true" => Ok(is(true)),
            "assert-false" => Ok(is(false)),
            "assert-empty" => Ok(value.is_empty()),
            "assert-count" => Ok(names::trim(&text).parse() == Ok(value.len())),
            "assert-type" => evaluate(&format!("$result instance of {text}"))?.effective_boolean(),
            "assert-deep-eq" => deep_equal(value, &evaluate(&text)?, &comparer),
            "assert-eq" => {
                let test =
                    "count($result) eq 1 and ($result = $wanted or deep-equal($result, $wanted))";
                evaluate(&format!("let $wanted := ({text}) return {test}"))?.effective_boolean()
            }
            "assert-permutation" => {
                let mut unmatched = value.clone().into_vec()?;
                for wanted in evaluate(&text)? {
                    let equals = |item: &Item| {
                        matches!(
                            deep_equal(&item.clone().into(), &wanted.clone().into(), &comparer),
                            Ok(true)
                        )
                    };
                    let Some(at) = unmatched.iter().position(equals) else {
                        return Ok(false);
                    };
                    unmatched.swap_remove(at);
                }
                Ok(unmatched.is_empty())
            }
            "assert-string-value" => {
                let strings: Result<Vec<_>> = value
                    .iter()
                    .map(|item| Ok(item.string_value()?.to_string()))
                    .collect();
                let joined = strings?.join(" ");
                let normalizes = attribute(assertion, "normalize-space") == "true";
                Ok(joined == text
                    || (normalizes && names::collapse(&joined) == names::collapse(&text)))
            }
            "assert-xml" => {
                let actual = vdb_xdm::parse_fragment(&serialize(value, &Output::default())?, None)?;
                let declaration = text.find("?>").filter(|_| text.starts_with("<?xml "));
                let body = declaration.map_or(text.as_str(), |end| names::trim(&text[end + 2..]));
                let prefixes = attribute(assertion, "ignore-prefixes") != "true";
                Ok(canonical(&actual, prefixes)
                    == canonical(&vdb_xdm::parse_fragment(body, None)?, prefixes))
            }
            other => Err(err!(XPST0003, "the assertion {other} is unknown")),
        }
    }
}

/// A description of a tree that ignores the order of attributes and namespaces, and whitespace
/// around its only element.
fn canonical(node: &Node, prefixes: bool) -> String {
    let name = node.name().map(|name| {
        format!(
            "{}{}",
            if prefixes { name.prefix() } else { "" },
            name.expanded()
        )
    });
    let mut properties: Vec<_> = node
        .attributes()
        .map(|attribute| canonical(&attribute, prefixes))
        .collect();
    properties.extend(
        node.namespaces()
            .iter()
            .filter(|_| prefixes)
            .map(|binding| format!("{binding:?}")),
    );
    properties.sort();
    let is_layout = |child: &Node| {
        node.id() == 0
            && child.kind() == NodeKind::Text
            && names::trim(child.value()).is_empty()
            && node.elements().count() == 1
    };
    let content: Vec<_> = node
        .children()
        .filter(|child| !is_layout(child))
        .map(|child| canonical(&child, prefixes))
        .collect();
    let content = if content.is_empty() {
        format!("{:?}", node.value())
    } else {
        content.concat()
    };
    format!(
        "{:?}({name:?} {} {content})",
        node.kind(),
        properties.concat()
    )
}
