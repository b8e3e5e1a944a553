//! The builder of snippets: memory, counters, registers and conditions.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Extension, Local, Location, Op, Operand, Place};
use eelrs_arch::{Abi, Reg, RegSet};
use eelrs_runtime::interface::Service;

use super::calls::Context;
use super::value::Input;
use super::{Condition, Counter, Data, Place as DataPlace, Tool, Value};
use crate::{Error, Register, Result};

/// No single step takes more scratch registers or places than this.
const LONGEST_STEP: usize = 16;

/// Builds the code for one place. Each method adds steps, which run in that order when the program gets there.
///
/// A snippet computes with [`Value`]s. A mistake in it makes the method of [`Tool`] that asked for it fail.
///
/// ```
/// # let executable = eelrs::Executable::open("/usr/bin/true")?;
/// # let mut tool = eelrs::Tool::new(&executable)?;
/// // Keep the first argument of the last 256 calls.
/// let word = executable.word_size();
/// let (next, log) = (tool.data("next", word)?, tool.data("log", 256 * word)?);
/// for routine in executable.routines() {
///     tool.on_entry(routine, |s| {
///         let slot = s.fetch_add(s.address_of(next), 1) & 255;
///         s.store(s.address_of(log) + slot * word, s.argument(0));
///     })?;
/// }
/// # Ok::<(), eelrs::Error>(())
/// ```
pub struct Snippet<'t> {
    pub(super) tool: &'t Tool<'t>,
    pub(super) context: Context,
    code: RefCell<eelrs_arch::Snippet>,
    /// The first mistake.
    fault: RefCell<Option<String>>,
    pub(super) reserved: Cell<RegSet>,
    /// For each conditional part so far, whether it is still being built. The first is the whole.
    scopes: RefCell<Vec<bool>>,
    pub(super) scope: Cell<usize>,
    /// The part in which a wrapper has called its original, until it has returned.
    pub(super) called_in: Cell<Option<usize>>,
    pub(super) reads_result: Cell<bool>,
}

impl Tool<'_> {
    /// The code that `write` builds for `place`.
    pub(super) fn build(
        &mut self,
        place: &dyn Display,
        context: Context,
        write: impl FnOnce(&Snippet<'_>),
    ) -> Result<eelrs_arch::Snippet> {
        let snippet = Snippet {
            tool: self,
            context,
            code: Default::default(),
            fault: Default::default(),
            reserved: Default::default(),
            scopes: vec![true].into(),
            scope: Default::default(),
            called_in: Default::default(),
            reads_result: Default::default(),
        };
        write(&snippet);
        snippet.require(snippet.called_in.get().is_none(), "the original would run twice; end with `return_value`");
        let Snippet { code, fault, reserved, .. } = snippet;
        self.wanted |= reserved.get();
        fault.into_inner().map_or(Ok(code.into_inner().without_copies()), |cause| Err(Error::at(place, cause)))
    }
}

impl Snippet<'_> {
    /// A number, cut to the size of a word. Methods and operators also take plain integers.
    pub fn constant<'s>(&'s self, number: impl Input<'s>) -> Value<'s> {
        number.value(self)
    }

    /// Adds one to `counter`.
    pub fn count(&self, counter: Counter) {
        self.check_owner(counter.tool);
        self.emit(|code| code.count(counter.own));
    }

    /// Adds `amount` to `counter`.
    pub fn count_by<'s>(&'s self, counter: Counter, amount: impl Input<'s>) {
        self.check_owner(counter.tool);
        let amount = self.operand(amount);
        if self.abi().tuning.adds_to_memory {
            self.define(|code, old| code.push(Op::FetchAdd(old, counter.own, amount)));
        } else {
            let address = Operand::AddressOf(Target::State(counter.shared));
            self.emit(|code| code.call(Service::AddToCounter as u8, address, amount, None));
        }
    }

    /// Where `data` are in the running program.
    pub fn address_of(&self, data: Data) -> Value<'_> {
        self.check_owner(data.tool);
        match data.place {
            DataPlace::State(offset) => self.copy(Operand::AddressOf(Target::State(offset))),
            DataPlace::Constant(offset) => self.copy(Operand::AddressOf(Target::Added(offset))),
            DataPlace::Thread { index, size, offset } => {
                let [index, size] = [index, size].map(i64::from);
                self.define(|code, start| code.call(Service::ThreadData as u8, index, size, Some(start))) + offset
            }
        }
    }

    /// Where this address of the original file is in the running program.
    pub fn loaded_address(&self, address: u64) -> Value<'_> {
        self.copy(Operand::AddressOf(Target::Original(eelrs_arch::Addr(address))))
    }

    /// The word at `address`, which has to be aligned.
    pub fn load<'s>(&'s self, address: Value<'s>) -> Value<'s> {
        self.load_bytes(address, self.abi().word.into())
    }

    /// The unsigned integer of `size` bytes at `address`: 1, 2, 4, or a word.
    pub fn load_bytes<'s>(&'s self, address: Value<'s>, size: usize) -> Value<'s> {
        let at = Location::at(self.local(address), 0);
        self.copy(self.narrow(size).map_or(Operand::Word(at), |size| Operand::Narrow(at, size, Extension::Zero)))
    }

    /// Writes a word at `address`, which has to be aligned.
    pub fn store<'s>(&'s self, address: Value<'s>, value: impl Input<'s>) {
        self.store_bytes(address, self.abi().word.into(), value);
    }

    /// Writes the low `size` bytes of `value` at `address`: 1, 2, 4, or a word.
    pub fn store_bytes<'s>(&'s self, address: Value<'s>, size: usize, value: impl Input<'s>) {
        let (at, value) = (Location::at(self.local(address), 0), self.operand(value));
        let step = self.narrow(size).map_or(Op::Store(at, value), |size| Op::StoreNarrow(at, value, size));
        self.emit(|code| code.push(step));
    }

    /// Adds `amount` to the word at `address` atomically, and gives what the word held.
    pub fn fetch_add<'s>(&'s self, address: Value<'s>, amount: impl Input<'s>) -> Value<'s> {
        let (address, amount) = (self.local(address), self.operand(amount));
        self.define(|code, old| match self.abi().tuning.adds_to_memory {
            true => code.push(Op::FetchAdd(old, Location::at(address, 0), amount)),
            false => code.call(Service::Add as u8, address, amount, Some(old)),
        })
    }

    /// What the program has in an integer register.
    pub fn register(&self, register: Register<'_>) -> Value<'_> {
        self.copy(self.read(self.named(register)))
    }

    /// Changes an integer register of the program, other than the stack pointer.
    pub fn set_register<'s>(&'s self, register: Register<'_>, value: impl Input<'s>) {
        self.write(self.named(register), value);
    }

    /// The program's stack pointer.
    pub fn stack_pointer(&self) -> Value<'_> {
        self.copy(Operand::StackPointer)
    }

    /// A number that no other live thread has: the thread pointer, or zero while a static program has none yet.
    pub fn thread(&self) -> Value<'_> {
        self.define(|code, local| self.tool.custom.read_thread_pointer(code, local))
    }

    /// Runs the steps that `then` adds only if `condition` holds. Values made there are not for use afterwards.
    pub fn when<'s>(&'s self, condition: Condition<'s>, then: impl FnOnce()) {
        let end = self.skip_unless(condition);
        self.in_scope(then);
        self.emit(|code| code.bind(end));
    }

    /// The value `then` if `condition` holds, and else `otherwise`.
    pub fn choose<'s>(
        &'s self,
        condition: Condition<'s>,
        then: impl Input<'s>,
        otherwise: impl Input<'s>,
    ) -> Value<'s> {
        let (then, chosen) = (self.operand(then), self.copy(self.operand(otherwise)));
        let local = self.local(chosen);
        self.when(condition, || self.emit(|code| code.set(local, then)));
        chosen
    }

    fn skip_unless<'s>(&'s self, Condition { left, relation, right }: Condition<'s>) -> Place {
        let (left, right, mut end) = (self.local(left), self.operand(right), Place(0));
        self.emit(|code| {
            end = code.place();
            code.branch_if(left, relation.negated(), right, end);
        });
        end
    }

    fn in_scope(&self, build: impl FnOnce()) {
        let inner = self.scopes.borrow().len();
        self.scopes.borrow_mut().push(true);
        let outer = self.scope.replace(inner);
        build();
        self.scopes.borrow_mut()[inner] = false;
        self.scope.set(outer);
    }

    /// `None` for a whole word.
    pub(super) fn narrow(&self, size: usize) -> Option<u8> {
        let is_word = size == usize::from(self.abi().word);
        self.require(
            is_word || matches!(size, 1 | 2 | 4),
            format_args!("an integer of {size} bytes is not of 1, 2, 4 or a word"),
        );
        (!is_word).then_some(size as u8)
    }

    fn named(&self, register: Register<'_>) -> Reg {
        let (abi, number) = (self.abi(), register.number);
        let is_integer = (abi.registers.scratch | abi.convention.preserved | abi.registers.stack_pointer)
            .contains(number)
            && !abi.registers.spare.contains(number);
        self.require(std::ptr::eq(register.executable, self.tool.executable), "the register is another executable's");
        self.require(is_integer, format_args!("{register} is no integer register"));
        self.reserve(number.into());
        number
    }

    pub(super) fn read(&self, register: Reg) -> Operand {
        if register == self.abi().registers.stack_pointer {
            Operand::StackPointer
        } else {
            Local::Register(register).into()
        }
    }

    pub(super) fn write<'s>(&'s self, register: Reg, value: impl Input<'s>) {
        self.require(register != self.abi().registers.stack_pointer, "a snippet cannot change the stack pointer");
        let value = self.operand(value);
        self.emit(|code| code.set(Local::Register(register), value));
    }

    /// Keeps other snippets off these registers, in whichever register window they are.
    pub(super) fn reserve(&self, registers: RegSet) {
        let abi = self.abi();
        let renamed = if registers.overlaps(abi.convention.arguments | abi.window_arguments()) {
            abi.window_arguments()
        } else {
            RegSet::NONE
        };
        self.reserved.set(self.reserved.get() | registers | renamed);
    }

    pub(super) fn abi(&self) -> &Abi {
        self.tool.executable.abi()
    }

    pub(super) fn require(&self, holds: bool, otherwise: impl Display) {
        if !holds {
            self.fault.borrow_mut().get_or_insert_with(|| otherwise.to_string());
        }
    }

    pub(super) fn check_owner(&self, tool: u32) {
        self.require(tool == self.tool.id, "the snippet uses a counter, data or a function of another tool");
    }

    /// After a mistake nothing more is added, so the steps need not make sense.
    pub(super) fn emit(&self, add: impl FnOnce(&mut eelrs_arch::Snippet)) {
        let has_room = self.code.borrow().has_room(LONGEST_STEP);
        self.require(has_room, "the snippet has more than 200 values; call a function instead");
        if self.fault.borrow().is_none() {
            add(&mut self.code.borrow_mut());
        }
    }

    /// The value that `set` gives to a new scratch register.
    pub(super) fn define(&self, set: impl FnOnce(&mut eelrs_arch::Snippet, Local)) -> Value<'_> {
        let mut local = Local::Scratch(0);
        self.emit(|code| {
            local = code.scratch();
            set(code, local);
        });
        Value { snippet: self, operand: local.into(), scope: self.scope.get() }
    }

    pub(super) fn copy(&self, operand: Operand) -> Value<'_> {
        self.define(|code, local| code.set(local, operand))
    }

    /// A constant or a scratch register.
    pub(super) fn operand<'s>(&'s self, input: impl Input<'s>) -> Operand {
        let Value { snippet, operand, scope } = input.value(self);
        self.require(std::ptr::addr_eq(snippet, self), "a value is used outside its snippet");
        self.require(self.scopes.borrow().get(scope) == Some(&true), "a value is used after the `when` that made it");
        operand
    }

    pub(super) fn local<'s>(&'s self, input: impl Input<'s>) -> Local {
        match self.operand(input) {
            Operand::Local(local) => local,
            constant => self.local(self.copy(constant)),
        }
    }
}

impl std::fmt::Debug for Snippet<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Snippet").finish_non_exhaustive()
    }
}
