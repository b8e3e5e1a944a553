//! Profiles the heap by call site: what each has allocated, and what of that is never freed. The tables are `heap.c`.
//!
//!     cc -c -O2 -fPIC -ffreestanding -fno-stack-protector heap.c
//!     heap PROGRAM OUTPUT heap.o    rewrites
//!     heap PROFILES PROGRAM         lists the sites, with the most live bytes first

use std::cmp::Reverse;
use std::collections::BTreeMap;

use eelrs::{Executable, Result, Results, Snippet, Sources, Tool, Value};

/// As in `heap.c`.
const SITES: usize = 4096;
const WORDS_PER_SITE: usize = 5;

fn main() -> Result<()> {
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [program, output, tables] => rewrite(program, output, tables),
        [profiles, program] => report(profiles, program),
        _ => {
            eprintln!("usage: heap PROGRAM OUTPUT heap.o, or heap PROFILES PROGRAM");
            std::process::exit(2)
        }
    }
}

/// A byte of the call, wherever the program is loaded.
fn site<'s>(s: &'s Snippet<'s>) -> Value<'s> {
    s.caller() - s.loaded_address(1)
}

fn rewrite(program: &str, output: &str, tables: &str) -> Result<()> {
    let executable = Executable::open(program)?;
    let mut tool = Tool::new(&executable)?;
    tool.data("sites", SITES * WORDS_PER_SITE * executable.word_size())?;
    tool.link(tables)?;
    let (allocated, reallocated) = (tool.function("allocated")?, tool.function("reallocated")?);
    let (duplicated, freed) = (tool.function("duplicated")?, tool.function("freed")?);
    for import in executable.wrappable_imports() {
        match import {
            "malloc" | "calloc" => tool.wrap(import, |s| {
                let size = if import == "calloc" { s.argument(0) * s.argument(1) } else { s.argument(0) };
                let block = s.call_original(&[]);
                s.call(allocated, &[block, size, site(s)]);
                s.return_value(block);
            })?,
            "realloc" => tool.wrap(import, |s| {
                let (old, size) = (s.argument(0), s.argument(1));
                let block = s.call_original(&[]);
                s.call(reallocated, &[old, block, size, site(s)]);
                s.return_value(block);
            })?,
            "strdup" | "strndup" => tool.wrap(import, |s| {
                let text = s.call_original(&[]);
                s.call(duplicated, &[text, site(s)]);
                s.return_value(text);
            })?,
            "free" => tool.wrap(import, |s| _ = s.call(freed, &[s.argument(0)]))?,
            _ => {}
        }
    }
    tool.write(output)
}

fn report(profiles: &str, program: &str) -> Result<()> {
    let (results, sources) = (Results::read(profiles)?, Sources::open(program)?);
    let mut sites = BTreeMap::<String, [u64; WORDS_PER_SITE - 1]>::new();
    for process in results.data("sites")? {
        for row in process.words().chunks(WORDS_PER_SITE).filter(|row| row[1] != 0) {
            let place = match results.original_address(row[0]).map(|call| (call, sources.at(call).into_iter().next())) {
                Some((_, Some(frame))) => format!("{} {}:{}", frame.function, frame.file.display(), frame.line),
                Some((call, None)) => format!("{call:#x}"),
                None => "(another file)".into(),
            };
            for (sum, number) in sites.entry(place).or_default().iter_mut().zip(&row[1..]) {
                *sum += number;
            }
        }
    }
    let mut sites: Vec<_> = sites.into_iter().collect();
    sites.sort_by_key(|&(_, [_, bytes, _, live_bytes])| Reverse((live_bytes, bytes)));
    println!("allocations        bytes  live blocks   live bytes  site");
    for (place, [allocations, bytes, live_blocks, live_bytes]) in sites {
        println!("{allocations:>11} {bytes:>12} {live_blocks:>12} {live_bytes:>12}  {}", place.escape_debug());
    }
    Ok(())
}
