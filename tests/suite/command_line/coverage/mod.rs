//! Coverage is of the source: what the view, `--fail-under` and the tracefile say of small programs.

mod filter;
mod readers;
mod uniting;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Finish, Outcome, Scratch, shell};

/// A directory in which programs are built, and write their profiles to `prof`.
struct Project(Scratch);

/// What a tracefile has for one source file.
#[derive(Debug, Default)]
struct Record {
    lines: BTreeMap<u32, u64>,
    /// The line and the calls, by symbol.
    functions: BTreeMap<String, (u32, u64)>,
    /// How often each way was taken, by line.
    branches: BTreeMap<u32, Vec<u64>>,
}

impl Project {
    fn new(files: &[(&str, &str)]) -> Self {
        Self(Scratch::with_files("coverage", files))
    }

    fn outcome(&self, script: &str) -> Outcome {
        shell(self.0.path(), script).env("EELRS_PROFILE", self.0.join("prof")).outcome()
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        let outcome = self.outcome(script);
        assert!(outcome.status == 0, "{script}: {outcome:?}");
        outcome.stdout
    }

    /// Builds the program `app` with this command, and runs it for the only profile.
    #[track_caller]
    fn profile(&self, build: &str) {
        self.run(&format!("rm -rf prof; {build} -o app; eelrs rewrite -q app --in-place; ./app"));
    }

    fn view(&self, options: &str) -> Value {
        serde_json::from_str(&self.run(&format!("eelrs report prof --view coverage --json {options}"))).unwrap()
    }

    fn passes(&self, options: &str) -> bool {
        let outcome = self.outcome(&format!("eelrs report prof --view coverage {options}"));
        assert!(outcome.status == 0 || outcome.stderr.contains("--fail-under asks"), "{outcome:?}");
        outcome.status == 0
    }

    fn tracefile(&self, options: &str) -> Vec<(PathBuf, Record)> {
        let mut records = Vec::<(PathBuf, Record)>::new();
        for line in self.run(&format!("eelrs export prof --format lcov {options}")).lines() {
            let Some((kind, value)) = line.split_once(':') else { continue };
            if kind == "SF" {
                records.push((value.into(), Record::default()));
            }
            let (Some((_, record)), fields) = (records.last_mut(), value.split(',').collect::<Vec<_>>()) else {
                continue;
            };
            let number = |index: usize| if fields[index] == "-" { 0 } else { fields[index].parse::<u64>().unwrap() };
            match kind {
                "DA" => assert!(record.lines.insert(number(0) as u32, number(1)).is_none(), "{line} again"),
                "FN" => assert!(record.functions.insert(fields[1].into(), (number(0) as u32, 0)).is_none(), "{line}"),
                "FNDA" => record.functions.get_mut(fields[1]).unwrap().1 = number(0),
                "BRDA" => record.branches.entry(number(0) as u32).or_default().push(number(3)),
                _ => {}
            }
        }
        records
    }

    /// The one record of the file with this name.
    #[track_caller]
    fn record(&self, name: &str) -> Record {
        let mut records = self.tracefile("");
        records.retain(|(path, _)| path.ends_with(name));
        assert!(records.len() == 1, "records of {name}: {records:?}");
        records.remove(0).1
    }
}

impl Record {
    fn counts<const N: usize>(&self, lines: [u32; N]) -> [Option<u64>; N] {
        lines.map(|line| self.lines.get(&line).copied())
    }

    /// Of the functions whose symbol has this part, in increasing order.
    fn calls(&self, part: &str) -> Vec<u64> {
        let mut calls: Vec<_> = self.functions.iter().filter(|it| it.0.contains(part)).map(|it| it.1.1).collect();
        calls.sort_unstable();
        calls
    }

    /// Of all branches, in increasing order.
    fn ways(&self) -> Vec<u64> {
        let mut ways: Vec<_> = self.branches.values().flatten().copied().collect();
        ways.sort_unstable();
        ways
    }
}

/// `covered` and `total`.
fn ratio(figure: &Value) -> (u64, u64) {
    (figure["covered"].as_u64().unwrap(), figure["total"].as_u64().unwrap())
}
