//! Simulates a data cache inside the program, and charges its misses to instructions. The simulator is `cache.c`.
//!
//!     cc -c -O2 -fPIC -ffreestanding -fno-stack-protector cache.c
//!     cache PROGRAM OUTPUT cache.o    rewrites
//!     cache PROFILES                  lists the instructions that missed, worst first

use std::cmp::Reverse;

use eelrs::{Executable, Result, Results, Tool};

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output, simulator] => rewrite(program, output, simulator),
        [profiles] => report(profiles),
        _ => {
            eprintln!("usage: cache PROGRAM OUTPUT cache.o, or cache PROFILES");
            std::process::exit(2)
        }
    }
}

fn rewrite(program: &str, output: &str, simulator: &str) -> Result<()> {
    let executable = Executable::open(program)?;
    let mut tool = Tool::new(&executable)?;
    tool.link(simulator)?;
    let (simulate, accesses) = (tool.function("simulate")?, tool.counter("accesses", 0));
    let instructions = executable.routines().flat_map(|routine| routine.instructions());
    for access in instructions.flat_map(|it| it.accesses()).filter(|access| access.accepts_snippets()) {
        let misses = tool.counter("misses", access.instruction().address());
        tool.on_access(access, |s, address, size| {
            s.count(accesses);
            let missed = s.call(simulate, &[address, size]);
            s.when(!missed.equals(0), || s.count_by(misses, missed));
        })?;
    }
    tool.write(output)
}

fn report(profiles: &str) -> Result<()> {
    let results = Results::read(profiles)?;
    let mut misses: Vec<_> = results.counters("misses")?.into_iter().filter(|&(_, count)| count > 0).collect();
    misses.sort_by_key(|&(_, count)| Reverse(count));
    let total: u64 = misses.iter().map(|&(_, count)| count).sum();
    println!("{total} misses in {} accesses", results.counters("accesses")?[&0]);
    for (address, count) in misses {
        println!("{address:#x} {count}");
    }
    Ok(())
}
