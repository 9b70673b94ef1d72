use std::path::Path;
use std::sync::Arc;

use vdb_model::{Config, Driver, Flow, ImportRequest, Options, Query, Result, SqlState, Value};

use crate::DRIVER;

/// Fields are a name, a type letter, a width and flags.
fn table(version: u8, fields: &[(&str, u8, u8, u8)], records: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = vec![version, 0, 0, 0];
    bytes.extend((records.len() as u32).to_le_bytes());
    bytes.extend((33 + 32 * fields.len() as u16).to_le_bytes());
    bytes.extend((records[0].len() as u16).to_le_bytes());
    bytes.resize(32, 0);
    bytes[29] = 0x7E;
    for &(name, letter, width, flags) in fields {
        let mut descriptor = [0; 32];
        descriptor[..name.len()].copy_from_slice(name.as_bytes());
        (descriptor[11], descriptor[16], descriptor[18]) = (letter, width, flags);
        bytes.extend(descriptor);
    }
    bytes.push(0x0D);
    bytes.extend(records.concat());
    bytes
}

fn visual_foxpro() -> (Vec<u8>, Vec<u8>) {
    let fields = [
        ("V", b'V', 4, 2),
        ("I", b'I', 4, 2),
        ("Y", b'Y', 8, 0),
        ("T", b'T', 8, 0),
        ("M", b'M', 4, 0),
        ("_NullFlags", b'0', 1, 5),
    ];
    let rest = [
        &15_000_i64.to_le_bytes()[..],
        &2_440_589_u32.to_le_bytes(),
        &1000_u32.to_le_bytes(),
    ]
    .concat();
    let records = [
        [b" \xC7\xE1 \x02\x07\0\0\0", &rest[..], b"\x01\0\0\0\x01"].concat(),
        [b"*gone\0\0\0\0", &rest[..], b"\0\0\0\0\0"].concat(),
        [b" full\0\0\0\0", &rest[..], b"\0\0\0\0\x04"].concat(),
        [b"    \0\0\0\0\0", &rest[..], b"\0\0\0\0\x03"].concat(),
    ];
    let mut memos = vec![0; 64];
    memos[7] = 64;
    memos.extend(b"\0\0\0\x01\0\0\0\x04memo");
    (table(0x32, &fields, &records), memos)
}

fn dbase() -> (Vec<u8>, Vec<u8>) {
    let fields = [
        ("C", b'C', 3, 0),
        ("N", b'N', 4, 0),
        ("F", b'F', 5, 0),
        ("D", b'D', 8, 0),
        ("L", b'L', 1, 0),
        ("M", b'M', 10, 0),
    ];
    let records = [
        b" ab  -12 1,5019700102T         1".to_vec(),
        b"    ****             ?          ".to_vec(),
    ];
    let mut memos = vec![0; 512];
    memos.extend(b"memo\x1A\x1A");
    (table(0x83, &fields, &records), memos)
}

fn read(folder: &Path, (table, memos): &(Vec<u8>, Vec<u8>)) -> Result<Vec<Vec<Value<'static>>>> {
    for (name, bytes) in [("t.dbf", table), ("T.FPT", memos), ("t.DBT", memos)] {
        std::fs::write(folder.join(name), bytes).unwrap();
    }
    let mut session = DRIVER.connect(&Config::new(
        &format!("dbf://{}/t.dbf", folder.display()),
        folder.into(),
    )?)?;
    let request = ImportRequest {
        schema: None,
        options: &Options::default(),
        wanted: &|_| true,
    };
    let table = Arc::new(session.catalog(&request)?.tables.remove(0));
    let mut rows = Vec::new();
    session.scan(
        &Query::scan(&table, 0..table.columns.len()),
        &[],
        &mut |batch| {
            rows.extend(
                (0..batch.len()).map(|row| batch.row(row).map(Value::into_owned).collect()),
            );
            batch.clear();
            Ok(Flow::Continue)
        },
    )?;
    Ok(rows)
}

#[test]
fn visual_foxpro_flags_give_lengths_and_nulls() {
    let folder = tempfile::tempdir().unwrap();
    let row = |text, number, memo| {
        vec![
            text,
            number,
            Value::Decimal(15_000, 4),
            Value::Timestamp(86_401_000_000),
            memo,
        ]
    };
    let expected = [
        row(Value::text("ال"), Value::Int(7), Value::text("memo")),
        row(Value::text("full"), Value::Null, Value::Null),
        row(Value::Null, Value::Int(0), Value::Null),
    ];
    assert_eq!(read(folder.path(), &visual_foxpro()).unwrap(), expected);
}

#[test]
fn blank_dbase_values_are_null() {
    let folder = tempfile::tempdir().unwrap();
    let rows = read(folder.path(), &dbase()).unwrap();
    assert_eq!(
        rows[0],
        [
            Value::text("ab"),
            Value::Int(-12),
            Value::Decimal(150, 2),
            Value::Date(1),
            Value::Bool(true),
            Value::text("memo")
        ]
    );
    assert!(rows[1][1..].iter().all(Value::is_null));
}

#[test]
fn ranges_of_records_arrive_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let records: Vec<_> = (0..9000)
        .map(|n| format!(" {n:9}{:250}", "").into_bytes())
        .collect();
    let file = table(0x03, &[("N", b'N', 9, 0), ("C", b'C', 250, 0)], &records);
    let rows = read(folder.path(), &(file, Vec::new())).unwrap();
    assert!(rows.iter().map(|row| row[0].as_int().unwrap()).eq(0..9000));
}

#[test]
fn a_file_cut_anywhere_is_an_error_that_names_it() {
    let folder = tempfile::tempdir().unwrap();
    for (table, memos) in [visual_foxpro(), dbase()] {
        let tables = (0..table.len()).map(|len| (table[..len].to_vec(), memos.clone()));
        let memos = (0..memos.len() - 1).map(|len| (table.clone(), memos[..len].to_vec()));
        for files in tables.chain(memos) {
            let error = read(folder.path(), &files).unwrap_err();
            assert!(
                error.message.contains("is cut off") && error.message.contains("t.dbf"),
                "{error}"
            );
        }
    }
}

/// `VDB_FUZZ_ROUNDS` makes it run longer.
#[test]
fn fuzzed_files_give_rows_or_a_plain_error() {
    let folder = tempfile::tempdir().unwrap();
    let rounds = std::env::var("VDB_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(7);
    let (mut readable, mut refused) = (0, 0);
    for _ in 0..rounds {
        let mut files = if random.bool() {
            visual_foxpro()
        } else {
            dbase()
        };
        for _ in 0..random.usize(1..5) {
            let bytes = if random.u8(..5) == 0 {
                &mut files.1
            } else {
                &mut files.0
            };
            let at = random.usize(..bytes.len());
            let telling = b"\0\x01\x04\x08\x0A\x0D\x1A\xFF 0*.-CVQNFDLIYBTMG";
            bytes[at] = if random.bool() {
                random.u8(..)
            } else {
                telling[random.usize(..telling.len())]
            };
        }
        match read(folder.path(), &files) {
            Ok(_) => readable += 1,
            Err(error) => {
                assert_ne!(error.state, SqlState::INTERNAL, "{error}");
                refused += 1;
            }
        }
    }
    assert!(
        readable > rounds / 10 && refused > rounds / 10,
        "{readable} read, {refused} refused"
    );
}
