//! The builder of snippets: arguments, results, and calls.

use eelrs_arch::RegSet;
use eelrs_arch::assembler::Target;
use eelrs_arch::snippet::{Forwarding, Invocation, MAX_ARGUMENTS, Op, Operand};
use eelrs_rewriter::splice::RETURN;
use eelrs_runtime::interface::{FORWARDED_BYTES, Service};

use super::value::Input;
use super::{Function, Snippet, Value};

/// What kind of place a snippet is for.
#[derive(Clone, Copy)]
pub(super) enum Context {
    Elsewhere,
    /// With what the routine [keeps for its callers](eelrs_rewriter::Routine::kept_for_callers).
    Entry(RegSet),
    AfterCall,
    /// Where a routine has its result.
    Exit,
    /// In the place of a call, so it has arguments and a result.
    Instead,
    Wrapper(Original),
}

/// What a wrapper stands in for.
#[derive(Clone, Copy)]
pub(super) struct Original {
    /// The stub that leads there, unless it returns twice.
    pub stub: Option<u32>,
    /// What its callers may keep values in, beyond the conventions.
    pub kept: RegSet,
}

impl Snippet<'_> {
    /// An integer or pointer argument, counting from 0. Each takes one word, and only the first six are known. Of a
    /// narrower one only the low bytes mean anything: mask them, or use [`Value::sign_extend`].
    ///
    /// For [`on_entry`](crate::Tool::on_entry), for [`wrap`](crate::Tool::wrap), and in the
    /// [place of a call](crate::Tool::replace).
    pub fn argument(&self, index: usize) -> Value<'_> {
        match self.argument_register(index) {
            Some(register) => self.copy(self.read(register)),
            None => self.load(self.argument_home(index)),
        }
    }

    /// Changes an [argument](Self::argument).
    ///
    /// That is refused if a caller may count on finding the old value afterwards. [`call_original`](Self::call_original)
    /// can pass other arguments even then.
    pub fn set_argument<'s>(&'s self, index: usize, value: impl Input<'s>) {
        match self.argument_register(index) {
            Some(register) => {
                let is_kept = matches!(self.context, Context::Entry(kept) | Context::Wrapper(Original { kept, .. }) if kept.contains(register));
                self.require(!is_kept, "a caller may keep a value in that argument's register; use `call_original`");
                self.write(register, value);
            }
            None => self.store(self.argument_home(index), value),
        }
    }

    /// The address to which the call returns, at an [entry](crate::Tool::on_entry) or in a [wrapper](crate::Tool::wrap).
    ///
    /// It is one of the running program, and mostly of new code. See [`Results::original_address`](crate::Results::original_address).
    pub fn caller(&self) -> Value<'_> {
        let is_called = matches!(self.context, Context::Entry(_) | Context::Wrapper(_));
        self.require(is_called, "the caller is known only at an entry and in a wrapper");
        let Some((link, distance)) = self.tool.executable.analysis().isa().return_link() else {
            return self.load(self.stack_pointer());
        };
        self.reserve(link.into());
        self.copy(self.read(link)) + distance
    }

    /// The integer or pointer that a call has returned, in a snippet [after](crate::Tool::after) it or at the
    /// [exit](crate::Tool::on_exit) of a routine. An `int` needs [`Value::sign_extend`].
    pub fn result(&self) -> Value<'_> {
        let has_result = matches!(self.context, Context::AfterCall | Context::Exit);
        self.require(has_result, "there is a result only after a call, and at an exit");
        self.reads_result.set(true);
        self.reserve(self.abi().convention.integer_result.into());
        self.copy(self.read(self.abi().convention.integer_result))
    }

    /// Changes the [result](Self::result) of a call, or gives one to a call that is [replaced](crate::Tool::replace).
    pub fn set_result<'s>(&'s self, value: impl Input<'s>) {
        self.require(
            matches!(self.context, Context::AfterCall | Context::Instead),
            "there is a result only after a call",
        );
        self.write(self.abi().convention.integer_result, value);
    }

    /// Calls a [linked](crate::Tool::link) function with up to six words, and gives the word that it returns.
    ///
    /// Only the registers that are live here, and that its object can change, are saved. It runs on the program's stack.
    pub fn call<'s>(&'s self, function: Function, arguments: &[Value<'s>]) -> Value<'s> {
        self.check_owner(function.tool);
        self.invoke(Target::Added(function.inner.offset), arguments, [function.inner.clobbers, RegSet::NONE], None)
    }

    /// In a [wrapper](crate::Tool::wrap), calls what it wraps, and gives the word that it returns. The wrapper then has
    /// to [return](Self::return_value).
    ///
    /// Up to six `arguments` take the place of the call's first. The rest pass through, as do floating-point arguments
    /// and results, at least 160 bytes of arguments on the stack, and exceptions.
    pub fn call_original<'s>(&'s self, arguments: &[Value<'s>]) -> Value<'s> {
        let Original { stub, kept } = self.original();
        self.called_in.set(Some(self.scope.get()));
        self.require(stub.is_some(), "it can return twice, so the wrapper's frame would be gone");
        self.forward(stub.unwrap_or(0), arguments, self.abi().convention.wide_results - kept)
    }

    /// Calls `stub` in the place of the one that this snippet is in. The registers that it `passes` stay as it leaves them.
    pub(super) fn forward<'s>(&'s self, stub: u32, arguments: &[Value<'s>], passes: RegSet) -> Value<'s> {
        let forwarding = Forwarding { service: Service::ForwardArguments as u8, size: FORWARDED_BYTES as u16 };
        let result = self.invoke(Target::Stub(stub), arguments, [RegSet::ALL, passes], Some(forwarding));
        self.emit(|code| self.tool.custom.attach(code));
        result
    }

    /// In a [wrapper](crate::Tool::wrap), returns `value` to the caller. Nothing after this step runs.
    pub fn return_value<'s>(&'s self, value: impl Input<'s>) {
        let (kept, result) = (self.original().kept, self.abi().convention.integer_result);
        // A routine that leaves this register alone has no result.
        if kept.contains(result) {
            _ = self.operand(value)
        } else {
            self.write(result, value)
        }
        self.called_in.set(self.called_in.get().filter(|&scope| scope < self.scope.get()));
        self.emit(|code| code.push(Op::Escape(RETURN)));
    }

    pub(super) fn original(&self) -> Original {
        if let Context::Wrapper(original) = self.context {
            return original;
        }
        self.require(false, "only a wrapper has an original to call, or a caller to return to");
        Original { stub: None, kept: RegSet::NONE }
    }

    fn invoke<'s>(
        &'s self,
        function: Target,
        values: &[Value<'s>],
        [clobbers, passes]: [RegSet; 2],
        forwarding: Option<Forwarding>,
    ) -> Value<'s> {
        self.require(values.len() <= MAX_ARGUMENTS, "a call has at most six arguments");
        let arguments = std::array::from_fn(|index| values.get(index).map(|&value| self.local(value)));
        self.define(|code, result| {
            code.push(Op::Invoke(Invocation { function, arguments, result, clobbers, passes, forwarding }))
        })
    }

    /// `None` if it is on the stack.
    fn argument_register(&self, index: usize) -> Option<eelrs_arch::Reg> {
        let has_arguments = matches!(self.context, Context::Entry(_) | Context::Instead | Context::Wrapper(_));
        self.require(has_arguments, "there are arguments only at an entry, in a wrapper, and in the place of a call");
        self.require(
            self.called_in.get().is_none(),
            "the original may change its arguments; read them before the call",
        );
        self.require(index < MAX_ARGUMENTS, "only the first six arguments are known");
        self.abi().convention.integer_arguments.get(index).copied().inspect(|&register| self.reserve(register.into()))
    }

    /// Where there are fewer than six registers, the stack has a word for each argument.
    fn argument_home(&self, index: usize) -> Value<'_> {
        self.copy(Operand::StackPointer) + index * usize::from(self.abi().word)
    }
}
