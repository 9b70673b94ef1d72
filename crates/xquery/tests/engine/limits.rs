//! These run on a test thread's small stack.

use crate::{check, outcome};

#[test]
fn deep_queries_run_or_are_refused() {
    let shapes: [fn(usize) -> String; 9] = [
        |n| format!("{}1{}", "(".repeat(n), ")".repeat(n)),
        |n| format!("0{}", " + 1".repeat(n)),
        |n| format!("count({}{})", "<a>".repeat(n), "</a>".repeat(n)),
        |n| format!("{}1", "if (false()) then 0 else ".repeat(n)),
        |n| format!("count(<a/>{})", "/.".repeat(n)),
        |n| format!("count(1{})", "[. = 1]".repeat(n)),
        |n| format!("{}1{}", "function() { ".repeat(n), " }()".repeat(n)),
        |n| {
            format!(
                "1 instance of {}item(){}",
                "array(".repeat(n),
                ")".repeat(n)
            )
        },
        |n| {
            format!(
                "let $x := 0 {} return $x",
                "for $y in $x let $x := $y + 1 ".repeat(n)
            )
        },
    ];
    for shape in shapes {
        let result = outcome(&shape(900));
        assert!(
            ["1", "900", "false"].contains(&result.as_str()),
            "{}: {result}",
            shape(2)
        );
        assert_eq!(outcome(&shape(100_000)), "XPDY0130", "{}", shape(2));
    }
}

#[test]
fn recursion_is_deep_but_not_endless() {
    check(&[
        (
            "declare function local:f($n) { if ($n = 0) then 0 else 1 + local:f($n - 1) }; local:f(10000)",
            "10000",
        ),
        (
            "declare function local:f($n) { 1 + local:f($n) }; try { local:f(1) } catch * { 0 }",
            "XPDY0130",
        ),
        (
            "let $f := function($f) { for-each($f, $f) } return $f($f)",
            "XPDY0130",
        ),
    ]);
}

#[test]
fn deep_trees_need_no_stack() {
    check(&[(
        "let $d := parse-xml(string-join((1 to 900) ! '<a>') || string-join((1 to 900) ! '</a>')) \
         return copy $c := $d modify insert node <b/> into ($c//a)[last()] return count($c//b/ancestor::*)",
        "900",
    )]);
}

#[test]
fn huge_ranges_are_read_only_as_far_as_needed() {
    check(&[
        ("count(1 to 1000000000000)", "1000000000000"),
        ("(1 to 1000000000000)[. mod 7 = 0][2]", "14"),
        ("some $x in 1 to 1000000000000 satisfies $x = 5", "true"),
        ("999999999999 = (1 to 1000000000000)", "true"),
        ("head(for $x in 1 to 1000000000000 return $x * 2)", "2"),
    ]);
}
