//! Names for a file's columns, where the file repeats one.

use std::collections::HashMap;

/// Hands out names that differ in more than letter case.
#[derive(Default)]
pub struct ColumnNames {
    /// Each name given out, in lower case, with the number of its last copy.
    taken: HashMap<String, u64>,
}

impl ColumnNames {
    /// `wanted`, or if that is taken, `wanted_2`, `wanted_3` and so on.
    pub fn take(&mut self, wanted: &str) -> String {
        let (key, mut name) = (wanted.to_lowercase(), wanted.to_owned());
        while self.taken.contains_key(&name.to_lowercase()) {
            let copy = self.taken.entry(key.clone()).or_default();
            *copy += 1;
            name = format!("{wanted}_{copy}");
        }
        self.taken.insert(name.to_lowercase(), 1);
        name
    }
}
