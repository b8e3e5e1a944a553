//! Names the addresses that MIPS and SPARC build in several instructions.
//!
//! It follows a register from the instruction that sets its high part to the one that adds the low part:
//!
//! ```text
//! lui at,0x47           lui at,%hi(state.counters+0x70)
//! addu at,at,v1    =>   addu at,at,v1
//! lw v1,28784(at)       lw v1,%lo(state.counters+0x70)(at)
//! ```
//!
//! If the sum has no name, it is a constant and stays as it is.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::disassembly::Instruction;
use super::places::Places;
use crate::support::hex;

/// The low part follows within this many instructions.
const REACH: usize = 12;

/// What an instruction does with the register `from`.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// Sets `to` to the number, shifted left by this much.
    High(u32),
    /// Sets `to` to the sum with the number.
    Add,
    /// Uses the sum with the number as an address.
    Access,
    Shift,
    /// Sets `to` to the sum with the register `other`.
    Index,
}

/// The first that matches counts. SPARC leaves out a number that is zero.
static FORMS: LazyLock<Vec<(Kind, Regex)>> = LazyLock::new(|| {
    let forms = [
        (Kind::High(16), r"^lui (?<to>\w+),NUMBER$"),
        (Kind::Add, r"^(d?addiu|ori) (?<to>\w+),(?<from>\w+),NUMBER$"),
        (Kind::Access, r",NUMBER\((?<from>\w+)\)$"),
        (Kind::Shift, r"^dsll (?<to>\w+),(?<from>\w+),NUMBER$"),
        (Kind::Index, r"^d?addu (?<to>\w+),(?<from>\w+),(?<other>\w+)$"),
        (Kind::High(0), r"^sethi (?<field>%hi\((?<number>\w+)\)), (?<to>%\w+)$"),
        (Kind::Add, r"^(add|or) (?<from>%\w+), NUMBER, (?<to>%\w+)$"),
        (Kind::Access, r"\[(?<from>%\w+)(?<field>| \+ (?<number>-?\d\w*))\]"),
        (Kind::Index, r"^add (?<from>%\w+), (?<other>%\w+), (?<to>%\w+)$"),
    ];
    let compile = |form: &str| Regex::new(&form.replace("NUMBER", r"(?<field>(?<number>-?\d\w*))")).unwrap();
    forms.into_iter().map(|(kind, form)| (kind, compile(form))).collect()
});

static JUMP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(b|j|ba) ").unwrap());

struct Step {
    kind: Kind,
    sources: Vec<String>,
    to: String,
    number: u64,
    /// The part of the text that a name replaces.
    field: Range<usize>,
}

impl Step {
    fn of(text: &str) -> Option<Self> {
        let (kind, found) = FORMS.iter().find_map(|(kind, form)| Some((*kind, form.captures(text)?)))?;
        let part = |name| found.name(name).map(|part| part.as_str().to_owned());
        let number = match part("number") {
            Some(number) if number.starts_with("0x") => hex(&number),
            Some(number) => number.parse::<i64>().unwrap() as u64,
            None => 0,
        };
        Some(Self {
            kind,
            sources: ["from", "other"].into_iter().filter_map(part).collect(),
            to: part("to").unwrap_or_default(),
            number,
            field: found.name("field").map_or(0..0, |field| field.range()),
        })
    }
}

pub fn name_addresses(code: &mut [Instruction], places: &Places) {
    let steps: Vec<_> = code.iter().map(|instruction| Step::of(&without_alias(&instruction.text))).collect();
    let mut texts = vec![None; code.len()];
    for first in 0..code.len() {
        let Some((name, parts)) = follow(code, &steps, first, places) else { continue };
        for (position, &index) in parts.iter().enumerate() {
            let half = match parts.len() - position {
                1 => "lo",
                2 => "hi",
                _ => "higher",
            };
            let mut text = without_alias(&code[index].text);
            let step = steps[index].as_ref().unwrap();
            let plus = if step.kind == Kind::Access && text.contains('[') { " + " } else { "" };
            text.replace_range(step.field.clone(), &format!("{plus}%{half}({name})"));
            texts[index] = Some(text);
        }
    }
    for (instruction, text) in code.iter_mut().zip(texts) {
        if let Some(text) = text {
            instruction.text = text;
        }
    }
}

/// objdump shows `or R, 0, R` on SPARC as a move.
fn without_alias(text: &str) -> String {
    match text.strip_prefix("mov ").and_then(|operands| operands.split_once(", ")) {
        Some((from, to)) if from == to => format!("or {from}, 0, {to}"),
        _ => text.to_owned(),
    }
}

/// The name of the address that the instruction at `first` begins, and the instructions that hold its parts.
fn follow(code: &[Instruction], steps: &[Option<Step>], first: usize, places: &Places) -> Option<(String, Vec<usize>)> {
    let Some(Step { kind: Kind::High(shift), to, number, .. }) = &steps[first] else { return None };
    let mut register = to;
    let mut value = i64::from((number << shift) as i32) as u64;
    let mut parts = vec![first];
    for index in std::iter::successors(next(code, first), |&index| next(code, index)).take(REACH) {
        let Some(step) = &steps[index] else { continue };
        if !step.sources.contains(register) {
            if step.to == *register {
                return None;
            }
            continue;
        }
        if step.kind == Kind::Shift {
            value <<= step.number;
        } else if step.kind != Kind::Index {
            value = value.wrapping_add(step.number);
            parts.push(index);
            let relative = || places.name_of(origin(code, first)?.wrapping_add(value));
            let name = if places.is_fixed { places.name_of_number(value) } else { relative().map(|name| name + "-pc") };
            if name.is_some() || step.kind == Kind::Access {
                return Some((name?, parts));
            }
        }
        register = &step.to;
    }
    None
}

/// The instruction that runs next if no conditional branch is taken. A jump's delay slot may hold a high part.
fn next(code: &[Instruction], index: usize) -> Option<usize> {
    if let Some(before) = code[..index].last()
        && JUMP.is_match(&before.text)
    {
        return code.binary_search_by_key(&before.target()?, |instruction| instruction.address).ok();
    }
    (index + 1 < code.len()).then_some(index + 1)
}

/// The value of the program counter that was read last before the instruction at `index`.
fn origin(code: &[Instruction], index: usize) -> Option<u64> {
    code[..index].iter().rev().find_map(|instruction| {
        let Instruction { address, text } = instruction;
        let calls_next = text.starts_with("call ") && instruction.target() == Some(address + 8);
        if text.starts_with("bltzal zero,") {
            Some(address + 8)
        } else {
            (calls_next || text.starts_with("rd %pc,")).then_some(*address)
        }
    })
}
