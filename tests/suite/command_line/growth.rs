//! The cache model and the flame graph, on call graphs that are very deep or very wide.

use std::fmt::Write;
use std::fs;

use serde_json::Value;

use crate::support::target::Target;
use crate::support::{Finish, Scratch, shell};

const ROUTINES: usize = 100_000;
/// In KiB. A footprint or a stack for each routine would take ten times as much.
const ADDRESS_SPACE: usize = 3 << 20;

fn routine(source: &mut String, name: &str, body: &str) {
    writeln!(source, ".p2align 4\n.type {name},@function\n{name}: push %rbx\n{body}\npop %rbx; xor %eax,%eax; ret")
        .unwrap();
    writeln!(source, ".size {name},.-{name}").unwrap();
}

/// Profiles the `routines` in `mode`, and runs `commands` in little memory. Nothing if the host has other instructions.
fn output(routines: &str, mode: &str, commands: &str) -> Option<String> {
    if Target::host().name != "x86_64" {
        return None;
    }
    let scratch = Scratch::new("growth");
    fs::write(scratch.join("a.s"), format!(".globl main\n.section .note.GNU-stack,\"\"\n.text\n{routines}")).unwrap();
    let profile = format!("gcc a.s -o a; eelrs rewrite -q a -o a.new --mode {mode}; EELRS_PROFILE=profiles ./a.new");
    Some(shell(scratch.path(), &format!("{profile}; ulimit -v {ADDRESS_SPACE}; {commands}")).succeed())
}

fn misses(routines: &str) -> Option<u64> {
    let view = output(routines, "edges", "eelrs report profiles --view icache --cache 32K,8,64 --top 1 --json")?;
    Some(view.parse::<Value>().unwrap()["caches"][0]["misses"].as_u64().unwrap())
}

fn chain(length: usize) -> String {
    let mut source = String::new();
    routine(&mut source, "main", "call f0");
    for index in 0..length {
        routine(&mut source, &format!("f{index}"), &format!("call f{}", index + 1));
    }
    routine(&mut source, &format!("f{length}"), "");
    source
}

#[test]
fn a_cache_under_a_chain_of_calls() {
    let Some(misses) = misses(&chain(ROUTINES)) else { return };
    // Each line misses on the way down and on the way up. The model may have that for each of its four routines.
    let lines = ROUTINES as u64 / 4;
    assert!((2 * lines - 512..=8 * lines).contains(&misses), "{misses}");
}

#[test]
fn a_cache_under_a_crowd_of_callers_of_one_large_routine() {
    let mut source = String::new();
    routine(&mut source, "large", ".rept 256\njmp 1f\n.p2align 6\n1:\n.endr");
    for index in 0..ROUTINES {
        routine(&mut source, &format!("f{index}"), "call large");
    }
    routine(&mut source, "main", &(0..ROUTINES).map(|index| format!("call f{index}\n")).collect::<String>());
    let Some(misses) = misses(&source) else { return };
    // The large routine stays in the cache. Each line of `main` misses once, and each caller at most once.
    let [callers, main] = [16, 5].map(|bytes| ROUTINES as u64 * bytes / 64);
    assert!((callers + main..=4 * callers + main + 512).contains(&misses), "{misses}");
}

/// The program takes too long to build a deeper tree. The flame graph's own tests have one.
#[test]
fn a_flame_graph_of_a_chain_of_calls() {
    const LENGTH: usize = 10_000;
    let Some(image) = output(&chain(LENGTH), "context", "eelrs export profiles --format flamegraph") else { return };
    assert!(image.contains("<title>f9999 (2 calls") && image.len() < 200 * LENGTH, "{} bytes", image.len());
}
