//! Traces the loads and stores of a program: its first million, and how many there were in all.
//!
//!     addresses PROGRAM OUTPUT    rewrites
//!     addresses PROFILES          lists instruction, L or S or M for both, address and size

use eelrs::{Executable, Result, Results, Tool};

const CAPACITY: usize = 1 << 20;
/// The words of a record: the instruction, the address, and the size above two bits for loading and storing.
const FIELDS: usize = 3;

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output] => rewrite(program, output),
        [profiles] => report(profiles),
        _ => {
            eprintln!("usage: addresses PROGRAM OUTPUT, or addresses PROFILES");
            std::process::exit(2)
        }
    }
}

fn rewrite(program: &str, output: &str) -> Result<()> {
    let executable = Executable::open(program)?;
    let (mut tool, word) = (Tool::new(&executable)?, executable.word_size());
    let (length, trace) = (tool.data("length", word)?, tool.data("trace", CAPACITY * FIELDS * word)?);
    let instructions = executable.routines().flat_map(|routine| routine.instructions());
    for access in instructions.flat_map(|it| it.accesses()).filter(|access| access.accepts_snippets()) {
        let direction = u8::from(access.loads()) | u8::from(access.stores()) << 1;
        tool.on_access(access, |s, address, size| {
            let index = s.fetch_add(s.address_of(length), 1);
            s.when(index.is_below(CAPACITY), || {
                let record = s.address_of(trace) + index * (FIELDS * word);
                s.store(record, access.instruction().address());
                s.store(record + word, address);
                s.store(record + 2 * word, size << 2 | direction);
            });
        })?;
    }
    tool.write(output)
}

fn report(profiles: &str) -> Result<()> {
    let results = Results::read(profiles)?;
    for (length, trace) in results.data("length")?.iter().zip(results.data("trace")?) {
        let length = length.words()[0];
        println!("# process {}: {length} accesses", trace.process());
        for record in trace.words().chunks(FIELDS).take(length as usize) {
            let direction = ["?", "L", "S", "M"][record[2] as usize & 3];
            println!("{:#x} {direction} {:#x} {}", record[0], record[1], record[2] >> 2);
        }
    }
    Ok(())
}
