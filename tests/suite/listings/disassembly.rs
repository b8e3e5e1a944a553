//! What objdump makes of `.eelrs.text`, with names in the place of all addresses.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::places::Places;
use super::{halves, pages};
use crate::support::target::Target;
use crate::support::{Finish, command, hex};

/// The name of what belongs to no routine, such as the program's new entry point.
pub const OTHER_CODE: &str = "(other code)";

/// What fills the gaps between routines.
const FILLERS: [&str; 5] = ["int3", "break", "nop", "unimp 0", "udf #0"];

static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^ *([0-9a-f]+):\t(.*)$").unwrap());
/// How objdump shows an address that it has worked out.
static TARGET: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\b([0-9a-f]+) <[^>]*>").unwrap());
static RIP_RELATIVE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"-?0x[0-9a-f]+(\(%rip\).*) # (.*)").unwrap());
static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(-?)\b0x([0-9a-f]+)\b").unwrap());

pub struct Instruction {
    pub address: u64,
    pub text: String,
}

impl Instruction {
    /// The address that it branches to, or has relative to itself.
    pub fn target(&self) -> Option<u64> {
        TARGET.captures(&self.text).map(|target| hex(&target[1]))
    }
}

pub struct Routine {
    pub name: String,
    pub instructions: usize,
    /// A line for each instruction and each label.
    pub body: String,
}

/// The new code of `rewritten`.
pub fn routines(target: &Target, original: &Path, rewritten: &Path) -> Vec<Routine> {
    let places = Places::read(&fs::read(original).unwrap(), &fs::read(rewritten).unwrap());
    let mut code = disassemble(target, rewritten);
    code.retain(|it| owner(&places, it.address) != OTHER_CODE || !FILLERS.contains(&it.text.as_str()));
    match target.family.as_str() {
        "x86_64" => name_numbers(&mut code, &places),
        "aarch64" => pages::name_addresses(&mut code, &places),
        _ => halves::name_addresses(&mut code, &places),
    }

    let labels = labels(&code, &places);
    let mut routines = Vec::<Routine>::new();
    for Instruction { address, text } in &code {
        let name = owner(&places, *address);
        if routines.last().is_none_or(|routine| routine.name != name) {
            routines.push(Routine { name: name.into(), instructions: 0, body: String::new() });
        }
        let routine = routines.last_mut().unwrap();
        if let Some(label) = labels.get(address) {
            routine.body += &format!("{label}:\n");
        }
        let text =
            TARGET.replace(text, |target: &Captures<'_>| name_of_target(hex(&target[1]), name, &labels, &places));
        routine.body += &format!("\t{}\n", RIP_RELATIVE.replace(&text, "$2$1"));
        routine.instructions += 1;
    }
    routines
}

fn disassemble(target: &Target, file: &Path) -> Vec<Instruction> {
    let mut objdump = command(target.tool("objdump"));
    let listing = objdump.args(["-dz", "--no-show-raw-insn", "-j", ".eelrs.text"]).arg(file).succeed();
    let mut code = Vec::new();
    for line in LINE.captures_iter(&listing) {
        // On SPARC a comment guesses at the value of a register, and on AArch64 one repeats an operand.
        let words: Vec<_> = line[2].split_whitespace().take_while(|word| !["!", "//"].contains(word)).collect();
        code.push(Instruction { address: hex(&line[1]), text: words.join(" ").replace("[ ", "[").replace(" ]", "]") });
    }
    assert!(!code.is_empty(), "{} has no new code", file.display());
    code
}

fn owner(places: &Places, address: u64) -> &str {
    places.routines.iter().find(|routine| routine.range.contains(&address)).map_or(OTHER_CODE, |routine| &routine.name)
}

/// For a machine whose instructions hold whole addresses.
fn name_numbers(code: &mut [Instruction], places: &Places) {
    for instruction in code.iter_mut().filter(|instruction| instruction.target().is_none()) {
        let named = NUMBER.replace_all(&instruction.text, |found: &Captures<'_>| {
            let number = if found[1].is_empty() { hex(&found[2]) } else { hex(&found[2]).wrapping_neg() };
            places.name_of_number(number).unwrap_or_else(|| found[0].to_owned())
        });
        instruction.text = named.into_owned();
    }
}

/// A label for each place within a routine that the code refers to. Each routine numbers its own.
fn labels(code: &[Instruction], places: &Places) -> BTreeMap<u64, String> {
    let is_start = |address: u64| places.routines.iter().any(|routine| routine.range.start == address);
    let targets = code.iter().filter_map(Instruction::target).filter(|&it| places.text.contains(&it) && !is_start(it));
    let mut labels: BTreeMap<_, _> = targets.map(|target| (target, String::new())).collect();
    let mut counts = BTreeMap::<&str, u32>::new();
    for (&address, label) in &mut labels {
        let count = counts.entry(owner(places, address)).or_default();
        *count += 1;
        *label = format!(".L{count}");
    }
    labels
}

fn name_of_target(target: u64, user: &str, labels: &BTreeMap<u64, String>, places: &Places) -> String {
    if !places.text.contains(&target) {
        return places.name_of(target).unwrap_or_else(|| panic!("{user} refers to {target:#x}, which has no name"));
    }
    let routine = owner(places, target);
    match labels.get(&target) {
        Some(label) if routine == user => label.clone(),
        Some(label) => format!("{routine}{label}"),
        None => routine.to_owned(),
    }
}
