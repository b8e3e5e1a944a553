//! Words for code that has no name: the strings that it uses and the routines that it calls.

use std::ops::Range;

use eelrs_arch::{Flow, Instruction, MentionKind};

use super::Original;
use crate::demangle;
use crate::map::Block;
use crate::names::on_one_line;

const MOST_STRINGS: usize = 2;
const MOST_CALLEES: usize = 3;
const LONGEST_QUOTE: usize = 48;
/// Compilers and headers put calls to these into routines of every kind.
const SAY_NOTHING: [&str; 6] =
    ["__stack_chk_fail", "__errno_location", "_Unwind_Resume", "__tls_get_addr", "dcgettext", "gettext"];

/// Something that an instruction refers to.
#[derive(PartialEq)]
enum Clue {
    String(String),
    Callee(String),
}

impl<'a> Original<'a> {
    /// What a routine without a symbol seems to be: part of a function in the DWARF, or else what it uses.
    pub fn hint(&self, index: usize) -> Option<String> {
        let routine = &self.object.map.routines[index];
        if routine.name.is_some() {
            return None;
        }
        let guess = || {
            if let Some(frame) = self.lines.frames(routine.address).pop().filter(|it| !it.symbol.is_empty()) {
                return Some(demangle(frame.symbol).into_owned());
            }
            let mut blocks: Vec<_> = routine.blocks.iter().collect();
            blocks.sort_by_key(|block| block.address);
            let whole = routine.address..routine.address.saturating_add(routine.size);
            if blocks.is_empty() { self.summarise([whole]) } else { self.hint_of_blocks(blocks) }
        };
        self.hints.borrow_mut().entry(index).or_insert_with(guess).clone()
    }

    /// The first strings and callees of some blocks, as in `"bad magic", fprintf, exit`.
    pub fn hint_of_blocks<'b>(&self, blocks: impl IntoIterator<Item = &'b Block>) -> Option<String> {
        self.summarise(blocks.into_iter().map(|block| block.address..block.address + block.size()))
    }

    /// What a listing shows beside `instruction`: its callee or its string.
    pub fn comment(&self, instruction: &Instruction) -> Option<String> {
        let nameless = || match instruction.flow {
            Flow::Call(target) => Some(self.name(self.routine_at(target.0)?).into_owned()),
            _ => None,
        };
        self.clue(instruction).map(|(Clue::String(text) | Clue::Callee(text))| text).or_else(nameless)
    }

    fn summarise(&self, ranges: impl IntoIterator<Item = Range<u64>>) -> Option<String> {
        let code = self.code()?;
        let mut strings = Vec::new();
        let mut callees = Vec::new();
        for instruction in ranges.into_iter().flat_map(|range| code.decode(range.start, range.end, &mut Vec::new())) {
            let (list, limit, text) = match self.clue(&instruction) {
                Some(Clue::String(text)) => (&mut strings, MOST_STRINGS, text),
                Some(Clue::Callee(name)) if !SAY_NOTHING.contains(&name.as_str()) => (&mut callees, MOST_CALLEES, name),
                _ => continue,
            };
            if list.len() < limit && !list.contains(&text) {
                list.push(text);
            }
        }
        strings.append(&mut callees);
        (!strings.is_empty()).then(|| strings.join(", "))
    }

    /// The symbol of the import that `instruction` calls or jumps to.
    pub fn import_of(&self, instruction: &Instruction) -> Option<&'a str> {
        let (code, mut mentions) = (self.code()?, Vec::new());
        if let Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) = instruction.flow {
            return code.import_behind_stub(target.0);
        }
        code.decode(instruction.address.0, instruction.end().0, &mut mentions);
        mentions.iter().find_map(|slot| code.import_in(slot.address.0))
    }

    fn clue(&self, instruction: &Instruction) -> Option<Clue> {
        let code = self.code()?;
        let mut mentions = Vec::new();
        code.decode(instruction.address.0, instruction.end().0, &mut mentions);
        let callee = match instruction.flow {
            Flow::Call(target) | Flow::Jump(target) | Flow::Branch(target) => {
                let own = self.routine_at(target.0).and_then(|index| self.object.map.routines[index].name.as_deref());
                own.or_else(|| self.import_of(instruction))
            }
            Flow::IndirectCall | Flow::IndirectJump => self.import_of(instruction),
            _ => {
                let taken = mentions.iter().filter(|mention| mention.kind == MentionKind::Taken);
                let mut data = taken.filter(|mention| self.routine_at(mention.address.0).is_none());
                return data.find_map(|mention| code.string_at(mention.address.0)).map(quote).map(Clue::String);
            }
        };
        callee.map(|symbol| Clue::Callee(demangle(symbol).into_owned()))
    }
}

fn quote(text: &str) -> String {
    format!("\"{}\"", on_one_line(text, LONGEST_QUOTE))
}
