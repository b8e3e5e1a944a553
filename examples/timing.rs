//! Direct-execution timing, after the Wisconsin Wind Tunnel II: the program runs natively, and keeps a virtual clock.
//!
//! Each block advances its thread's clock by the latencies of its instructions. Accesses to memory go to a simulator,
//! and at the end of each quantum all threads meet at a barrier. Those hooks are in `timing.c`.
//!
//!     cc -c -O2 -fPIC -ffreestanding -fno-stack-protector timing.c
//!     timing PROGRAM OUTPUT timing.o LATENCIES    rewrites
//!     timing PROFILES                             shows the clocks
//!
//! LATENCIES has lines like `mul 4`. `default` is for other mnemonics, `memory` is the latency that the simulator adds
//! for a change of page, and `quantum` is the cycles between barriers.

use std::collections::HashMap;
use std::error::Error;

use eelrs::{Executable, Kind, Results, Tool};

/// As in `timing.c`.
const MOST_THREADS: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output, hooks, table] => Ok(rewrite(program, output, hooks, &read_latencies(table)?)?),
        [profiles] => Ok(report(profiles)?),
        _ => Err("usage: timing PROGRAM OUTPUT timing.o LATENCIES, or timing PROFILES".into()),
    }
}

fn read_latencies(path: &str) -> Result<HashMap<String, u32>, String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
    let mut table = HashMap::from([("default".into(), 1), ("memory".into(), 0), ("quantum".into(), 10_000)]);
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        match line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>()[..] {
            [] => None,
            [name, cycles] if let Ok(cycles) = cycles.parse() => table.insert(name.to_lowercase(), cycles),
            _ => return Err(format!("{path}, line {number}: expected a mnemonic and a number of cycles")),
        };
    }
    Ok(table)
}

fn rewrite(program: &str, output: &str, hooks: &str, latencies: &HashMap<String, u32>) -> eelrs::Result<()> {
    let executable = Executable::open(program)?;
    let mut tool = Tool::new(&executable)?;
    tool.data("clocks", 8 * MOST_THREADS)?;
    tool.data("quanta", 8)?;
    tool.link(hooks)?;
    let [configure, advance, memory] =
        [tool.function("configure")?, tool.function("advance")?, tool.function("memory")?];
    let [enter, leave, step_out] = [tool.function("enter")?, tool.function("leave")?, tool.function("step_out")?];
    tool.at_start(|s| _ = s.call(configure, &[s.constant(latencies["quantum"]), s.constant(latencies["memory"])]))?;

    let latency = |mnemonic: String| *latencies.get(&mnemonic).unwrap_or(&latencies["default"]);
    for routine in executable.routines() {
        tool.on_entry(routine, |s| _ = s.call(enter, &[s.thread(), s.constant(routine.address())]))?;
        for block in routine.blocks().filter(|block| block.accepts_snippets()) {
            let cycles: u32 = block.instructions().flat_map(|it| it.mnemonics()).map(latency).sum();
            tool.on_block(block, |s| _ = s.call(advance, &[s.thread(), s.constant(cycles)]))?;
        }
        for edge in routine.edges().filter(|edge| edge.accepts_snippets() && !edge.mnemonics().is_empty()) {
            let cycles: u32 = edge.mnemonics().into_iter().map(latency).sum();
            tool.on_edge(edge, |s| _ = s.call(advance, &[s.thread(), s.constant(cycles)]))?;
        }
        for instruction in routine.instructions() {
            for access in instruction.accesses().into_iter().filter(|access| access.accepts_snippets()) {
                tool.on_access(access, |s, address, _| _ = s.call(memory, &[s.thread(), address]))?;
            }
            // Out there the thread may block, and so must not be waited for.
            let calls = matches!(instruction.kind(), Kind::Call | Kind::IndirectCall | Kind::SystemCall);
            if calls && instruction.callee().is_none() || instruction.import().is_some() {
                tool.before(instruction, |s| _ = s.call(step_out, &[s.thread()]))?;
            }
        }
        tool.on_exit(routine, |s| _ = s.call(leave, &[s.thread(), s.constant(routine.address())]))?;
    }
    tool.write(output)
}

fn report(profiles: &str) -> eelrs::Result<()> {
    let results = Results::read(profiles)?;
    for (clocks, quanta) in results.data("clocks")?.iter().zip(results.data("quanta")?) {
        println!("process {}: {} quanta", clocks.process(), quanta.u64s()[0]);
        for (thread, cycles) in clocks.u64s().into_iter().enumerate().filter(|&(_, cycles)| cycles > 0) {
            println!("thread {thread}: {cycles} cycles");
        }
    }
    Ok(())
}
