//! Runs the W3C suites, and holds the outcome against the list of known failures.
//!
//! `conformance FOLDER [SET...]`: the folder holds the unpacked `qt3tests` and `update-tests`. A
//! set is named as in its file, and a trailing `*` matches any ending. Naming sets also prints
//! their known failures.

mod applicability;
mod assertions;
mod catalog;
mod environment;
mod report;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Mutex;

use vdb_xdm::{Error, Node, Result, limits};

use catalog::{TestSet, attribute, children};
use environment::Environment;
use report::{Report, Suite, Verdict};

/// How often a case may consult its guard: a bound on work that does not depend on the machine.
const MAX_CHECKS: u32 = 2_500_000;
const MAX_ALLOCATION: usize = 1 << 29;
const STACK_BYTES: usize = 8 << 20;

struct Budget(Cell<u32>);

impl limits::Guard for Budget {
    fn check(&self, extra_bytes: usize) -> Result<()> {
        self.0.set(self.0.get() + 1);
        if self.0.get() > MAX_CHECKS || extra_bytes > MAX_ALLOCATION {
            return Err(Error::limit("the case exceeds the runner's budget"));
        }
        Ok(())
    }
}

fn judge(set: &TestSet, case: &Node) -> Verdict {
    let definition = set.environment(case);
    if let Some(reason) = applicability::obstacle(set, case, definition.as_ref()) {
        return Verdict::Skipped(reason);
    }
    let _guard = limits::install(Rc::new(Budget(Cell::new(0))));
    let run = || match Environment::new(set, case, definition.as_ref()) {
        Ok(environment) => assertions::judge(environment, case),
        Err(error) => Verdict::Failed(format!("cannot set up: {error}")),
    };
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Verdict::Failed("panicked".to_owned()))
}

/// Takes files off the queue until it is empty.
fn work(
    root: &Path,
    wanted: &[String],
    queue: &Mutex<Vec<(Suite, PathBuf)>>,
    report: &Mutex<Report>,
) -> Result<()> {
    let catalog = catalog::open(&root.join("qt3tests/catalog.xml"))?;
    while let Some((suite, path)) = queue.lock().ok().and_then(|mut queue| queue.pop()) {
        let set = TestSet {
            root: catalog::open(&path)?,
            catalog: catalog.clone(),
        };
        let name = attribute(&set.root, "name");
        let matches = |pattern: &String| {
            pattern
                .strip_suffix('*')
                .map_or(pattern == name, |start| name.starts_with(start))
        };
        if !wanted.is_empty() && !wanted.iter().any(matches) {
            continue;
        }
        for case in children(&set.root, "test-case") {
            let verdict = judge(&set, &case);
            let id = format!("{name}/{}", attribute(&case, "name"));
            report
                .lock()
                .expect("recording does not panic")
                .record(suite, id, verdict);
        }
    }
    Ok(())
}

fn run(root: &Path, wanted: &[String]) -> Result<bool, String> {
    let queue = Mutex::new(catalog::test_sets(root).map_err(|error| error.to_string())?);
    let report = Mutex::new(Report::default());
    std::thread::scope(|scope| {
        let count = std::thread::available_parallelism().map_or(1, usize::from);
        let spawn = |_| {
            let worker = || work(root, wanted, &queue, &report).map_err(|error| error.to_string());
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, worker)
        };
        let workers: Result<Vec<_>, _> = (0..count).map(spawn).collect();
        let mut workers = workers.map_err(|error| error.to_string())?.into_iter();
        workers.try_for_each(|worker| {
            worker
                .join()
                .unwrap_or_else(|_| Err("a worker panicked".to_owned()))
        })
    })?;
    Ok(report
        .into_inner()
        .expect("recording does not panic")
        .print(wanted.is_empty()))
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.split_first() {
        Some((root, wanted)) => Path::new(root)
            .canonicalize()
            .map_err(|error| format!("{root}: {error}"))
            .and_then(|root| run(&root, wanted)),
        None => Err("usage: conformance FOLDER [SET...]".to_owned()),
    };
    if outcome.inspect_err(|message| eprintln!("{message}")) == Ok(true) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
