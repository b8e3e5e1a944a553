//! The builder of snippets: assembly language.

use eelrs_arch::snippet::Local;
use eelrs_arch::text::assemble;
use eelrs_arch::{Reg, RegSet};

use super::{Snippet, Value};

const MOST_PLACEHOLDERS: usize = 3;

impl Snippet<'_> {
    /// Runs assembly language for the executable's [machine](crate::Executable::machine). Needs the feature `asm`.
    ///
    /// `{0}`, `{1}` and `{2}` are word-sized scratch registers that start with the `values`; the result is what they
    /// end with. The syntax is the GNU assembler's, with a newline or a semicolon after each instruction. The code may
    /// use no other register but the flags, and may not branch. What the assembler returns is decoded and checked.
    ///
    /// ```
    /// # let executable = eelrs::Executable::open("/usr/bin/true")?;
    /// # let (mut tool, routine) = (eelrs::Tool::new(&executable)?, executable.routines().next().unwrap());
    /// let bits = tool.counter("bits", 0);
    /// tool.on_entry(routine, |s| {
    ///     let [ones] = s.assembly("popcnt {0}, {0}", [s.argument(0)]);
    ///     s.count_by(bits, ones);
    /// })?;
    /// # Ok::<(), eelrs::Error>(())
    /// ```
    pub fn assembly<'s, const N: usize>(&'s self, text: &str, values: [Value<'s>; N]) -> [Value<'s>; N] {
        let abi = self.abi();
        let linkage: RegSet =
            [abi.registers.link_register, abi.convention.global_pointer].into_iter().flatten().collect();
        let candidates = (abi.registers.scratch & (abi.convention.clobbered | abi.convention.arguments))
            - abi.convention.preserved
            - linkage
            - abi.convention.linkage_scratch
            - abi.convention.unclaimed;
        let registers: Vec<Reg> = candidates.iter().take(N.min(MOST_PLACEHOLDERS)).collect();
        self.require(registers.len() == N, "assembly language has at most three placeholders");
        let assembled = assemble(self.tool.executable.analysis().isa(), text, &registers);
        let Ok(assembled) = assembled.inspect_err(|cause| self.require(false, cause)) else { return values };
        // The assembler needs the registers before they are allocated, so fixed ones are borrowed.
        let borrow = |(&register, value): (&Reg, Value<'s>)| {
            let kept = self.copy(Local::Register(register).into());
            self.write(register, value);
            (register, kept)
        };
        let borrowed: Vec<_> = registers.iter().zip(values).map(borrow).collect();
        self.emit(|code| code.raw(&assembled.code, registers.iter().copied().collect(), assembled.changes_flags));
        let mut results = values;
        for (result, (register, kept)) in results.iter_mut().zip(borrowed) {
            *result = self.copy(Local::Register(register).into());
            self.write(register, kept);
        }
        results
    }
}
