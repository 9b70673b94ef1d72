use fastrand::Rng;

use crate::{check, outcome, plan};

const FAMILIES: [&[&str]; 8] = [
    &[
        "1",
        "2",
        "3",
        "2.0",
        "2.5",
        "9007199254740993",
        "9007199254740992",
    ],
    &[
        "1e0",
        "2e0",
        "-0e0",
        "0e0",
        "xs:double('NaN')",
        "9007199254740992e0",
    ],
    &["xs:float(1)", "xs:float(0.1)", "xs:float('NaN')"],
    &["'1'", "'01'", "'a'", "''"],
    &[
        "<v>1</v>",
        "<v>01</v>",
        "<v>2.5</v>",
        "<v>0.1</v>",
        "<v>NaN</v>",
    ],
    &["<v>1</v>", "<v>a</v>", "xs:anyURI('a')"],
    &[
        "xs:date('2020-01-01')",
        "xs:date('2020-01-01Z')",
        "xs:date('2020-01-02+01:00')",
    ],
    &[
        "xs:duration('P1D')",
        "xs:dayTimeDuration('PT24H')",
        "xs:yearMonthDuration('P1Y')",
        "true()",
    ],
];

/// Arrays of values that are mostly of one family, as in a real column.
fn column(rng: &mut Rng, family: usize) -> String {
    let most = 1 + rng.usize(..2);
    let cell = |rng: &mut Rng| {
        let value = |rng: &mut Rng| FAMILIES[family][rng.usize(..FAMILIES[family].len())];
        let values: Vec<_> = (0..rng.usize(..=most)).map(|_| value(rng)).collect();
        format!(
            "map {{'id': {}, 'key': ({})}}",
            rng.u16(..),
            values.join(", ")
        )
    };
    (0..6).map(|_| cell(rng)).collect::<Vec<_>>().join(", ")
}

#[test]
fn joins_agree_with_nested_loops() {
    let mut rng = Rng::with_seed(1);
    let mut answered = 0;
    for _ in 0..1500 {
        let (left, right) = (rng.usize(..FAMILIES.len()), rng.usize(..FAMILIES.len()));
        let right = if rng.bool() { left } else { right };
        let (outer, inner) = (column(&mut rng, left), column(&mut rng, right));
        let operator = rng
            .choice(["=", "=", "<", "<=", ">", ">=", "eq", "lt", "ge"])
            .unwrap();
        let query = |test: &str| {
            format!(
                "declare variable $in := ({inner}); for $a in ({outer}) \
                 return ('[', for $b in $in where {test} return $b?id, count($in[let $b := . return {test}]))"
            )
        };
        let test = format!("$a?key {operator} $b?key");
        let (joined, looped) = (
            query(&test),
            query(&format!("(if ({test}) then true() else false())")),
        );
        assert!(plan(&joined).contains(" join ") && !plan(&looped).contains(" join "));
        let expected = outcome(&looped);
        // Which of several errors is met first, or whether one is met before a match, is left open.
        if expected.starts_with('[') {
            assert_eq!(outcome(&joined), expected, "{joined}");
            answered += 1;
        }
    }
    assert!(answered > 500, "{answered}");
}

#[test]
fn nested_joins_use_indexes() {
    let nested = "for $p in //p let $n := for $t in //t where $t/@p = $p/@id return $t return <r>{count($n)}</r>";
    assert!(plan(nested).contains("hash join"));
    assert!(plan("for $p in //p return //t[@price < $p/@income]/name").contains("sort join"));
    // Nested loops would take some minutes.
    check(&[
        (
            "let $all := (1 to 50000) ! <a id='{.}'/> return sum(for $a in $all return count($all[@id = $a/@id]))",
            "50000",
        ),
        (
            "let $even := (1 to 50000) ! string(2 * .) return count((1 to 50000)[string() = $even])",
            "25000",
        ),
    ]);
}

#[test]
fn rewrites_keep_identity_scope_and_errors() {
    check(&[
        ("count((for $i in 1 to 3 return <a/>/.)/.)", "3"),
        (
            "let $a := <a/> return count((for $i in 1 to 3 return $a)/.)",
            "1",
        ),
        (
            "declare function local:new() { <a/> }; count((for $i in 1 to 3 return local:new())/.)",
            "3",
        ),
        (
            "for $i in 1 to 2 for $j in 1 to 2 return sum(1 to $i * 2)",
            "3 3 10 10",
        ),
        (
            "for $i in (2, 1) let $s := sum(1 to $i) order by $i for $j in 1 to 2 return abs($s) + abs($s)",
            "2 2 6 6",
        ),
        (
            "declare function local:f($n) { for $i in 1 to $n return (abs($n), local:f($n - 1)) }; local:f(2)",
            "2 1 2 1",
        ),
        (
            "for $i in 1 to 2 return if ($i > 5) then exactly-one(()) else $i",
            "1 2",
        ),
        (
            "let $x := 1 idiv 0 return try { $x } catch * { 'caught' }",
            "FOAR0001",
        ),
        (
            "for $a in ('x', '1'), $b in ('1', 'y') where $b castable as xs:int and $a castable as xs:int and xs:int($b) = xs:int($a) return $b",
            "1",
        ),
        ("for $a in 1 to 3 count $c where $a > 1 return $c", "2 3"),
        (
            "<r><a><b/></a><a><b/></a></r>/(count(.//b[1]), count(descendant::b[1]))",
            "2 1",
        ),
    ]);
}
