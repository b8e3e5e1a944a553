//! Finds which of the numbers from 0 to 30 a routine gets as its first argument. It needs the feature `asm`, for a shift
//! by a number that is known only at run time. Threads can undo each other's findings.
//!
//!     arguments PROGRAM OUTPUT ROUTINE    rewrites
//!     arguments PROFILES                  lists the numbers

use eelrs::{Executable, Result, Results, Tool};

const LIMIT: u64 = 31;

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output, routine] => rewrite(program, output, routine),
        [profiles] => report(profiles),
        _ => {
            eprintln!("usage: arguments PROGRAM OUTPUT ROUTINE, or arguments PROFILES");
            std::process::exit(2)
        }
    }
}

fn rewrite(program: &str, output: &str, routine: &str) -> Result<()> {
    let executable = Executable::open(program)?;
    // Each sets the bit of {1} that {0} names.
    let set_bit = match executable.machine() {
        "x86_64" => "btsq {0}, {1}",
        "aarch64" => "lsl {2}, {2}, {0}; orr {1}, {1}, {2}",
        mips if mips.starts_with("mips") => "sllv {2}, {2}, {0}; or {1}, {1}, {2}",
        _ => "sll {2}, {0}, {2}; or {1}, {2}, {1}",
    };
    let mut tool = Tool::new(&executable)?;
    let seen = tool.data("seen", executable.word_size())?;
    tool.on_entry(executable.routine(routine)?, |s| {
        let number = s.argument(0) & u32::MAX;
        s.when(number.is_below(LIMIT), || {
            let [_, bits, _] = s.assembly(set_bit, [number, s.load(s.address_of(seen)), s.constant(1)]);
            s.store(s.address_of(seen), bits);
        });
    })?;
    tool.write(output)
}

fn report(profiles: &str) -> Result<()> {
    let bits = Results::read(profiles)?.data("seen")?.iter().fold(0, |bits, seen| bits | seen.words()[0]);
    println!("{:?}", (0..LIMIT).filter(|number| bits >> number & 1 != 0).collect::<Vec<_>>());
    Ok(())
}
