//! Lowers random graphs through an [`Encoder`] into a relocatable object, or into assembly text.

use std::collections::BTreeMap;

use faerie::artifact::DefinedDecl;
use faerie::{Artifact, Decl, Link, Reloc};

use super::graph::{Exit, Graphs, Routine, Step};

/// The driver's symbols: a counter, and the exported routines up to a null pointer.
pub const FUEL: &str = "fuel";
const EXPORTS: &str = "exports";

/// A place in a routine: one of its blocks, or the return that follows the last.
#[derive(Clone, Copy)]
pub struct Label(usize);

/// The bytes of one symbol.
#[derive(Default)]
pub struct Code {
    pub bytes: Vec<u8>,
    /// Assembly text that stands for the bytes from each offset on.
    pub lines: BTreeMap<usize, String>,
    labels: Vec<usize>,
    forward_branches: Vec<(usize, Label)>,
    relocations: Vec<(usize, String, Reloc)>,
}

impl Code {
    pub fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
    }

    /// Has the assembler make the next `size` bytes from `line`.
    pub fn assemble(&mut self, size: usize, line: String) {
        self.lines.insert(self.bytes.len(), line);
        self.put(&vec![0; size]);
    }

    /// Has the linker fill in the field that is put next.
    pub fn relocate(&mut self, kind: u32, symbol: &str, addend: i32) {
        self.relocations.push((self.bytes.len(), symbol.to_owned(), Reloc::Raw { reloc: kind, addend }));
    }

    /// The offset of a label that has been passed.
    pub fn offset_of(&self, label: Label) -> Option<usize> {
        self.labels.get(label.0).copied()
    }

    /// Has [`Encoder::patch`] fill in the field that is put next.
    pub fn refer_to(&mut self, label: Label) {
        self.forward_branches.push((self.bytes.len(), label));
    }
}

/// What a routine keeps.
#[derive(Clone, Copy)]
pub struct Frame {
    /// Registers below this number hold values.
    pub values: usize,
    /// Registers below this number are written.
    pub written: usize,
    pub uses_red_zone: bool,
}

/// A target's instructions, in routines of the C type `unsigned long (unsigned long)`.
pub trait Encoder {
    /// How the assembly file starts, for a target whose objects faerie cannot write. All its code is then text.
    fn preamble(&self) -> Option<&'static str> {
        None
    }
    /// How many registers can hold values, and how many of the last of them a switch needs for itself.
    fn registers(&self) -> (usize, usize);
    /// Saves what the ABI demands, and derives all values and the flags from the argument.
    fn enter(&self, code: &mut Code, frame: Frame);
    /// Folds all values into one, and returns it or passes it on to another routine.
    fn leave(&self, code: &mut Code, frame: Frame, tail_callee: Option<&str>);
    fn shuffle(&self, code: &mut Code);
    fn add(&self, code: &mut Code, to: usize, from: usize, with_carry: bool);
    fn exchange(&self, code: &mut Code, register: usize, slot: usize);
    /// Passes register 0 and gets it back. Of the others, saves only those below `clobbered`. Sets the flags.
    fn call(&self, code: &mut Code, callee: &str, through_pointer: bool, clobbered: usize);
    /// Leaves the carry alone.
    fn burn_fuel(&self, code: &mut Code, when_empty: Label);
    fn branch(&self, code: &mut Code, condition: Option<usize>, to: Label);
    fn patch(&self, code: &mut Code, field: usize, target: usize);
    /// May leave the flags undefined at the cases.
    fn switch(&self, code: &mut Code, table: &str, cases: usize, default: Label, position_independent: bool);
    /// Appends `symbol + offset` to a table, as a pointer or as its distance from the table.
    fn table_entry(&self, table: &mut Code, symbol: &str, offset: usize, relative: bool);
}

struct Emitter<'a> {
    graphs: &'a Graphs,
    encoder: &'a dyn Encoder,
    symbols: Vec<Symbol>,
}

type Symbol = (String, Decl, Code);

pub fn symbols(graphs: &Graphs, encoder: &dyn Encoder) -> Vec<Symbol> {
    let mut emitter = Emitter { graphs, encoder, symbols: Vec::new() };
    let mut exports = Code::default();
    for (index, routine) in graphs.routines.iter().enumerate() {
        emitter.routine(index);
        if index == 0 || routine.exported {
            encoder.table_entry(&mut exports, &emitter.name(index), 0, false);
        }
    }
    exports.put(&[0; 8]);
    let variable = Decl::data().global().writable().with_align(Some(8)).into();
    emitter.symbols.push((EXPORTS.to_owned(), variable, exports));
    emitter.symbols.push((FUEL.to_owned(), variable, Code { bytes: vec![0; 8], ..Code::default() }));
    emitter.symbols
}

/// Each line gets the label `.LSYMBOL_OFFSET`.
pub fn assembly(symbols: &[Symbol], preamble: &str) -> String {
    let mut text = format!("{preamble}\n");
    for (name, declaration, code) in symbols {
        let header = match declaration {
            Decl::Defined(DefinedDecl::Function(_)) => format!(".text\n.type {name}, @function"),
            Decl::Defined(data) if data.is_writable() => format!(".data\n.balign 8\n.globl {name}"),
            _ => ".section .rodata\n.balign 8".to_owned(),
        };
        let lines: String = code.lines.iter().map(|(offset, line)| format!(".L{name}_{offset}: {line}\n")).collect();
        let size = code.bytes.len();
        text += &format!("{header}\n{name}:\n{lines}.org {name} + {size}\n.size {name}, {size}\n");
    }
    text
}

pub fn object(symbols: &[Symbol], triple: &str) -> Vec<u8> {
    let triple = triple.replacen('-', "-unknown-", 1).parse().unwrap();
    let mut artifact = Artifact::new(triple, "graphs".to_owned());
    for (name, declaration, code) in symbols {
        artifact.declare_with(name, *declaration, code.bytes.clone()).unwrap();
    }
    for (from, _, code) in symbols {
        for (at, to, relocation) in &code.relocations {
            artifact.link_with(Link { from, to, at: *at as u64 }, *relocation).unwrap();
        }
    }
    artifact.emit().unwrap()
}

impl Emitter<'_> {
    fn name(&self, routine: usize) -> String {
        format!("routine{}", routine % self.graphs.routines.len())
    }

    fn frame(&self, routine: &Routine) -> Frame {
        let (all, for_switch) = self.encoder.registers();
        let values = routine.registers.min(if routine.has_switch() { all - for_switch } else { all });
        let written = if routine.has_switch() { all } else { values };
        Frame { values, written, uses_red_zone: !routine.makes_calls() }
    }

    fn routine(&mut self, index: usize) {
        let (encoder, routine, name) = (self.encoder, &self.graphs.routines[index], self.name(index));
        let (frame, relative) = (self.frame(routine), self.graphs.position_independent);
        let label = |block: usize| Label(block % routine.blocks.len());
        let last_return = Label(routine.blocks.len());
        let (mut code, mut tables) = (Code::default(), Vec::new());
        encoder.enter(&mut code, frame);
        for (number, block) in routine.blocks.iter().enumerate() {
            code.labels.push(code.bytes.len());
            if routine.is_case(number) {
                encoder.shuffle(&mut code);
            }
            if number == 0 || routine.is_loop_header(number) {
                encoder.burn_fuel(&mut code, last_return);
            }
            block.steps.iter().for_each(|&step| self.step(&mut code, step, frame));
            match &block.exit {
                Exit::FallThrough => {}
                Exit::Jump(to) => encoder.branch(&mut code, None, label(*to)),
                Exit::Branch { condition, to } => encoder.branch(&mut code, Some(*condition), label(*to)),
                Exit::Switch(cases) => {
                    let table = format!("{name}_table{number}");
                    encoder.switch(&mut code, &table, cases.len(), Label(number + 1), relative);
                    tables.push((table, cases));
                }
                Exit::Return => encoder.leave(&mut code, frame, None),
                Exit::TailCall(callee) => encoder.leave(&mut code, frame, Some(&self.name(*callee))),
            }
        }
        code.labels.push(code.bytes.len());
        encoder.leave(&mut code, frame, None);

        for (field, label) in code.forward_branches.clone() {
            let target = code.labels[label.0];
            encoder.patch(&mut code, field, target);
        }
        for (table_name, cases) in tables {
            let mut table = Code::default();
            cases.iter().for_each(|&to| encoder.table_entry(&mut table, &name, code.labels[label(to).0], relative));
            self.symbols.push((table_name, Decl::data().with_align(Some(8)).into(), table));
        }
        self.symbols.push((name, Decl::function().into(), code));
    }

    fn step(&self, code: &mut Code, step: Step, frame: Frame) {
        let encoder = self.encoder;
        match step {
            Step::Shuffle => encoder.shuffle(code),
            Step::AddWithCarry { to, from } => encoder.add(code, to % frame.values, from % frame.values, true),
            Step::Add { to, from } => encoder.add(code, to % frame.values, from % frame.values, false),
            Step::Exchange { register, slot } => encoder.exchange(code, register % frame.values, slot),
            Step::Call { routine, through_pointer } => {
                // Like GCC's -fipa-ra, rely on a known leaf to keep the registers that it does not write.
                let callee = &self.graphs.routines[routine % self.graphs.routines.len()];
                let clobbered =
                    if through_pointer || callee.makes_calls() { usize::MAX } else { self.frame(callee).written };
                encoder.call(code, &self.name(routine), through_pointer, clobbered.min(frame.values));
            }
        }
    }
}
