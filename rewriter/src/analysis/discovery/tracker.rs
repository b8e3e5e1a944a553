//! The addresses that code builds in several steps, as one linear pass can follow them.
//!
//! Values flow to the next instruction and along forward branches. Code that is reached in another way starts with
//! what was known before it, so an address may be missed or imagined; like all of the survey, this is no proof.

use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Mention, MentionKind, Reg, RegSet, Sum, Traits};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::analysis::Program;
use crate::elf::Kind;

/// How far into a routine its first use of the global pointer is looked for.
const LONGEST_PROLOGUE: u64 = 4096;
/// The high part of an address is a multiple of this.
const SMALLEST_PAGE: i64 = 1024;
const LONGEST_STRIDE: u64 = 64;

#[derive(Clone, Copy)]
enum Value {
    Number(i64),
    Address(i64),
    /// The routine's own address, which is not known yet, plus this.
    FromEntry(i64),
}

type Values = SmallVec<[(Reg, Value); 8]>;

pub(super) struct Tracker<'a> {
    program: &'a Program<'a>,
    values: Values,
    /// What reloads have overwritten since the last branch. If that was an epilogue, more of its routine may follow.
    before_reloads: Values,
    /// The registers that have been computed since control last came from anywhere else.
    fresh: RegSet,
    /// The registers whose values stem from before a place that control does not fall into.
    guessed: RegSet,
    /// The registers that hold a reading of the program counter, to which code does add distances.
    counters: RegSet,
    /// What has been stored in the frame, by its distance from the stack pointer.
    spills: FxHashMap<i64, Value>,
    /// What forward branches bring to their targets, and which of that is guessed.
    ahead: FxHashMap<Addr, (Values, RegSet)>,
    /// What the latest routine has computed for its global pointer.
    global_pointer: Option<Addr>,
    /// The latest place that no code before it leads to.
    likely_entry: Addr,
    /// The routines that have given themselves away by computing the global pointer from their own address.
    pub(super) entries: Vec<Addr>,
}

impl<'a> Tracker<'a> {
    pub(super) fn new(program: &'a Program<'a>, start: Addr) -> Self {
        Self {
            program,
            values: Default::default(),
            before_reloads: Default::default(),
            fresh: Default::default(),
            guessed: Default::default(),
            counters: Default::default(),
            spills: Default::default(),
            ahead: Default::default(),
            global_pointer: program.image.global_pointer(),
            likely_entry: start,
            entries: Default::default(),
        }
    }

    /// Follows `instruction`, and adds the addresses that it completes to `mentions`.
    pub(super) fn step(&mut self, instruction: &Instruction, mentions: &mut Vec<Mention>) {
        let (program, abi) = (self.program, self.program.abi());
        if let Some((brought, guessed)) = self.ahead.remove(&instruction.address) {
            let news: Values = brought.into_iter().filter(|&(register, _)| self.held(register).is_none()).collect();
            let renewed: RegSet = news.iter().map(|&(register, _)| register).collect();
            self.guessed = (self.guessed - renewed) | (guessed & renewed);
            self.values.extend(news);
            self.fresh = RegSet::NONE;
        } else if instruction.traits.contains(Traits::PADDING) && self.likely_entry == instruction.address {
            self.likely_entry = instruction.end();
        }
        if instruction.traits.intersects(Traits::LOADS | Traits::STORES) {
            for access in program.isa.accesses(instruction, program.bytes(instruction)) {
                if let Some(base) = access.at.and_then(|at| at.base) {
                    self.settle(base, instruction.address);
                }
                // Code that is believed to be read as data cannot be patched, so that takes a value beyond doubt.
                let is_fresh = access.at.and_then(|at| at.base).is_some_and(|base| self.fresh.contains(base));
                if let Some(Value::Address(address)) = access.at.and_then(|at| self.value_of(Expression::Sum(at)))
                    && (is_fresh || !program.is_text(Addr(address as u64)))
                {
                    mentions.push(Mention {
                        address: Addr(address as u64),
                        kind: MentionKind::Accessed(access.size as u8),
                    });
                }
            }
        }

        // An epilogue that closes a window may be followed by more of its routine.
        let mut unexplained =
            if instruction.traits.contains(Traits::CLOSES_WINDOW) { instruction.kills } else { instruction.writes };
        let mut reads_counter = instruction.traits.contains(Traits::READS_COUNTER);
        let (mut stale, mut guessed) = (RegSet::NONE, RegSet::NONE);
        for effect in program.effects(instruction) {
            self.follow_frame(effect);
            let Effect::Assign(register, expression) = effect else { continue };
            if abi.convention.preserved.contains(register) && program.is_reload(expression) {
                self.before_reloads.extend(self.held(register).map(|value| (register, value)));
            }
            if program.is_reload(expression) || self.is_stale_copy(expression) {
                stale |= register;
            }
            if matches!(expression, Expression::Sum(Sum { base: Some(base), index: None, .. }) if self.guessed.contains(base))
            {
                guessed |= register;
            }
            let reads_counter = std::mem::take(&mut reads_counter);
            let value = match self.value_of(expression) {
                Some(Value::Number(number)) if reads_counter => Some(Value::Address(number)),
                Some(Value::Address(address)) if self.is_stride(expression, address) => None,
                value => value,
            };
            // Position-independent code may add a whole distance to the address of its offset table.
            let adds_distance =
                matches!(expression, Expression::Sum(Sum { base: Some(_), .. }) | Expression::Difference(..));
            if let Some(Value::Address(address)) = value
                && (completes_address(expression)
                    || adds_distance
                    || matches!(expression, Expression::Load { .. })
                        && !program.is_reload(expression)
                        && address as u16 != 0)
            {
                mentions.push(Mention { address: Addr(address as u64), kind: MentionKind::Taken });
            }
            unexplained -= register;
            self.counters = if reads_counter { self.counters | register } else { self.counters - register };
            self.values.retain(|(held, _)| *held != register);
            self.values.extend(value.map(|value| (register, value)));
        }
        self.values.retain(|(register, _)| !unexplained.contains(*register));
        self.fresh = (self.fresh | instruction.writes) - stale - guessed;
        self.guessed = (self.guessed - instruction.writes) | guessed;
        self.pass_on(instruction);
    }

    /// Whether `expression` steps through an array, and only seems to get to `address` because the pass has
    /// brought an old code address there. Else a label would be imagined just behind a routine's entry.
    fn is_stride(&self, expression: Expression, address: i64) -> bool {
        let Expression::Sum(sum) = expression else { return false };
        let mut old =
            [sum.base, sum.index].into_iter().flatten().filter(|&it| !(self.fresh | self.counters).contains(it));
        old.any(|register| {
            let Some(Value::Address(before)) = self.held(register) else { return false };
            let stride = address.abs_diff(before);
            let may_be_high_part = before as u16 == 0 || before % SMALLEST_PAGE == 0 && stride > LONGEST_STRIDE;
            stride != 0 && !may_be_high_part && self.program.is_text(Addr(before as u64))
        })
    }

    fn is_stale_copy(&self, expression: Expression) -> bool {
        matches!(expression, Expression::Sum(Sum { base: Some(base), index: None, offset: 0, .. }) if !self.fresh.contains(base))
    }

    fn follow_frame(&mut self, effect: Effect) {
        let stack_pointer = self.program.abi().registers.stack_pointer;
        match effect {
            Effect::Store(at, source) if at == Sum::offset(stack_pointer, at.offset) => match self.held(source) {
                Some(value) => _ = self.spills.insert(at.offset, value),
                None => _ = self.spills.remove(&at.offset),
            },
            Effect::Assign(register, Expression::Sum(sum)) if register == stack_pointer && sum.offset < 0 => {
                self.spills.clear();
            }
            _ => {}
        }
    }

    /// Sends the values where `instruction` sends control.
    fn pass_on(&mut self, instruction: &Instruction) {
        if let Flow::Branch(target) | Flow::Jump(target) = instruction.flow
            && target > instruction.address
        {
            self.ahead.entry(target).or_insert_with(|| (self.values.clone(), self.guessed));
        }
        if !matches!(instruction.flow, Flow::Next | Flow::Branch(_)) {
            self.values.retain(|(register, _)| self.program.abi().convention.preserved.contains(*register));
            self.fresh = RegSet::NONE;
            match instruction.flow.is_call() {
                true => {}
                false if self.ahead.contains_key(&instruction.end()) => self.values.clear(),
                false => {
                    self.values.append(&mut self.before_reloads);
                    self.guessed = self.values.iter().map(|&(register, _)| register).collect();
                    self.likely_entry = instruction.end();
                }
            }
        }
        if instruction.flow != Flow::Next {
            self.before_reloads.clear();
        }
    }

    fn held(&self, register: Reg) -> Option<Value> {
        self.values.iter().find(|(held, _)| *held == register).map(|&(_, value)| value)
    }

    fn get(&self, register: Reg) -> Option<Value> {
        let standing = self.global_pointer.filter(|_| Some(register) == self.program.abi().convention.global_pointer);
        self.held(register).or(standing.map(|address| Value::Address(address.0 as i64)))
    }

    fn value_of(&self, expression: Expression) -> Option<Value> {
        if let (Expression::Load { at, .. }, true) = (expression, self.program.is_reload(expression)) {
            return self.spills.get(&at.offset).copied();
        }
        let entry_register =
            self.program.abi().convention.entry_register.filter(|&register| self.held(register).is_none());
        if let Expression::Sum(Sum { base: Some(base), index, scale: 1, offset }) = expression {
            match (self.get(base)?, index) {
                (Value::FromEntry(distance), None) => return Some(Value::FromEntry(distance.wrapping_add(offset))),
                (Value::Number(distance) | Value::Address(distance), Some(_)) if index == entry_register => {
                    return Some(Value::FromEntry(distance));
                }
                _ => {}
            }
        }
        let mut is_address = self.program.image.kind == Kind::Fixed || matches!(expression, Expression::Load { .. });
        let number = self.program.evaluate(expression, |register| match self.get(register)? {
            Value::Number(number) => Some(number),
            Value::Address(address) => {
                is_address = true;
                Some(address)
            }
            Value::FromEntry(_) => None,
        })?;
        Some(if is_address { Value::Address(number) } else { Value::Number(number) })
    }

    /// `register` serves as a base at `user`. If it is a distance from the entry, it has to be the global pointer,
    /// and that tells where the entry is. A file with several offset tables changes the pointer now and then.
    fn settle(&mut self, register: Reg, user: Addr) {
        let Some(Value::FromEntry(distance)) = self.held(register) else { return };
        let image = &self.program.image;
        let known = [self.global_pointer, image.global_pointer()].into_iter().flatten();
        let mut entries = known.map(|pointer| pointer.offset(distance.wrapping_neg()));
        let entry = entries.find(|&entry| user - entry < LONGEST_PROLOGUE && self.program.is_text(entry));
        self.entries.extend(entry);
        let pointer =
            Some(entry.unwrap_or(self.likely_entry).offset(distance)).filter(|&it| image.may_be_global_pointer(it));
        self.global_pointer = pointer.or(self.global_pointer);
        self.values.retain(|(held, _)| *held != register);
        self.values.extend(pointer.map(|pointer| (register, Value::Address(pointer.0 as i64))));
    }
}

/// Whether `expression` is the kind of step that adds the low part of an address.
pub(crate) fn completes_address(expression: Expression) -> bool {
    matches!(expression, Expression::Sum(Sum { base: Some(_), index: None, .. }) | Expression::Or(..))
}
