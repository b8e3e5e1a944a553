//! Reads the command's JSON. All that the oracle knows of its shape is here.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{Finish, eelrs, hex};

#[derive(Debug)]
pub struct Routine {
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub instrumented: bool,
    pub reason: Option<String>,
}

/// Has what its mode collects.
pub struct Profile {
    pub flow: Option<FlowProfile>,
    pub calls: Option<Vec<Call>>,
}

pub struct FlowProfile {
    pub instructions: BTreeMap<u64, u64>,
    pub blocks: Vec<Block>,
    pub edges: Vec<Edge>,
    pub paths: Vec<PathRow>,
}

pub struct Block {
    pub address: u64,
    pub instructions: u64,
    pub count: u64,
}

/// Between the addresses of two blocks.
pub struct Edge {
    pub from: u64,
    pub to: u64,
    pub count: u64,
}

#[derive(Debug)]
pub struct PathRow {
    pub routine: u64,
    pub blocks: Vec<u64>,
    pub instructions: u64,
    pub start: PathStart,
    pub end: PathEnd,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathStart {
    Entry,
    Label,
    LandingPad,
    /// After a call that can return twice.
    Returned,
    Loop,
    Cut,
    /// After a call in which the number of the path so far was lost.
    Resumed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathEnd {
    Return,
    Jump,
    Loop,
    Cut,
    /// Unfinished, or at a call that no path runs through. Which of the two depends on what the analysis can prove.
    InCall,
}

/// A node of the context tree, or a recursive call back to one.
#[derive(Clone, Default)]
pub struct Call {
    /// The site and the callee of each call from the root down to this one.
    pub chain: Vec<(Option<u64>, u64)>,
    pub below_lost_frame: bool,
    /// The chain lacks some tail calls.
    pub below_tail_calls: bool,
    pub count: u64,
}

/// Runs a command with `--json`.
pub fn json(command: &mut Command) -> Value {
    let text = command.arg("--json").succeed();
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{command:?} printed no JSON ({error}): {text}"))
}

pub fn view(profiles: &Path, view: &str) -> Value {
    json(eelrs("report").arg(profiles).args(["--view", view]))
}

/// The rows of the `table` of `document` whose `key` has this `value`.
pub fn rows(document: &Value, table: &str, key: &str, value: &str) -> Vec<Value> {
    list(document, table).iter().filter(|row| row[key] == value).cloned().collect()
}

pub fn inspect(binary: &Path) -> Vec<Routine> {
    let document = json(eelrs("inspect").arg(binary));
    number(&document, "schema");
    let routine = |row: &Value| Routine {
        name: text(row, "name").to_owned(),
        address: address(row, "address"),
        size: number(row, "size"),
        instrumented: field(row, "instrumented", Value::as_bool),
        reason: row["reason"].as_str().map(str::to_owned),
    };
    list(&document, "functions").iter().map(routine).collect()
}

impl Profile {
    /// `options` are those of `eelrs rewrite`.
    pub fn read(profiles: &Path, options: &str) -> Self {
        let mode = options.split_whitespace().skip_while(|&word| word != "--mode").nth(1).unwrap_or("paths,context");
        let collects = |wanted| mode.split(',').any(|part| part == wanted || part == "context-paths");
        Self {
            flow: collects("paths").then(|| FlowProfile::read(profiles)),
            calls: collects("context").then(|| calls(&view(profiles, "context"))),
        }
    }
}

/// How often each instruction ran, by address.
pub fn instructions(profiles: &Path) -> BTreeMap<u64, u64> {
    let export = eelrs("export").arg(profiles).args(["--format", "instructions"]).succeed();
    let rows = export.lines().map(|line| line.split_once(' ').unwrap());
    rows.map(|(address, count)| (hex(address), count.parse().unwrap())).collect()
}

impl FlowProfile {
    fn read(profiles: &Path) -> Self {
        let block = |row: &Value| Block {
            address: address(row, "block"),
            instructions: number(row, "instructions"),
            count: number(row, "count"),
        };
        let edge =
            |row: &Value| Edge { from: address(row, "from"), to: address(row, "to"), count: number(row, "count") };
        Self {
            instructions: instructions(profiles),
            blocks: list(&view(profiles, "blocks"), "blocks").iter().map(block).collect(),
            edges: list(&view(profiles, "edges"), "edges").iter().map(edge).collect(),
            paths: list(&view(profiles, "paths"), "paths").iter().map(path).collect(),
        }
    }
}

fn path(row: &Value) -> PathRow {
    PathRow {
        routine: address(row, "address"),
        blocks: list(row, "blocks").iter().map(|block| hex(block.as_str().unwrap())).collect(),
        instructions: number(row, "instructions"),
        start: match text(row, "start") {
            "entry" => PathStart::Entry,
            "label" => PathStart::Label,
            "exception" => PathStart::LandingPad,
            "returned" => PathStart::Returned,
            "loop" => PathStart::Loop,
            "cut" => PathStart::Cut,
            "resumed" => PathStart::Resumed,
            other => panic!("a path starts with {other}: {row}"),
        },
        end: match text(row, "end") {
            "return" => PathEnd::Return,
            "jump" => PathEnd::Jump,
            "loop" => PathEnd::Loop,
            "cut" => PathEnd::Cut,
            "stop" | "call" => PathEnd::InCall,
            other => panic!("a path ends in {other}: {row}"),
        },
        count: number(row, "count"),
    }
}

fn calls(document: &Value) -> Vec<Call> {
    let site = |row: &Value| row["site"].as_str().map(hex);
    let mut nodes = BTreeMap::<u64, Call>::new();
    let mut recursive_calls = 0;
    for row in list(document, "contexts") {
        let mut node = row["parent"].as_u64().map_or_else(Call::default, |parent| nodes[&parent].clone());
        match row["address"].as_str() {
            Some(routine) => node.chain.push((site(row), hex(routine))),
            None if row["function"] == "[tail calls]" => node.below_tail_calls = true,
            None => node.below_lost_frame = true,
        }
        recursive_calls += number(row, "recursive_calls");
        node.count = number(row, "calls") - number(row, "recursive_calls");
        nodes.insert(number(row, "id"), node);
    }
    let recursion = |row: &Value| {
        let (from, to) = (&nodes[&number(row, "from")], &nodes[&number(row, "to")]);
        assert!(from.chain.starts_with(&to.chain), "a recursive call goes to no ancestor: {row}");
        let chain = [&from.chain[..], &[(site(row), to.chain.last().unwrap().1)]].concat();
        Call { chain, count: number(row, "count"), ..*from }
    };
    let recursions: Vec<_> = list(document, "recursions").iter().map(recursion).collect();
    assert_eq!(recursions.iter().map(|call| call.count).sum::<u64>(), recursive_calls, "the total of recursive calls");
    nodes.into_values().filter(|node| !node.chain.is_empty()).chain(recursions).collect()
}

fn field<'a, T>(row: &'a Value, key: &str, convert: fn(&'a Value) -> Option<T>) -> T {
    convert(&row[key]).unwrap_or_else(|| panic!("{key:?} is missing or of another type in {:.500}", row.to_string()))
}

fn list<'a>(row: &'a Value, key: &str) -> &'a [Value] {
    field(row, key, Value::as_array).as_slice()
}

fn text<'a>(row: &'a Value, key: &str) -> &'a str {
    field(row, key, Value::as_str)
}

fn number(row: &Value, key: &str) -> u64 {
    field(row, key, Value::as_u64)
}

fn address(row: &Value, key: &str) -> u64 {
    hex(text(row, key))
}
