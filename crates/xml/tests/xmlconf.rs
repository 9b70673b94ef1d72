//! The W3C XML conformance suite, for XML 1.0 (fifth edition) with namespaces.
//!
//! It is read from `../shared/data/xmlconf.tar.xz`. The cases in
//! `xmlconf-differences.txt` are the only ones allowed to differ, and each of them must.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use vdb_xml::{Event, Neighbours, Reader, Result, escape_attribute};

struct Case {
    id: String,
    well_formed: bool,
    file: PathBuf,
    output: Option<PathBuf>,
}

fn cases(suite: &Path) -> Vec<Case> {
    let mut reader = Reader::open(&suite.join("xmlconf.xml"), Neighbours::within(suite)).unwrap();
    let mut bases = vec![suite.to_owned()];
    let mut cases = Vec::new();
    loop {
        match reader.read().unwrap() {
            Event::Start => {
                // The catalogue misplaces this one folder.
                let step = reader
                    .attribute("xml:base")
                    .unwrap_or("")
                    .replace("namespaces/misc", "misc");
                let base = bases.last().unwrap().join(step);
                let get = |name| reader.attribute(name);
                let applies = reader.name().local() == "TEST"
                    && get("TYPE") != Some("error")
                    && get("NAMESPACE") != Some("no")
                    && get("VERSION") != Some("1.1")
                    && !get("RECOMMENDATION").is_some_and(|spec| spec.ends_with("1.1"))
                    && get("EDITION").is_none_or(|editions| editions.contains('5'));
                if applies {
                    cases.push(Case {
                        id: get("ID").unwrap().to_owned(),
                        well_formed: get("TYPE") != Some("not-wf"),
                        file: base.join(get("URI").unwrap()),
                        output: get("OUTPUT").map(|output| base.join(output)),
                    });
                }
                bases.push(base);
            }
            Event::End => drop(bases.pop()),
            Event::Eof => return cases,
            _ => {}
        }
    }
}

/// The root element, in the suite's canonical form less its namespace declarations.
fn canonical(file: &Path, suite: &Path) -> Result<String> {
    let mut reader = Reader::open(file, Neighbours::within(suite))?;
    let mut out = String::new();
    loop {
        match reader.read()? {
            Event::Start => {
                out += &format!("<{}", reader.name().qualified());
                let sorted: BTreeSet<_> = reader
                    .attributes()
                    .map(|a| (reader.name_of(a.name).qualified(), a.value))
                    .collect();
                for (name, value) in sorted {
                    out += &format!(" {name}=\"");
                    escape_attribute(&mut out, value);
                    out.push('"');
                }
                out.push('>');
            }
            Event::End => out += &format!("</{}>", reader.name().qualified()),
            Event::Text => escape_attribute(&mut out, reader.text()),
            Event::Instruction if reader.depth() > 0 => {
                out += &format!("<?{} {}?>", reader.target(), reader.text())
            }
            Event::Instruction | Event::Comment => {}
            Event::Eof => return Ok(out),
        }
    }
}

#[test]
fn conforms() {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/xmlconf.tar.xz");
    if !archive.exists() {
        eprintln!("skipped: {} is absent", archive.display());
        return;
    }
    let unpacked = tempfile::tempdir().unwrap();
    assert!(
        Command::new("tar")
            .arg("xf")
            .arg(&archive)
            .arg("-C")
            .arg(unpacked.path())
            .status()
            .unwrap()
            .success()
    );
    let suite = unpacked.path().join("xmlconf");
    let cases = cases(&suite);
    let mut differing = BTreeSet::new();
    for case in &cases {
        assert!(case.file.exists(), "{} is missing", case.file.display());
        let result = canonical(&case.file, &suite);
        let agrees = match (&result, &case.output) {
            (Ok(ours), Some(output)) => {
                case.well_formed && std::fs::read_to_string(output).unwrap().contains(ours)
            }
            _ => result.is_ok() == case.well_formed,
        };
        if !agrees {
            eprintln!(
                "{} {}: {:?}",
                case.id,
                case.file.display(),
                result.err().map(|e| e.to_string())
            );
            differing.insert(case.id.as_str());
        }
    }
    eprintln!(
        "{} of {} cases agree",
        cases.len() - differing.len(),
        cases.len()
    );
    assert!(cases.len() > 1900);
    let known = include_str!("xmlconf-differences.txt")
        .lines()
        .filter(|l| !l.is_empty() && !l.starts_with('#'));
    assert_eq!(differing, known.collect());
}
