//! A program's routines and instructions, as binutils show them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::LazyLock;

use regex::Regex;

use super::syntax::{self, Flow, Slot};
use crate::support::program::Binary;
use crate::support::{Finish, command, hex};

/// A function symbol, together with its `.cold` fragment.
pub struct Routine {
    pub name: String,
    /// The program's own source defines it.
    pub is_own: bool,
}

/// Bytes in a delay slot, and in its branch.
pub const SLOT_SIZE: u64 = 4;

/// A delay slot is a part of its branch, and is also listed by itself.
pub struct Instruction {
    pub size: u64,
    pub flow: Flow,
    pub slot: Slot,
    /// It sets the target of a later indirect call: to the address of this import, or to something else.
    pub loads_callee: Option<Option<String>>,
    /// Where a direct branch or call goes.
    pub target: Option<u64>,
    /// The symbol that it names, without `@plt` or a version.
    pub symbol: Option<String>,
    /// The entry of the routine that holds it.
    pub routine: u64,
}

impl Instruction {
    /// The thunk that it calls to read the program counter, which does not count as a call.
    pub fn thunk(&self) -> Option<u64> {
        self.target.filter(|_| self.symbol.as_deref().is_some_and(syntax::is_thunk))
    }

    /// How many instructions the processor always runs for it.
    pub fn length(&self) -> u64 {
        if self.slot == Slot::Always { 2 } else { 1 }
    }
}

/// Code that no function symbol covers, such as the PLT, is left out.
pub struct Listing {
    /// By entry.
    pub routines: BTreeMap<u64, Routine>,
    pub instructions: BTreeMap<u64, Instruction>,
    /// What the program's own source defines, its variables included.
    pub own_symbols: BTreeSet<String>,
}

impl Listing {
    pub fn of(binary: &Binary) -> Self {
        let symbols = function_symbols(binary);
        let mut listing =
            Self { routines: BTreeMap::new(), instructions: BTreeMap::new(), own_symbols: binary.own_symbols.clone() };
        let mut owners = HashMap::new();
        for (index, (address, name)) in symbols.iter().enumerate() {
            let entry = hot_part(&symbols, index).unwrap_or(*address);
            owners.insert(*address, entry);
            let is_own = binary.own_symbols.contains(name);
            if entry == *address {
                listing.routines.entry(entry).or_insert_with(|| Routine { name: name.clone(), is_own });
            }
        }
        let (mut routine, mut in_stubs, imports) = (None, false, imports_by_operand(binary));
        for line in disassemble(binary, &[]).lines() {
            if line.starts_with("Disassembly of section") {
                // The symbol of an ifunc may stand for its stub.
                (routine, in_stubs) = (None, line.contains("plt") || line.contains("stubs"));
            } else if let Some((address, size, text)) = split_instruction(line).filter(|_| !in_stubs) {
                routine = owners.get(&address).copied().or(routine);
                if let Some(routine) = routine {
                    let source = syntax::callee_source(&binary.target.family, text);
                    let loads_callee = source.map(|source| imports.get(source).cloned());
                    let instruction = Instruction { loads_callee, ..decode(binary, address, size, text, routine) };
                    listing.instructions.insert(address, instruction);
                    listing.amend_call(binary, address, text);
                }
            }
        }
        listing
    }

    /// Lets the instruction at `address` tell what the call before it really is.
    fn amend_call(&mut self, binary: &Binary, address: u64, text: &str) {
        let is_call = |found: &&mut Instruction| found.flow == Flow::Call && found.slot == Slot::Always;
        let mut amend = |back: u64, change: fn(&mut Instruction)| {
            self.instructions.get_mut(&address.wrapping_sub(back)).filter(is_call).map(change)
        };
        if syntax::drops_link(text) {
            amend(SLOT_SIZE, |call| call.flow = if call.target.is_some() { Flow::Jump } else { Flow::IndirectJump });
        } else if syntax::is_structure_size(text) && binary.target.word == 4 {
            amend(2 * SLOT_SIZE, |call| call.size += SLOT_SIZE);
        }
    }

    /// Decodes what ran but is not listed, because it starts inside another instruction or follows data.
    pub fn complete(&mut self, binary: &Binary, executed: impl IntoIterator<Item = u64>) {
        const LONGEST_INSTRUCTION: u64 = 15;
        for address in executed {
            let Some((&start, covering)) = self.instructions.range(..=address).next_back() else { continue };
            if start < address && address < start + covering.size {
                let stop = address + LONGEST_INSTRUCTION;
                let text =
                    disassemble(binary, &[format!("--start-address={address}"), format!("--stop-address={stop}")]);
                let (_, size, text) = text.lines().find_map(split_instruction).unwrap();
                self.instructions.insert(address, decode(binary, address, size, text, covering.routine));
            }
        }
    }

    /// Gives the indirect calls and jumps of `trace` the names of the imports that were loaded for them.
    pub fn name_callees(&mut self, trace: &[u64]) {
        let mut loaded = None;
        for address in trace {
            let instruction = self.instructions.get_mut(address).unwrap();
            if matches!(instruction.flow, Flow::Call | Flow::IndirectJump) {
                instruction.symbol = instruction.symbol.take().or(loaded.take());
            }
            loaded = instruction.loads_callee.clone().unwrap_or(loaded);
        }
    }

    /// The instruction that ends at `address`, or a branch whose slot does.
    pub fn before(&self, address: u64) -> Option<&Instruction> {
        let nearest = self.instructions.range(..address).rev().take(3);
        nearest.filter(|&(start, instruction)| start + instruction.size == address).map(|(_, found)| found).last()
    }

    pub fn at(&self, address: u64) -> &Instruction {
        self.instructions.get(&address).unwrap_or_else(|| panic!("no routine has an instruction at {address:#x}"))
    }

    pub fn after(&self, address: u64) -> u64 {
        address + self.at(address).size
    }

    pub fn entry_of(&self, name: &str) -> u64 {
        *self.routines.iter().find(|(_, routine)| routine.name == name).unwrap_or_else(|| panic!("no {name}")).0
    }

    /// An address for people: `0x11a4 (pick)`.
    pub fn describe(&self, address: u64) -> String {
        let routine = self.instructions.get(&address).map(|instruction| &self.routines[&instruction.routine]);
        format!("{address:#x} ({})", routine.map_or("no routine", |routine| &routine.name))
    }

    pub fn body(&self, routine: u64) -> impl Iterator<Item = &Instruction> {
        self.instructions.values().filter(move |instruction| instruction.routine == routine)
    }

    /// Whether control can get from one instruction to another within their routine. An indirect jump goes anywhere.
    pub fn reaches(&self, from: u64, to: u64) -> bool {
        let routine = self.at(from).routine;
        let (mut seen, mut pending) = (BTreeSet::new(), vec![from]);
        while let Some(address) = pending.pop() {
            let Some(instruction) = self.instructions.get(&address) else { continue };
            if instruction.routine != routine || !seen.insert(address) {
                continue;
            }
            if address == to || instruction.flow == Flow::IndirectJump {
                return true;
            }
            if matches!(instruction.flow, Flow::Branch | Flow::Jump) {
                pending.extend(instruction.target);
            }
            if !matches!(instruction.flow, Flow::Jump | Flow::Return) {
                pending.push(address + instruction.size);
            }
        }
        false
    }
}

/// Addresses and names, in the order of the symbol table.
fn function_symbols(binary: &Binary) -> Vec<(u64, String)> {
    let table = command(binary.target.tool("readelf")).arg("-sW").arg(&binary.with_symbols).succeed();
    let function = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // The start file of AArch64 gives one of its routines no type.
        [_, address, _, kind, .., section, name]
            if (kind == "FUNC" || name == "__wrap_main") && section.parse::<u32>().is_ok() =>
        {
            Some((hex(address), name.to_owned()))
        }
        _ => None,
    };
    table.lines().skip_while(|line| !line.contains("'.symtab'")).filter_map(function).collect()
}

/// The symbols of a global offset table that code reaches through a register, by operand: `-32700(gp)`.
fn imports_by_operand(binary: &Binary) -> HashMap<String, String> {
    let table = command(binary.target.tool("readelf")).arg("-AW").arg(&binary.with_symbols).succeed();
    let import = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, operand, .., "UND", name] => Some((operand.to_owned(), name.split('@').next()?.to_owned())),
        _ => None,
    };
    table.lines().filter_map(import).collect()
}

/// The entry of `NAME`, if the symbol is `NAME.cold`. Of several, the nearest in the table is from the same source.
fn hot_part(symbols: &[(u64, String)], index: usize) -> Option<u64> {
    let (hot, _) = symbols[index].1.split_once(".cold")?;
    let namesakes = symbols.iter().enumerate().filter(|(_, (_, name))| name == hot);
    namesakes.min_by_key(|(other, _)| other.abs_diff(index)).map(|(_, (address, _))| *address)
}

fn disassemble(binary: &Binary, options: &[String]) -> String {
    command(binary.target.tool("objdump")).arg("-dwz").args(options).arg(&binary.with_symbols).succeed()
}

/// The address, size and text of `  1139:\t48 83 ec 08 \tsub $0x8,%rsp`.
fn split_instruction(line: &str) -> Option<(u64, u64, &str)> {
    let (address, rest) = line.split_once(":\t")?;
    let (bytes, text) = rest.split_once('\t')?;
    Some((hex(address.trim()), bytes.bytes().filter(u8::is_ascii_hexdigit).count() as u64 / 2, text))
}

fn decode(binary: &Binary, address: u64, size: u64, text: &str, routine: u64) -> Instruction {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new("([#!] )?([0-9a-f]+) <([^>@]*)").unwrap());
    let (mut flow, slot) = syntax::flow(&binary.target.family, text);
    let size = if slot == Slot::None { size } else { size + SLOT_SIZE };
    let reference = if flow.ends_block() { REFERENCE.captures(text) } else { None };
    // An address in a comment is that of the pointer through which the instruction goes.
    let target = reference.as_ref().filter(|found| found.get(1).is_none()).map(|found| hex(&found[2]));
    let symbol = reference.map(|found| found[3].to_owned());
    // A call into the middle of a routine, just ahead, only reads the program counter.
    if flow == Flow::Call && target == Some(address + size) && symbol.as_ref().is_some_and(|name| name.contains('+')) {
        flow = Flow::Next;
    }
    if symbol.as_deref().is_some_and(syntax::is_thunk) {
        flow = Flow::Next;
    }
    Instruction { size, flow, slot, loads_callee: None, target, symbol, routine }
}
