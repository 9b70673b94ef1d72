//! Names for tables and columns that are distinct, and short enough for PostgreSQL.

use std::collections::{BTreeMap, HashSet};

use vdb_model::MAX_NAME;
use xxhash_rust::xxh3::xxh3_64;

/// Hands out names.
pub(super) struct Namer(HashSet<String>);

impl Namer {
    pub fn new(reserved: &[&str]) -> Self {
        Self(reserved.iter().map(|&name| name.to_owned()).collect())
    }

    /// `wanted`, or if that is taken, `wanted_2`, `wanted_3` and so on.
    pub fn take(&mut self, wanted: &str) -> String {
        let mut name = shorten(wanted);
        for number in 2u32.. {
            if self.0.insert(name.clone()) {
                break;
            }
            name = shorten(&format!("{wanted}_{number}"));
        }
        name
    }
}

fn shorten(name: &str) -> String {
    if name.len() <= MAX_NAME {
        return name.to_owned();
    }
    let start = &name[..name.floor_char_boundary(MAX_NAME - 9)];
    format!("{start}_{:08x}", xxh3_64(name.as_bytes()) as u32)
}

/// Names each table after its element. Where two would have one name, each gets the nearest
/// ancestor in which they differ before it. A lineage is an element, then its ancestors.
pub(super) fn table_names(lineages: &[Vec<String>]) -> Vec<String> {
    let mut names = vec![String::new(); lineages.len()];
    let mut clashes = vec![((0..lineages.len()).collect::<Vec<_>>(), 0)];
    while let Some((tables, level)) = clashes.pop() {
        let mut by_ancestor: BTreeMap<Option<&String>, Vec<usize>> = BTreeMap::new();
        for table in tables {
            by_ancestor
                .entry(lineages[table].get(level))
                .or_default()
                .push(table);
        }
        let differ = by_ancestor.len() > 1;
        for (ancestor, tables) in by_ancestor {
            let Some(ancestor) = ancestor else { continue };
            for &table in &tables {
                if level == 0 {
                    names[table].clone_from(ancestor);
                } else if differ {
                    names[table] = format!("{ancestor}_{}", names[table]);
                }
            }
            if tables.len() > 1 {
                clashes.push((tables, level + 1));
            }
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clash_is_settled_by_the_nearest_ancestor_that_differs() {
        let paths = [
            "s/eu/item/box/mail",
            "s/us/item/box/mail",
            "s/user/box/mail",
            "s/user",
            "user",
        ];
        let lineages: Vec<Vec<_>> = paths
            .iter()
            .map(|path| path.rsplit('/').map(str::to_owned).collect())
            .collect();
        assert_eq!(
            table_names(&lineages),
            [
                "eu_item_mail",
                "us_item_mail",
                "user_mail",
                "s_user",
                "user"
            ]
        );
    }

    #[test]
    fn long_names_stay_distinct() {
        let mut namer = Namer::new(&["_id"]);
        let long = "é".repeat(40);
        let (first, second) = (
            namer.take(&format!("{long}a")),
            namer.take(&format!("{long}b")),
        );
        assert!(first.len() <= MAX_NAME && second.len() <= MAX_NAME && first != second);
        assert_eq!(namer.take("_id"), "_id_2");
    }
}
