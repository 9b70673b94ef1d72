use vdb_xdm::{
    AtomicType, Axis, Builder, CopyMode, NameTest, Node, NodeKind, NodeTest, QName, SchemaType,
    parse_document,
};

fn random_tree(random: &mut fastrand::Rng, names: &[QName]) -> Node {
    let (mut builder, mut depth) = (Builder::new(), 0);
    builder.start_document().unwrap();
    for _ in 0..250 {
        match random.u8(..8) {
            0 => builder.text("t").unwrap(),
            1 => builder.comment("c").unwrap(),
            2..5 if depth > 0 => {
                builder.end();
                depth -= 1;
            }
            _ => {
                builder
                    .start_element(&names[random.usize(..names.len())])
                    .unwrap();
                for name in &names[..random.usize(..3)] {
                    builder.attribute(name, "v").unwrap();
                }
                depth += 1;
            }
        }
    }
    builder.finish()
}

/// The axis by its definition, from parents and document order alone.
fn is_on_axis(axis: Axis, origin: &Node, node: &Node) -> bool {
    let holds = |outer: &Node, inner: &Node| inner.ancestry().skip(1).any(|above| above == *outer);
    let is_attribute = node.kind() == NodeKind::Attribute;
    let is_sibling = node.parent() == origin.parent() && origin.kind() != NodeKind::Attribute;
    match axis {
        Axis::Attribute => is_attribute && node.parent().as_ref() == Some(origin),
        Axis::Itself | Axis::DescendantOrSelf | Axis::AncestorOrSelf if node == origin => true,
        _ if is_attribute => false,
        Axis::Itself => false,
        Axis::Child => node.parent().as_ref() == Some(origin),
        Axis::Descendant | Axis::DescendantOrSelf => holds(origin, node),
        Axis::Parent => origin.parent().as_ref() == Some(node),
        Axis::Ancestor | Axis::AncestorOrSelf => holds(node, origin),
        Axis::FollowingSibling => is_sibling && node > origin,
        Axis::PrecedingSibling => is_sibling && node < origin,
        Axis::Following => node > origin && !holds(origin, node),
        Axis::Preceding => node < origin && !holds(node, origin),
    }
}

#[test]
fn axes_agree_with_their_definitions() {
    let axes = "child descendant descendant-or-self attribute self following-sibling following parent \
        ancestor ancestor-or-self preceding-sibling preceding";
    let names = [
        QName::unqualified("a"),
        QName::new("u", "p", "b"),
        QName::new("u", "q", "b"),
    ];
    let named = |name: &QName| NodeTest::Element(NameTest::Name(name.clone()), None);
    let tests = [
        NodeTest::Any,
        NodeTest::Text,
        named(&names[1]),
        named(&QName::unqualified("absent")),
    ];
    let mut random = fastrand::Rng::with_seed(3);
    for name_count in [2, 3] {
        let root = random_tree(&mut random, &names[..name_count]);
        let all: Vec<_> = (0..root.tree().end(0)).map(|id| root.at(id)).collect();
        for (origin, axis) in all
            .iter()
            .step_by(5)
            .flat_map(|node| axes.split(' ').map(move |axis| (node, axis)))
        {
            let axis = Axis::from_name(axis).unwrap();
            let mut on_axis: Vec<_> = all
                .iter()
                .filter(|node| is_on_axis(axis, origin, node))
                .collect();
            if axis.is_reverse() {
                on_axis.reverse();
            }
            for test in &tests {
                let expected = on_axis
                    .iter()
                    .filter(|node| test.matches(node))
                    .map(|node| node.id());
                let found = origin.select(axis, test).map(|node| node.id());
                assert!(
                    found.eq(expected),
                    "{}::{test} from {}",
                    axis.name(),
                    origin.id()
                );
            }
        }
    }
}

#[test]
fn depth_costs_no_stack() {
    let (mut builder, name) = (Builder::new(), QName::new("u", "p", "a"));
    (0..200_000).for_each(|_| builder.start_element(&name).unwrap());
    builder.text("leaf").unwrap();
    let mut second = Builder::new();
    second.copy(&builder.finish(), CopyMode::default()).unwrap();
    let copy = second.finish();
    assert_eq!(copy.value(), "leaf");
    assert_eq!(copy.at(200_000).ancestry().count(), 200_001);
}

#[test]
fn copies_follow_the_namespace_modes() {
    let source =
        parse_document("<s xmlns:unused='1' xmlns:p='2'><p:c>x<d/></p:c></s>", None).unwrap();
    for (preserve_namespaces, inherit_namespaces, expected) in [
        (true, true, "o p unused"),
        (true, false, "p unused"),
        (false, true, "o p"),
        (false, false, "p"),
    ] {
        let mut builder = Builder::new();
        builder
            .start_element(&QName::new("3", "o", "outer"))
            .unwrap();
        builder.text("before").unwrap();
        let mode = CopyMode {
            preserve_namespaces,
            inherit_namespaces,
            ..CopyMode::default()
        };
        builder.copy(&source.at(2), mode).unwrap();
        let copy = builder.finish().elements().next().unwrap();
        let mut prefixes: Vec<_> = copy
            .namespaces()
            .iter()
            .map(|(prefix, _)| prefix.to_string())
            .collect();
        prefixes.sort();
        assert_eq!((prefixes.join(" ").as_str(), copy.value()), (expected, "x"));
    }
}

#[test]
fn the_builder_enforces_the_rules_of_start_tags() {
    let mut builder = Builder::new();
    builder.start_element(&QName::new("1", "p", "e")).unwrap();
    builder
        .attribute(&QName::new("2", "p", "clash"), "")
        .unwrap();
    (0..40).for_each(|n| {
        builder
            .attribute(&QName::unqualified(format!("a{n}")), "")
            .unwrap()
    });
    assert!(
        builder
            .attribute(&QName::unqualified("a30"), "")
            .unwrap_err()
            .is("XQDY0025")
    );
    builder.namespace(&"p".into(), &"3".into()).unwrap();
    assert!(
        builder
            .namespace(&"p".into(), &"2".into())
            .unwrap_err()
            .is("XQDY0102")
    );
    builder.text("x").unwrap();
    assert!(
        builder
            .attribute(&QName::unqualified("late"), "")
            .unwrap_err()
            .is("XQTY0024")
    );
    let element = builder.finish();
    assert_eq!(
        element
            .resolve_prefix(element.name().unwrap().prefix())
            .unwrap(),
        "1"
    );
    assert_eq!(
        element
            .resolve_prefix(element.at(1).name().unwrap().prefix())
            .unwrap(),
        "2"
    );
}

#[test]
fn an_annotated_leaf_atomizes_to_its_type() {
    let mut builder = Builder::new();
    let ty = SchemaType::Atomic(AtomicType::Decimal);
    builder
        .leaf_element(&QName::unqualified("price"), ty, "1.50")
        .unwrap();
    assert_eq!(
        format!("{:?}", builder.finish().typed_value().unwrap()),
        "xs:decimal(\"1.5\")"
    );
}

#[test]
fn parsing_merges_text_and_finds_ids() {
    let text = "<!DOCTYPE r [<!ATTLIST e k ID #IMPLIED>]><r>a&amp;<![CDATA[<]]><e k='one'/><e xml:id=' two '/></r>";
    let document = parse_document(text, None).unwrap();
    assert_eq!(document.at(2).value(), "a&<");
    assert_eq!(
        ["one", "two", "three"].map(|id| document.element_with_id(id).map(|e| e.id())),
        [Some(3), Some(5), None]
    );
    assert!(
        parse_document("<a><b></a>", None)
            .unwrap_err()
            .is("FODC0006")
    );
}
