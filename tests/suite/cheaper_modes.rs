//! The modes that count less, or count with help, agree with `--mode paths`, which the oracle has judged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::oracle;
use crate::support::program::Binary;
use crate::support::{Finish, Outcome, Scratch, Step, eelrs, hex, report, rewrite};

/// One program, and what it does.
pub struct Subject<'a> {
    pub binary: &'a Binary,
    pub behaviour: &'a Outcome,
    pub scratch: &'a Scratch,
}

/// Counts by the text of their key.
type Counts = BTreeMap<String, u64>;

impl Subject<'_> {
    /// Rewrites and runs the program, and returns its profiles.
    fn profile(&self, label: &str, mode: &str, file_option: Option<(&str, &Path)>) -> PathBuf {
        let _step = Step(format!("rewrite for {label}"));
        let [rewritten, profiles] = ["rewritten", "profiles"].map(|name| self.scratch.join(&format!("{name}-{label}")));
        let mut command = rewrite(&self.binary.path, &rewritten);
        command.args(["--trap-original", "--mode", mode]);
        file_option.into_iter().for_each(|(option, file)| _ = command.arg(option).arg(file));
        command.succeed();
        assert_eq!(&self.binary.target.run(&rewritten, &profiles, self.scratch), self.behaviour, "{label}");
        profiles
    }

    /// `reference` holds a profile of paths. Of the instructions, only those at `entries` are compared, if any are
    /// given: the others run a varying number of times.
    pub fn check(&self, reference: &Path, entries: Option<&[u64]>) {
        let comparable = |profiles: &Path| {
            let mut counts = instructions(profiles);
            counts.retain(|address, _| {
                entries.is_none_or(|all| all.iter().any(|entry| *address == format!("{entry:#x}")))
            });
            counts
        };
        let expected = comparable(reference);
        assert!(!expected.is_empty(), "there are no instructions to compare");
        let edges = self.profile("edges", "edges", None);
        let guided = self.profile("guided", "paths,context", Some(("--guide", &edges)));
        for profiles in [&edges, &guided] {
            assert_eq!(comparable(profiles), expected, "instructions in {}", profiles.display());
        }
        let covered = comparable(&self.profile("coverage", "coverage", None));
        // Coverage is of blocks and the thunks that they call, and a delay slot that its branch may skip is in none.
        let span = |row: &Value| (hex(row["block"].as_str().unwrap()), row["size"].as_u64().unwrap());
        let mut in_blocks: BTreeSet<u64> =
            rows(reference, "blocks").iter().map(span).flat_map(|(start, size)| start..start + size).collect();
        in_blocks.extend(oracle::thunks(self.binary.target, &self.binary.with_symbols).into_iter().flatten());
        let ran: Vec<_> = expected.keys().filter(|address| in_blocks.contains(&hex(address))).collect();
        assert_eq!(covered.keys().collect::<Vec<_>>(), ran, "instructions that ran");
        if entries.is_none() {
            for profiles in [&edges, &guided] {
                assert_eq!(counts(profiles, "edges", &["from", "to"]), counts(reference, "edges", &["from", "to"]));
            }
            self.check_paths(reference, &guided);
        }
    }

    fn check_paths(&self, reference: &Path, guided: &Path) {
        const KEY: &[&str] = &["blocks", "start", "end"];
        let (all, guided_paths) = (rows(reference, "paths"), rows(guided, "paths"));
        // Which paths lose their number depends on where the stacks happen to be. For the routines in which some did,
        // only the instructions and edges can be compared.
        let resumed = routines_with(&all, is_resumed);
        let mut in_pieces = routines_with(&guided_paths, |path| is_resumed(path) || is_piece(path));
        in_pieces.extend(&resumed);
        let whole = |paths: &[Value]| tally(paths.iter().filter(|path| !in_pieces.contains(routine_of(path))), KEY);
        assert!(!whole(&all).is_empty(), "there are no whole paths to compare");
        assert_eq!(whole(&guided_paths), whole(&all), "paths under a guide");

        let is_selectable = |path: &&Value| path["end"] != "call" && !resumed.contains(routine_of(path));
        let wanted: Vec<&Value> = all.iter().filter(is_selectable).step_by(2).collect();
        assert!(!wanted.is_empty(), "there are no paths to select");
        let file = self.scratch.join("selected.json");
        fs::write(&file, json!({ "paths": wanted }).to_string()).unwrap();
        let selected = self.profile("selected", "paths", Some(("--select", &file)));
        let key = [KEY, &["id"]].concat();
        assert_eq!(counts(&selected, "paths", &key), tally(wanted.into_iter(), &key), "selected paths");
    }
}

fn routine_of(path: &Value) -> &str {
    path["address"].as_str().unwrap()
}

fn routines_with(paths: &[Value], is_wanted: impl Fn(&Value) -> bool) -> BTreeSet<&str> {
    paths.iter().filter(|path| is_wanted(path)).map(routine_of).collect()
}

fn is_resumed(path: &Value) -> bool {
    path["start"] == "resumed"
}

fn is_piece(path: &Value) -> bool {
    [&path["start"], &path["end"]].iter().any(|kind| *kind == "cut" || *kind == "cold")
}

fn instructions(profiles: &Path) -> Counts {
    let export = eelrs("export").arg(profiles).args(["--format", "instructions"]).succeed();
    let rows = export.lines().map(|line| line.split_once(' ').unwrap());
    rows.map(|(address, count)| (address.to_owned(), count.parse().unwrap())).collect()
}

fn rows(profiles: &Path, view: &str) -> Vec<Value> {
    report::view(profiles, view)[view].as_array().unwrap().clone()
}

fn counts(profiles: &Path, view: &str, key: &[&str]) -> Counts {
    tally(rows(profiles, view).iter(), key)
}

fn tally<'a>(rows: impl Iterator<Item = &'a Value>, key: &[&str]) -> Counts {
    let mut counts = Counts::new();
    for row in rows {
        let key: Vec<_> = key.iter().map(|field| row[field].to_string()).collect();
        *counts.entry(key.join(" ")).or_default() += row["count"].as_u64().unwrap();
    }
    counts
}
