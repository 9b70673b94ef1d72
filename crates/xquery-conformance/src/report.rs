//! Counts the verdicts and compares them with the known failures.

use std::collections::{BTreeMap, BTreeSet};

const KNOWN_FAILURES: &str = include_str!("../known-failures.txt");
const MAX_DETAIL: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suite {
    Qt3,
    Update,
}

pub enum Verdict {
    Passed,
    Failed(String),
    /// An error was expected, and another one raised. It counts as a failure.
    WrongError(String),
    Skipped(String),
}

#[derive(Default)]
struct Counts {
    passed: usize,
    failed: usize,
    wrong_errors: usize,
    skipped: BTreeMap<String, usize>,
}

#[derive(Default)]
pub struct Report {
    counts: BTreeMap<Suite, Counts>,
    failures: BTreeMap<String, String>,
    seen: BTreeSet<String>,
}

impl Report {
    pub fn record(&mut self, suite: Suite, id: String, verdict: Verdict) {
        let counts = self.counts.entry(suite).or_default();
        counts.wrong_errors += usize::from(matches!(verdict, Verdict::WrongError(_)));
        match verdict {
            Verdict::Passed => counts.passed += 1,
            Verdict::Skipped(reason) => *counts.skipped.entry(reason).or_default() += 1,
            Verdict::Failed(detail) | Verdict::WrongError(detail) => {
                counts.failed += 1;
                self.failures.insert(id.clone(), detail);
            }
        }
        self.seen.insert(id);
    }

    /// Prints the outcome. True if some cases ran, and exactly the known ones failed.
    pub fn print(&self, is_whole_run: bool) -> bool {
        let lines = KNOWN_FAILURES
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let known: BTreeSet<_> = lines.collect();
        let mut surprises = 0;
        for (id, detail) in &self.failures {
            let is_known = known.contains(id.as_str());
            surprises += usize::from(!is_known);
            if !is_known || !is_whole_run {
                let detail: String = detail.chars().take(MAX_DETAIL).collect();
                println!(
                    "{} {id}: {}",
                    if is_known { "known" } else { "FAILED" },
                    detail.replace('\n', "\\n")
                );
            }
        }
        for id in known
            .into_iter()
            .filter(|id| is_whole_run || self.seen.contains(*id))
        {
            if !self.failures.contains_key(id) {
                println!("FIXED {id}: remove it from known-failures.txt");
                surprises += 1;
            }
        }
        for (
            suite,
            Counts {
                passed,
                failed,
                wrong_errors,
                skipped,
            },
        ) in &self.counts
        {
            let (applicable, left_out) = (passed + failed, skipped.values().sum::<usize>());
            let rate = 100.0 * *passed as f64 / applicable.max(1) as f64;
            println!(
                "{suite:?}: {passed} of {applicable} passed ({rate:.2}%); {failed} failed, {wrong_errors} of them by another error code; {left_out} skipped"
            );
            for (reason, count) in skipped {
                println!("{count:7} {reason}");
            }
        }
        if self.seen.is_empty() {
            println!("no test set has such a name");
        }
        surprises == 0 && !self.seen.is_empty()
    }
}
