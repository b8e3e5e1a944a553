//! Where the line tables of compilers are not to be taken at their word.

use eelrs_arch::{Flow, Traits};

use super::compiled::{Compiled, CopyFacts};
use super::counts::{Choice, Outcome, Stretch};
use crate::original::{Compiler, FunctionCopy, LineRow, Place, SourceLine};

/// The places that a compiler gives to a function's prologue and to its epilogue, as far as they are known.
#[derive(Default)]
pub(super) struct Braces<'o> {
    pub opening: Option<Place<'o>>,
    pub closing: Option<Place<'o>>,
}

impl<'o> Compiled<'_, 'o, '_> {
    pub fn find_braces(&self) -> Braces<'o> {
        let name = self.listing.copies[0].declaration.map(|place| place.line);
        let at_entry = self.listing.rows.iter().filter(|row| row.code.start == self.listing.entry());
        let is_own = |place: &Place<'_>| name.is_none_or(|it| it.file == place.line.file && it <= place.line);
        let opening = at_entry.filter_map(|row| row.place).find(is_own);
        // Elsewhere, an epilogue may have the place of a `return`.
        if self.listing.compiler != Compiler::UnoptimisedGcc {
            return Braces { opening, closing: None };
        }
        let returns = |row: &LineRow<'_>| self.decode(row.code.clone()).iter().any(|it| it.flow == Flow::Return);
        let epilogue = self.code_rows.iter().rev().find(|row| returns(row)).filter(|row| row.copy == 0);
        // A function that a macro defines has one place for all its code.
        Braces { opening, closing: epilogue.and_then(|row| row.place).filter(|&place| Some(place) != opening) }
    }

    /// Whether `row` is a prologue below the function's name. As for gcov, the line of the name stands for it.
    pub fn is_opening_brace(&self, row: &LineRow<'o>) -> bool {
        let Some(place) = row.place.filter(|_| row.copy == 0 && row.place == self.braces.opening) else { return false };
        let is_only_the_brace = place.column > 0 || row.code.start == self.listing.entry();
        is_only_the_brace && Some(place.line) != self.copies[0].start
    }

    /// As for gcov, a `}` is code only where it calls destructors, or stands for a `return;`:
    ///
    /// ```text
    /// nop     # absent where the function ends in a `return` of its own
    /// leave
    /// ret
    /// ```
    pub fn is_more_than_epilogue(&self, row: &LineRow<'o>, stretch: &Stretch) -> bool {
        let instructions = self.decode(stretch.code.start.max(row.code.start)..stretch.code.end.min(row.code.end));
        let is_return = instructions.first().is_some_and(|first| first.traits.contains(Traits::NOP));
        let destroys = !stretch.is_dead_end && instructions.iter().any(|it| it.flow.is_routine_call());
        !stretch.is_exceptional && (is_return || destroys)
    }

    /// Rust has no handlers. What only a panic leads to drops variables, and is no code of the line that it names.
    pub fn is_unwinding(&self, stretch: &Stretch) -> bool {
        self.listing.compiler == Compiler::Rust && stretch.is_exceptional
    }

    /// Whether the compiler wrote the function, as it does an implicit destructor or the initialiser of a file.
    pub fn is_made_up(&self, copy: usize) -> bool {
        let FunctionCopy { is_artificial, name, .. } = self.listing.copies[copy];
        let is_lambda = name.is_some_and(|name| name.starts_with("operator()"));
        let is_thunk = self.copies[copy].symbol.is_some_and(|symbol| symbol.starts_with("_ZT"));
        (is_artificial && !is_lambda) || is_thunk
    }

    /// A function that is made up borrows a line, such as that of its class. Its other lines are the programmer's, as
    /// in the body of an OpenMP loop.
    pub fn is_borrowed(&self, line: SourceLine<'_>, copy: usize) -> bool {
        let first_row = self.braces.opening.filter(|_| copy == 0).map(|place| place.line);
        self.is_made_up(copy) && [self.copies[copy].start, first_row].contains(&Some(line))
    }

    /// GCC splits `f.part.0` off `f`, and may inline it again, with `f` itself for the place of the call.
    pub fn is_split_off(&self, copy: usize) -> bool {
        let FunctionCopy { parent, call, declaration, .. } = self.listing.copies[copy];
        match parent {
            Some(_) => call.is_some() && call == declaration,
            None => self.symbols().iter().any(|symbol| symbol.contains(".part.")),
        }
    }

    /// Whether `row`, which has no length, marks a statement that runs as often as the instruction at its address.
    /// Where ways join, it may be the last thing on only one of them:
    ///
    /// ```text
    ///     .loc 1 7        # count++, of which no code is left
    /// .L3:
    ///     .loc 1 9
    /// ```
    pub fn is_sound_mark(&self, row: &LineRow<'o>, line: SourceLine<'o>) -> bool {
        let next_line = self.row_at(row.code.start).and_then(|next| next.place).map(|place| place.line);
        row.is_statement && (!self.counts.is_join(row.code.start) || next_line == Some(line))
    }

    /// The copy that the `line` of `row` is in, if that can be told. A mark may be at an instruction of another copy.
    pub fn copy_of(&self, row: &LineRow<'o>, line: SourceLine<'o>) -> Option<usize> {
        if !row.code.is_empty() {
            return Some(row.copy);
        }
        self.outwards(row.copy).find(|&copy| {
            let CopyFacts { start, last, .. } = self.copies[copy];
            start.is_some_and(|start| start <= line) && Some(line) <= last
        })
    }

    /// The stack protector ends a function with a branch that is not in the source:
    ///
    /// ```text
    /// sub  %fs:0x28,%rdx
    /// je   1f
    /// call __stack_chk_fail
    /// ```
    pub fn checks_canary(&self, row: &LineRow<'o>, choice: &Choice) -> bool {
        let fails = |way: &Outcome| {
            let stretch = way.target.as_ref().and_then(|target| self.counts.stretch_at(target.start));
            let Some(stretch) = stretch.filter(|it| it.is_dead_end && !it.is_exceptional) else { return false };
            row.place == self.braces.closing || self.callee_of(stretch) == Some("__stack_chk_fail")
        };
        choice.ways.iter().any(fails)
    }

    fn callee_of(&self, stretch: &Stretch) -> Option<&str> {
        let Flow::Call(target) = self.decode(stretch.code.clone()).pop()?.flow else { return None };
        let import = self.original.code()?.import_behind_stub(target.0);
        import.or_else(|| Some(self.original.symbols_at(target.0).first()?))
    }

    /// In a condition of several lines, GCC gives a branch the place of the operator before its operand:
    ///
    /// ```text
    /// .loc 1 7        # ready(it)
    /// call ready
    /// .loc 1 6        # &&
    /// test %eax,%eax
    /// je   .L3
    /// ```
    pub fn place_of_operand(&self, row: &LineRow<'o>) -> Option<Place<'o>> {
        if self.listing.compiler != Compiler::UnoptimisedGcc || self.counts.is_join(row.code.start) {
            return None;
        }
        let before = self.row_at(row.code.start.checked_sub(1)?).filter(|before| before.copy == row.copy)?;
        let own = row.place?.line;
        let operand = before.place?;
        if operand.line.file != own.file || operand.line <= own {
            return None;
        }
        // After a call that does not return, the next row is of another statement.
        let returns = !self.counts.stretch_at(row.code.start - 1)?.is_dead_end;
        let flow = self.decode(before.code.clone()).pop()?.flow;
        (flow == Flow::Next || (flow.is_call() && returns)).then_some(operand)
    }
}
