//! A comparison as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::costs::Costs;
use super::{ComparedPath, Comparison, Finding, Gate, Kind, Member};
use crate::original::SourceLine;
use crate::render::json::{Address, Document, FunctionKeys, PathRow};
use crate::report::Options;

#[derive(Serialize)]
struct FindingRow<'a> {
    id: usize,
    #[serde(flatten)]
    branch: BranchKeys<'a>,
    kind: &'static str,
    new_in_b: bool,
    text: String,
    after: Vec<BranchKeys<'a>>,
    outcomes: Vec<OutcomeRow>,
    followers: Vec<BranchKeys<'a>>,
    paths_only_a: usize,
    paths_only_b: usize,
}

#[derive(Serialize)]
struct BranchKeys<'a> {
    #[serde(flatten)]
    function: FunctionKeys<'a>,
    branch: Address,
    #[serde(flatten)]
    source: Option<SourceLine<'a>>,
}

#[derive(Serialize)]
struct OutcomeRow {
    to: Option<Address>,
    count_a: u64,
    count_b: u64,
    hint: Option<String>,
}

#[derive(Serialize)]
struct ComparedRow<'a> {
    #[serde(flatten)]
    path: PathRow<'a>,
    count_a: u64,
    count_b: u64,
    share_a: f64,
    share_b: f64,
    #[serde(flatten)]
    divergence: Option<Divergence>,
}

#[derive(Serialize)]
struct Divergence {
    diverges_at: Address,
    prefix: Vec<Address>,
    finding: Option<usize>,
}

#[derive(Serialize)]
struct Sides {
    a: u64,
    b: u64,
}

impl From<[u64; 2]> for Sides {
    fn from([a, b]: [u64; 2]) -> Self {
        Self { a, b }
    }
}

#[derive(Serialize)]
struct GateRow {
    passed: bool,
    limit: f64,
    exact: bool,
    #[serde(flatten)]
    executed: Sides,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    function: String,
    object: String,
    #[serde(flatten)]
    executed: Sides,
    calls: Sides,
    caller: Option<String>,
    #[serde(flatten)]
    source: Option<SourceLine<'a>>,
}

#[derive(Serialize)]
struct LineRow<'a> {
    file: Option<&'a str>,
    line: Option<u32>,
    line_a: Option<u32>,
    function: String,
    #[serde(flatten)]
    executed: Sides,
}

fn costs(comparison: &Comparison<'_, '_>, options: &Options, document: &mut Document<'_>) -> io::Result<()> {
    let limit = options.limit(usize::MAX);
    let Costs { functions, lines } = Costs::new(comparison, options);
    document.field("executed", Sides::from(comparison.executed))?;
    let functions = functions.into_iter().take(limit).map(|it| FunctionRow {
        function: it.name,
        object: it.object,
        executed: it.executed.into(),
        calls: it.calls.into(),
        caller: it.caller.map(|(name, _)| name),
        source: it.source,
    });
    document.array("functions", functions)?;
    let lines = lines.into_iter().take(limit).map(|it| {
        let [line_a, line] = it.places.map(|place| place.map(|place| place.line));
        let file = it.places[1].or(it.places[0]).map(|place| place.file.name());
        LineRow { file, line, line_a, function: it.function, executed: it.executed.into() }
    });
    document.array("lines", lines)
}

pub(super) fn write(
    comparison: &Comparison<'_, '_>,
    options: &Options,
    gate: Option<&Gate>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let limit = options.limit(usize::MAX);
    let mut document = Document::start(out)?;
    if let Some(gate) = gate {
        let executed = gate.executed.into();
        document.field("gate", GateRow { passed: gate.passes(), limit: gate.limit, exact: gate.is_exact, executed })?;
    }
    costs(comparison, options, &mut document)?;
    let findings =
        comparison.findings.iter().enumerate().filter(|(_, finding)| comparison.selects(options, finding.pair));
    document.array("findings", findings.take(limit).map(|(id, finding)| comparison.finding_row(id, finding)))?;
    let lists = [
        ("only_a", comparison.only(0).collect()),
        ("only_b", comparison.only(1).collect()),
        ("changed", comparison.changed()),
    ];
    for (key, paths) in lists {
        let selected = paths.into_iter().filter(|path| comparison.selects(options, path.pair));
        document.array(key, selected.take(limit).map(|path| comparison.path_row(path)))?;
    }
    document.array("rebuilt", comparison.rebuilt().map(|member| comparison.keys(0, member)))?;
    document.field("code_a", comparison.instrumented(0))?;
    document.field("code_b", comparison.instrumented(1))?;
    let mut of_sources: Vec<_> = comparison.profiles.iter().flat_map(|profile| profile.source_warnings()).collect();
    of_sources.sort();
    of_sources.dedup();
    document.array("warnings", comparison.profiles.iter().flat_map(|profile| &profile.warnings).chain(&of_sources))?;
    document.finish()
}

impl<'a> Comparison<'_, 'a> {
    fn keys(&self, side: usize, member: Member<'_, 'a>) -> FunctionKeys<'_> {
        FunctionKeys::new(&self.object_names[side][member.object], member.routine(), member.routine().display_name())
    }

    fn branch_keys(&self, pair: usize, block: u32) -> BranchKeys<'_> {
        let ((side, member), branch) = (self.pairs[pair].shown(), self.branch(pair, block));
        BranchKeys { function: self.keys(side, member), branch: Address(branch.address), source: branch.line }
    }

    fn finding_row(&self, id: usize, finding: &Finding) -> FindingRow<'_> {
        let blocks = &self.pairs[finding.pair].reference().routine().blocks;
        let outcomes = self.outcomes(finding).into_iter().map(|outcome| OutcomeRow {
            to: outcome.way.block().map(|to| Address(blocks[to as usize].address)),
            count_a: outcome.counts[0],
            count_b: outcome.counts[1],
            hint: outcome.hint,
        });
        FindingRow {
            id,
            branch: self.branch_keys(finding.pair, finding.block),
            kind: match finding.kind {
                Kind::Edited => "edited",
                Kind::Opposite => "opposite",
                Kind::Extra => "extra",
                Kind::Combination => "combination",
                Kind::Unreached => "unreached",
                Kind::Rare => "rare",
            },
            new_in_b: finding.is_new_in_b,
            after: finding.after.iter().map(|&block| self.branch_keys(finding.pair, block)).collect(),
            text: self.branch(finding.pair, finding.block).text(),
            outcomes: outcomes.collect(),
            followers: finding.followers.iter().map(|&(pair, block)| self.branch_keys(pair, block)).collect(),
            paths_only_a: finding.paths[0].len(),
            paths_only_b: finding.paths[1].len(),
        }
    }

    fn path_row(&self, path: &ComparedPath) -> ComparedRow<'_> {
        let member = self.member(path);
        let block = |index: usize| &member.routine().blocks[path.blocks[index] as usize];
        let addresses: Vec<_> = (0..path.blocks.len()).map(|index| block(index).address).collect();
        let divergence = path.shared_blocks().map(|shared| {
            let cause = path.finding.map(|finding| &self.findings[finding]);
            let diverges_at = match (shared.checked_sub(1), cause) {
                (Some(last), _) => member.original.last_address(block(last)),
                (None, Some(cause)) => self.branch(cause.pair, cause.block).address,
                (None, None) => addresses[0],
            };
            let prefix = addresses.iter().take(shared + 1).copied().map(Address).collect();
            Divergence { diverges_at: Address(diverges_at), prefix, finding: path.finding }
        });
        let ([count_a, count_b], [share_a, share_b]) = (path.counts(), self.shares(path));
        let path = PathRow::new(self.keys(path.side, member), member.original, &path.run, addresses);
        ComparedRow { path, count_a, count_b, share_a, share_b, divergence }
    }
}
