use crate::outcome;

/// Checks lines of the form `query ==> outcome`.
fn check(examples: &str) {
    for line in examples.trim().lines() {
        let (query, expected) = line.split_once(" ==> ").unwrap();
        assert_eq!(outcome(query), expected, "{query}");
    }
}

#[test]
fn strings_count_characters_and_follow_collations() {
    check(
        r"
        substring('größer', 2.5, 3), string-length('😀') ==> öße|1
        translate('a-b-c', 'ab-', 'AB'), upper-case('ß') ==> ABc|SS
        encode-for-uri('a b/é'), normalize-unicode('e&#x301;') eq 'é' ==> a%20b%2F%C3%A9|true
        sort(('b', 'Z', 'ä'), 'http://www.w3.org/2013/collation/UCA?lang=de') ==> ä|b|Z
        sort(('b', 'Z', 'ä'), 'http://www.w3.org/2013/collation/UCA?lang=sv') ==> b|Z|ä
        substring-after('Résumé!', 'SUME', 'http://www.w3.org/2013/collation/UCA?strength=primary') ==> !
        compare('a', 'b', 'urn:unknown') ==> FOCH0002
    ",
    );
}

#[test]
fn back_references_and_final_newlines() {
    check(
        r"
        matches('abab', '^(a|b)(b)\1\2$'), matches('aaa', '^(a)\1{2}$'), matches('aa', '^(a)\1{2}$') ==> true|true|false
        matches('éÉ', '(é)\1', 'i'), matches('éÉ', '(é)\1'), matches('b', '^(a)?b\1$') ==> true|false|true
        replace('xaaybbz', '(.)\1(.)', '$2$1'), matches('aab', '^(a*)*\1*b$') ==> xyazb|true
        replace('a&#10;b&#10;', '^(.)$', '<$1>', 'm') = '<a>&#10;<b>&#10;' ==> true
        replace('a&#10;', '$', 'x', 'm') ==> FORX0003
        matches(string-join((1 to 60) ! 'a'), '^(a|aa)*\1b') ==> XPDY0130
        matches('a', string-join((1 to 10000) ! '\w')) ==> XPDY0130
    ",
    );
}

/// An alternative that never matches sends a pattern to another engine, if it is very long or has a back-reference.
#[test]
fn all_engines_find_the_same_matches() {
    let pieces = [
        "a",
        "b",
        "é",
        ".",
        "[ab]",
        "(a|ab)",
        "(b+)",
        "(a(b)?)",
        "(?:a|b*?é)",
        "\\s",
    ];
    let repeats = ["", "", "", "*", "+", "?", "+?", "{2}"];
    let mut random = fastrand::Rng::with_seed(7);
    let text: String = (0..400)
        .map(|_| ['a', 'b', 'é', '\n'][random.usize(..4)])
        .chain(['a'])
        .collect();
    for _ in 0..40 {
        let mut pattern = String::from(["", "", "^"][random.usize(..3)]);
        for repeat in [repeats[random.usize(..8)], "", repeats[random.usize(..8)]] {
            pattern.extend([pieces[random.usize(..pieces.len())], repeat]);
        }
        pattern += ["", "", "$"][random.usize(..3)];
        let groups = pattern.matches('(').count() - pattern.matches("(?").count();
        let results = |other: &str| {
            let call = |name, more| format!("{name}('{text}', '{pattern}{other}', {more}'m')");
            let calls = [
                call("matches", ""),
                call("tokenize", ""),
                call("replace", "'<$0,$1,$2>', "),
            ];
            outcome(&calls.join(", "))
        };
        let expected = results("");
        assert!(
            expected.starts_with("true") || expected.starts_with("false"),
            "{pattern}: {expected}"
        );
        assert_eq!(
            results(&format!("|(x)\\{}", groups + 1)),
            expected,
            "{pattern}"
        );
        assert_eq!(results("|x{50000}"), expected, "{pattern}");
    }
}

#[test]
fn patterns_have_the_syntax_of_xpath() {
    check(
        r"
        replace('2024-05', '(\d+)-(\d+)', '$2/$10\$'), tokenize(',a,', ',') ==> 05/20240$||a|
        matches('e', '[a-z-[aeiou]]'), matches('abab', '^(ab)\1$'), matches('λ', '\p{IsGreek}') ==> false|true|true
        matches('a.c', '.', 'q'), matches('a&#10;', '^$', 'm'), matches('a', '\p{Lu}', 'i') ==> true|false|false
        analyze-string('x12', '((\d)\d)')//*:group[@nr = 2] ==> 1
        matches(string-join((1 to 5000) ! 'a'), '^(a*)*b$') ==> false
        matches('a', '(?i)a') ==> FORX0002
        tokenize('a', 'x*') ==> FORX0003
    ",
    );
}

#[test]
fn sequences_and_aggregates() {
    check(
        r"
        distinct-values((1, 1.0, 1e0, '1', xs:untypedAtomic('1'))) ==> 1|1
        sum((0.1, 0.2)), avg((1, 2)), max((3, 2e0)) instance of xs:double ==> 0.3|1.5|true
        subsequence(1 to 10000000000, 9999999999) ==> 9999999999|10000000000
        sort((2, xs:double('NaN'), 1)), sort(('bb', 'a', 'cc'), (), string-length#1) ==> NaN|1|2|a|bb|cc
        deep-equal(<a x='1' y='2'><!--c--></a>, <a y='2' x='1'/>), deep-equal([1], [1, 2]) ==> true|false
        map:merge((map{1: 'a'}, map{1e0: 'b'}), map{'duplicates': 'combine'})?1 ==> a|b
        array:flatten(array:insert-before([1, [2]], 3, 3)) ==> 1|2|3
        sum(('a', 'b')) ==> FORG0006
        sort((1, 'a')) ==> XPTY0004
    ",
    );
}

#[test]
fn pictures() {
    check(
        r"
        format-number(-1234.565, '#,##0.00;(#,##0.00)'), format-number(0.00123, '0.0e0') ==> (1,234.56)|1.2e-3
        format-integer(1984, 'I'), format-integer(42, 'Ww;o'), format-integer(28, 'a') ==> MCMLXXXIV|Forty-Second|ab
        format-date(xs:date('2024-12-30'), '[FNn,*-3] [D1o] [MNn] [Y01], week [W]') ==> Mon 30th December 24, week 1
        format-time(xs:time('00:05:09.25+05:30'), '[h]:[m]:[s].[f001] [PN] [z]') ==> 12:05:09.250 AM GMT+05:30
        parse-ietf-date('Wed, 6 Jun 94 07:29:35 EDT') ==> 1994-06-06T07:29:35-04:00
        format-date(xs:date('2024-01-01'), '[H]') ==> FOFD1350
        format-number(1, '0.0.0') ==> FODF1310
    ",
    );
}

#[test]
fn json() {
    check(
        r#"
        serialize(parse-json('{"b":[1,null,"\ud83d\ude00"],"a":true}'), map{'method': 'json'}) ==> {"b":[1,null,"😀"],"a":true}
        xml-to-json(json-to-xml('{"k":["a\"b",{}]}')) ==> {"k":["a\"b",{}]}
        parse-json('[1,]') ==> FOJS0001
        parse-json(string-join((1 to 100000) ! '[')) ==> XPDY0130
    "#,
    );
}

#[test]
fn serialization() {
    check(
        r#"
        serialize(<a b='"&#9;'>&lt;&amp;&#13;</a>) ==> <a b="&quot;&#x9;">&lt;&amp;&#xD;</a>
        serialize(<a xmlns='u'><b xmlns=''/></a>) ==> <a xmlns="u"><b xmlns=""/></a>
        serialize(<a>é]]&gt;</a>, map{'encoding': 'US-ASCII', 'cdata-section-elements': xs:QName('a')}) ==> <a>&#xE9;<![CDATA[]]]]><![CDATA[>]]></a>
        translate(serialize(<a><b>x<c/></b></a>, map{'indent': true()}), '&#10;', '/') ==> <a>/  <b>x<c/></b>/</a>
        serialize(<p><br/><script>1 &lt; 2</script></p>, map{'method': 'html'}) ==> <p><br><script>1 < 2</script></p>
        serialize(map{'k': (1e0, 'x')}, map{'method': 'adaptive'}) ==> map{"k":(1.0e0,"x")}
        serialize(attribute a {1}) ==> SENR0001
    "#,
    );
}
