use crate::{check, run};

pub const SAMPLES: &[(&str, &str)] = &[
    (
        "1 + 2 * 3 - -4 idiv 3, 7 mod 4, 1 div 4, 1e0 div 0",
        "8 3 0.25 INF",
    ),
    (
        "for $x at $i in ('b', 'a') let $y := $x || $i order by $x return $y",
        "a2 b1",
    ),
    (
        "for $x in 1 to 6 group by $k := $x mod 2 order by $k descending return sum($x)",
        "9 12",
    ),
    ("for $x allowing empty in () count $c return $c", "1"),
    (
        "for tumbling window $w in 1 to 7 start at $s when $s mod 3 = 1 return sum($w)",
        "6 15 7",
    ),
    (
        "for sliding window $w in 1 to 4 start at $s when true() only end at $e when $e - $s = 1 return sum($w)",
        "3 5 7",
    ),
    (
        "some $x in (1, 2), $y in (2, 3) satisfies $x = $y, every $x in (1, 2) satisfies $x > 1",
        "true false",
    ),
    (
        "<a x='{1 + 1}y'>{1, 2}<b/>{3}{4}&lt;<![CDATA[&]]></a>",
        "<a x=\"2y\">1 2<b/>34&lt;&amp;</a>",
    ),
    (
        "element {'e'} {attribute a {1}, text {'t'}, comment {'c'}}",
        "<e a=\"1\">t<!--c--></e>",
    ),
    ("<p:a xmlns:p='u'><p:b/></p:a>/*:b", "<p:b xmlns:p=\"u\"/>"),
    (
        "<r><a><b/></a><c/><d/></r>//c/(preceding::*, following-sibling::*[1], ..)/name()",
        "r a b d",
    ),
    ("<r><a/><b/><c/></r>/c/preceding-sibling::*[1]/name()", "b"),
    (
        "declare function local:f($n as xs:integer) { if ($n = 0) then 1 else $n * local:f($n - 1) }; local:f(20)",
        "2432902008176640000",
    ),
    (
        "let $n := 2, $f := function($a, $b) { $a * $n + $b } return for-each(1 to 2, $f(?, 1))",
        "3 5",
    ),
    (
        "map {'a': [1, (2, 3)]}?a?2, [4, 5]?*, 'ab' => upper-case()",
        "2 3 4 5 AB",
    ),
    (
        "try { 1 div 0 } catch err:FOAR0001 { local-name-from-QName($err:code), $err:line-number }",
        "FOAR0001 1",
    ),
    (
        "typeswitch (1.5) case xs:integer | xs:string return 1 case $d as xs:decimal return $d default return 0",
        "1.5",
    ),
    (
        "switch ('b') case 'a' case 'b' return 1 default return 2",
        "1",
    ),
    (
        "declare variable $a := $b + 1; declare variable $b := 1; ``[`{$a}` and `{1 to 2}`]``",
        "2 and 1 2",
    ),
    (
        "'5' cast as xs:integer instance of xs:decimal, 'x' castable as xs:date, (: a (: b :) :) (1 to 9)[. > 3][2]",
        "true false 5",
    ),
    (
        "copy $c := <a k='1'><b/><c>x</c></a> modify (insert node <n/> before $c/b, delete node $c/b, \
         rename node $c/@k as 'j', replace value of node $c/c with 'y', insert node 'z' into $c) return $c",
        "<a j=\"1\"><n/><c>y</c>z</a>",
    ),
];

#[test]
fn evaluates_each_kind_of_expression() {
    check(SAMPLES);
}

#[test]
fn raises_the_specified_errors() {
    check(&[
        ("1 +", "XPST0003"),
        ("$x", "XPST0008"),
        ("cuont(1)", "XPST0017"),
        ("<a></b>", "XQST0118"),
        ("1 + 'a'", "XPTY0004"),
        ("(1, delete node <a/>)", "XUST0001"),
        (
            "copy $c := <a/> modify delete node <b/> return $c",
            "XUDY0014",
        ),
        (
            "declare variable $a := local:f(); declare function local:f() { $a }; $a",
            "XQDY0054",
        ),
    ]);
}

#[test]
fn errors_say_where_and_suggest_names() {
    let error = run("let $é := 1\r\nreturn ('é', cuont($é))").unwrap_err();
    assert_eq!(error.location.map(|at| (at.line, at.column)), Some((2, 14)));
    assert!(error.message.contains("did you mean \"count\""), "{error}");
    let error = run("for $x in (1, 0)\nreturn 1 idiv $x").unwrap_err();
    assert_eq!(error.location.map(|at| (at.line, at.column)), Some((2, 10)));
}
