//! Counts how often each conditional branch is taken.
//!
//!     branches PROGRAM OUTPUT     rewrites
//!     branches PROFILES           lists the branches that ran

use eelrs::{Executable, Kind, Result, Results, Tool};

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output] => rewrite(program, output),
        [profiles] => report(profiles),
        _ => {
            eprintln!("usage: branches PROGRAM OUTPUT, or branches PROFILES");
            std::process::exit(2)
        }
    }
}

fn rewrite(program: &str, output: &str) -> Result<()> {
    let executable = Executable::open(program)?;
    let mut tool = Tool::new(&executable)?;
    for instruction in executable.routines().flat_map(|routine| routine.instructions()) {
        if instruction.kind() == Kind::Branch && instruction.accepts_snippets() {
            let taken = tool.counter("taken", instruction.address());
            let not_taken = tool.counter("not taken", instruction.address());
            tool.on_branch(instruction, |s, is_taken| s.count(if is_taken { taken } else { not_taken }))?;
        }
    }
    tool.write(output)
}

fn report(profiles: &str) -> Result<()> {
    let results = Results::read(profiles)?;
    let not_taken = results.counters("not taken")?;
    for (address, taken) in results.counters("taken")? {
        if taken + not_taken[&address] > 0 {
            println!("{address:#x} taken {taken} of {}", taken + not_taken[&address]);
        }
    }
    Ok(())
}
