//! Whatever its arguments, a function gives a value of its declared type or an error.

use std::cell::Cell;
use std::rc::Rc;

use vdb_xdm::{Error, QName, Result, Sequence, limits};
use vdb_xquery::{Inputs, Options, Query};
use vdb_xquery_lib::{Builtin, coerce};

use crate::{Epoch, outcome, run};

const AWKWARD: &str = r#"[
    (), 0, -1, 1, 2, -9223372036854775808, 9223372036854775807, 99999999999999999999999, -0.5, 1e308, -0e0,
    xs:double('NaN'), xs:float('-INF'), 1 to 3, 1 to 9223372036854775807, (2e0, xs:float(1), 0.1),
    '', 'é😀', ('a', 'b'), 'NFKD', 'm', 'http://www.w3.org/2013/collation/UCA?strength=1', 'Europe/Paris',
    true(), xs:QName('xs:a'), xs:hexBinary(''), xs:date('2147483647-12-31-14:00'),
    xs:dateTime('-2147483648-01-01T00:00:00+14:00'), xs:dateTime('2024-02-29T23:59:59.999999999Z'), xs:time('24:00:00'),
    xs:dayTimeDuration('-PT9223372036854775808S'), xs:dayTimeDuration('PT14H'), xs:yearMonthDuration('-P2147483648M'),
    <a xmlns:p='u' xml:id='i' xml:base='%'>é<p:b/><!--c--><?p i?></a>, document { 'x' }, attribute a { '' }, text { '' },
    namespace p { 'u' }, json-to-xml('{"a":[1,"\\"]}'), [], [(), [1], 'a'], map {}, map { 'method': 'html', 'indent': true() },
    map { 'escape': true() }, true#0, exists#1, concat#2, function($a, $b) { $b }
]"#;
/// Pieces of pictures, patterns, URIs, JSON and dates.
const PIECES: &str = r#"[ ] ( ) { } [^ -[ \ \1 \p{L} \u d800 ^ $ $1 * + ? | . , ; # 0 1 9 ٣ e - % / : " é 😀 a w I o Nn [Y [f [Z [F [w"#;

const ROUNDS: usize = 120;

struct Budget(Cell<u32>);

impl limits::Guard for Budget {
    fn check(&self, extra_bytes: usize) -> Result<()> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > 256 || extra_bytes > 1 << 24 {
            Err(Error::limit("over budget"))
        } else {
            Ok(())
        }
    }
}

#[test]
fn no_function_panics_or_runs_away() {
    let Some(vdb_xdm::Item::Array(awkward)) = run(AWKWARD, &Inputs::default()).unwrap().first()
    else {
        panic!("the values are an array")
    };
    let pieces: Vec<_> = PIECES.split(' ').collect();
    let mut names = Builtin::names();
    names.sort_by_key(QName::expanded);
    let mut random = fastrand::Rng::with_seed(4);
    for builtin in names
        .iter()
        .flat_map(|name| (1..6).filter_map(|arity| Builtin::find(name, arity)))
    {
        let parameters = &builtin.signature.parameters;
        let variables: Vec<_> = (0..parameters.len())
            .map(|n| QName::unqualified(format!("v{n}")))
            .collect();
        let arguments: Vec<_> = variables.iter().map(|name| format!("${name}")).collect();
        let text = format!("{}({})", builtin.name, arguments.join(", "));
        let query = Query::compile(
            &text,
            &Options {
                variables: variables.clone(),
                ..Options::default()
            },
        )
        .unwrap();
        for _ in 0..ROUNDS * parameters.len() {
            let mut pick = |ty| loop {
                let junk = (0..random.usize(..7))
                    .map(|_| pieces[random.usize(..pieces.len())])
                    .collect::<String>();
                let candidates = [
                    junk.into(),
                    awkward
                        .get(random.i64(1..=awkward.len() as i64))
                        .unwrap()
                        .clone(),
                ];
                let candidate: &Sequence = &candidates[usize::from(random.u8(..8) > 0)];
                let _guard = limits::install(Rc::new(Budget(Cell::new(0))));
                if coerce(candidate.clone(), ty).is_ok() {
                    return candidate.clone();
                }
            };
            let inputs = Inputs {
                context: None,
                variables: variables
                    .iter()
                    .cloned()
                    .zip(parameters.iter().map(&mut pick))
                    .collect(),
            };
            let _guard = limits::install(Rc::new(Budget(Cell::new(0))));
            let mut result = Sequence::empty();
            if query
                .run(&Epoch, &inputs, &mut |item| result.push(item))
                .is_ok()
            {
                let ty = &builtin.signature.result;
                assert!(
                    ty.matches(&result),
                    "{text} with {:?} gave {result:?}, which is no {ty}",
                    inputs.variables
                );
            }
        }
    }
}

#[test]
fn deep_values_cost_no_stack() {
    let tree = "parse-xml(string-join(((1 to 2000) ! '<a>', (1 to 2000) ! '</a>')))";
    assert_eq!(
        outcome(&format!(
            "deep-equal({tree}, {tree}), string-length(serialize({tree}))"
        )),
        "true|13997"
    );
    let nested = "fold-left(1 to 50000, [], function($inner, $n) { [$inner] })";
    for call in [
        "deep-equal($x, $x)",
        "array:flatten($x)",
        "map:find($x, 1)",
        "serialize($x, map{'method': 'json'})",
    ] {
        assert_eq!(
            outcome(&format!("let $x := {nested} return {call}")),
            "XPDY0130",
            "{call}"
        );
    }
}
