//! Faults of each kind are seeded into a sound rewrite, and each has to be caught.

use std::sync::LazyLock;

use eelrs_arch::{Addr, Flow, Instruction};

use super::check;
use crate::analysis::Program;
use crate::elf::Image;
use crate::elf::fixtures::{CROSS_TARGETS, X86_64};
use crate::profiler::{Detail, Options};
use crate::{Error, Executable, driver};

const SOURCE: &str = r#"
#include <cstdio>
#define APART extern "C" __attribute__((noipa))
int sink;
const int primes[] = {2, 3, 5, 7};
APART long arithmetic(long a, long b) { return a > 77 ? a * b + 1234 : a ^ b; }
APART void thrower(int x) { if (x) throw x; }
APART int catcher(int x) { try { thrower(x); } catch (int y) { return y; } return primes[x & 3]; }
APART int cases(int x) {
    switch (x) {
    case 0: return sink + 1;
    case 1: sink = 9; return 7;
    case 2: return sink * 11;
    case 3: sink--; return 2;
    case 4: return sink >> 2;
    }
    return 0;
}
APART int distances(int x) {
    static volatile int offsets[] = {0, int((char *)&&b - (char *)&&a), int((char *)&&c - (char *)&&a)};
    goto *((char *)&&a + offsets[x]);
a:  sink += 3;
b:  sink *= 5;
c:  return sink;
}
APART long grows(long (*f)(long *), long a) {
    long b = 3;
#pragma GCC unroll 8
    for (int bit = 0; bit < 8; bit++) if (a >> bit & 1) b += f(&a);
    return b + f(&b) + f(&a);
}
// The carry flag is live around its loop, and so is the red zone.
asm(".globl crowded; .type crowded, @function; crowded: .cfi_startproc\n"
    "mov %rdi, -8(%rsp); xor %eax, %eax; 0: .rept 8; adc %rsi, %rax; js 1f; not %rax; 1:; .endr; dec %rdi; jnz 0b\n"
    "adc -8(%rsp), %rax; ret; .cfi_endproc; .size crowded, . - crowded");
// The flags are dead in the cold fragment, but not at the entry of the routine that it jumps to.
asm(".globl forwards; .type forwards, @function; forwards: .cfi_startproc\n"
    "mov 8(%rdi), %rax; jmp *48(%rax); .cfi_endproc; .size forwards, . - forwards\n"
    ".globl seldom; .type seldom, @function; seldom: .cfi_startproc\n"
    "add $1, %rdi; js seldom.cold; ret; .cfi_endproc; .size seldom, . - seldom\n"
    ".type seldom.cold, @function; seldom.cold: .cfi_startproc; jmp forwards; .cfi_endproc\n"
    ".size seldom.cold, . - seldom.cold");
// Both of its jumps lead into a call site that starts with the argument, as Clang's do.
asm(".globl padded; .type padded, @function; padded: .cfi_startproc\n"
    ".cfi_personality 0x9b, DW.ref.__gxx_personality_v0; .cfi_lsda 0x1b, 4f\n"
    "push %rax; .cfi_def_cfa_offset 16; test %esi, %esi; jz 0f; jmp 1f; 0: jmp 1f\n"
    "1: mov $1, %edi; call thrower; 2: xor %eax, %eax; 3: pop %rcx; .cfi_def_cfa_offset 8; ret\n"
    ".cfi_endproc; .size padded, . - padded\n"
    ".pushsection .gcc_except_table, \"a\"; 4: .byte 0xff, 0xff, 1, 4, 1b - padded, 2b - 1b, 3b - padded, 0\n"
    ".popsection");
int main(int count, char **) { std::printf("%ld\n", arithmetic(count, 2) + catcher(count) + cases(count) + distances(0)); }
"#;

const FOR_MIPS: &str = "
int sink;
__attribute__((noipa)) int leaf(int n) { while (n--) sink += n & 1 ? sink : 3; return sink; }
__attribute__((noipa)) int caller(int n) { return leaf(n) + 1; }
int main(int count) { return caller(count); }
";

/// A sound rewrite to tamper with.
struct Subject {
    executable: Executable<'static>,
    output: Program<'static>,
}

static SUBJECT: LazyLock<Option<Subject>> =
    LazyLock::new(|| Some(Subject::new(X86_64.build("a.cc", SOURCE, &["-pie", "-fPIE"])?)));

/// Its probes borrow the link register, and its branches have delay slots.
static ON_MIPS: LazyLock<Option<Subject>> = LazyLock::new(|| {
    Some(Subject::new(CROSS_TARGETS[0].build("a.c", FOR_MIPS, &["-pie", "-fPIE", "-fasynchronous-unwind-tables"])?))
});

impl Subject {
    fn new(input: Vec<u8>) -> Self {
        Self::with(input, &Options { flow: Some(Detail::Paths), contexts: true, ..Options::default() })
    }

    fn with(input: Vec<u8>, options: &Options) -> Self {
        let executable = Executable::parse(input.leak()).unwrap();
        let bytes = driver::profile(&executable, options, &|_| true, &|_, _| ()).unwrap().file.into_bytes();
        Self { executable, output: Program::new(Image::parse_any(bytes.leak()).unwrap()).unwrap() }
    }

    fn original(&self, name: &str) -> Addr {
        self.executable.image().symbol_address(name).unwrap()
    }

    /// The instructions of the copy of the routine, each with its text.
    fn copy(&self, name: &str) -> Vec<(Instruction, String)> {
        let symbol = self.output.image.symbols().iter().rfind(|symbol| symbol.name == name).unwrap();
        let all = std::iter::successors(self.output.decode(symbol.address), |it| self.output.decode(it.end()));
        let inside = all.take_while(|it| it.address < symbol.address + symbol.size);
        inside.map(|it| (it, self.output.isa.text(&it, self.output.bytes(&it)))).collect()
    }

    #[track_caller]
    fn find(&self, name: &str, part: &str) -> Instruction {
        let copy = self.copy(name);
        copy.iter().find(|(_, text)| text.contains(part)).unwrap_or_else(|| panic!("{name} has no `{part}`")).0
    }

    /// A long instruction of the probe that comes first in `arithmetic`.
    fn probe(&self) -> Instruction {
        self.find("arithmetic", "%fs:")
    }

    /// What the verifier says once the output has these bytes at `address`.
    fn verdict(&self, address: Addr, bytes: &[u8]) -> Option<String> {
        let image = &self.output.image;
        let offset = image.bytes_at(address).as_ptr().addr() - image.bytes.as_ptr().addr();
        let mut tampered = image.bytes.to_vec();
        tampered[offset..][..bytes.len()].copy_from_slice(bytes);
        match check(&self.executable, &tampered) {
            Err(Error::Internal(fault)) => Some(fault),
            result => result.map(|_| None).unwrap(),
        }
    }

    #[track_caller]
    fn assert_caught(&self, address: Addr, bytes: &[u8], cause: &str) {
        let verdict = self.verdict(address, bytes).expect("the fault is caught");
        assert!(verdict.contains(cause), "{verdict}");
    }

    /// Puts `code` and then `nop`s in the place of `instruction`.
    #[track_caller]
    fn assert_replacement_caught(&self, instruction: Instruction, code: &[u8], cause: &str) {
        let mut bytes = vec![0x90; instruction.size.into()];
        bytes[..code.len()].copy_from_slice(code);
        self.assert_caught(instruction.address, &bytes, cause);
    }

    /// The addresses of the words in the copy of a routine for MIPS that have these bits under the `mask`.
    fn words(&self, name: &str, bits: u64, mask: u64) -> Vec<Addr> {
        let copy = self.copy(name);
        let all = (copy[0].0.address.0..copy[copy.len() - 1].0.end().0).step_by(4).map(Addr);
        let words: Vec<Addr> = all.filter(|&at| self.output.image.read(at, 4).unwrap() & mask == bits).collect();
        assert!(!words.is_empty(), "{name} has no {bits:#x}");
        words
    }

    fn plus(&self, field: Addr, addend: i32) -> [u8; 4] {
        (self.output.image.read(field, 4).unwrap() as i32).wrapping_add(addend).to_le_bytes()
    }
}

#[test]
fn a_sound_rewrite_passes_and_all_of_it_is_covered() {
    let Some(subject) = &*SUBJECT else { return };
    let verified = check(&subject.executable, subject.output.image.bytes).unwrap();
    assert_eq!(verified.routines, subject.executable.routines().filter(|it| it.doubt().is_none()).count());
    assert!(verified.instructions > 150, "{verified:?}");
}

#[test]
fn a_probe_may_look_like_the_first_instruction_of_the_call_site_that_it_leads_to() {
    let Some(subject) = &*SUBJECT else { return };
    let subject = Subject::with(
        subject.executable.image().bytes.to_vec(),
        &Options { flow: Some(Detail::Edges), ..Options::default() },
    );
    let copy = subject.copy("padded");
    let after_branch = copy.iter().skip_while(|(_, text)| !text.starts_with("test"));
    let (count, _) =
        after_branch.take_while(|(_, text)| !text.contains("%edi")).find(|it| it.1.contains("inc")).unwrap();
    let mut bytes = vec![0x90; count.size.into()];
    bytes[..5].copy_from_slice(&[0xbf, 1, 0, 0, 0]); // mov $1, %edi
    assert_eq!(subject.verdict(count.address, &bytes), None);
}

#[test]
fn a_frame_that_grows_or_shrinks_wrongly() {
    let Some(subject) = &*SUBJECT else { return };
    let shrinks =
        subject.copy("grows").into_iter().rfind(|(_, text)| text.starts_with("lea 0x10(%rsp),%rsp")).unwrap().0;
    subject.assert_replacement_caught(shrinks, &[], "in the routine from");
    subject.assert_caught(shrinks.end().offset(-1), &[8], "in the routine from");
    // The copy of the return address is missing.
    let second_push =
        subject.copy("grows").into_iter().rfind(|(_, text)| text.contains("(%rsp)") && text.starts_with("push"));
    subject.assert_replacement_caught(second_push.unwrap().0, &[0x90, 0x90, 0x50], "in the routine from");
}

#[test]
fn a_missing_or_changed_instruction() {
    let Some(subject) = &*SUBJECT else { return };
    subject.assert_replacement_caught(subject.find("arithmetic", "imul %rsi"), &[], "before any `imul");
    let comparison = subject.find("arithmetic", "$0x4d");
    subject.assert_caught(comparison.end().offset(-1), &[78], "`cmp $0x4d");
    let field = subject.find("distances", &subject.original("sink").to_string()).end().offset(-4);
    subject.assert_caught(field, &subject.plus(field, 4), "in the routine from");
}

#[test]
fn a_branch_in_the_wrong_sense() {
    let Some(subject) = &*SUBJECT else { return };
    let after_comparison = subject.copy("arithmetic").into_iter().skip_while(|(_, text)| !text.contains("$0x4d"));
    let branch = after_comparison.map(|(it, _)| it).find(|it| matches!(it.flow, Flow::Branch(_))).unwrap();
    let opcode = branch.address + u64::from(branch.size > 2);
    subject.assert_caught(opcode, &[subject.output.image.bytes_at(opcode)[0] ^ 1], "in the routine from");
}

#[test]
fn a_call_or_a_patch_that_leads_to_another_routine() {
    let Some(subject) = &*SUBJECT else { return };
    let [thrower, cases] = ["thrower", "cases"].map(|name| subject.copy(name));
    let is_of_thrower = |it: &Instruction| thrower.iter().any(|(first, _)| it.flow == Flow::Call(first.address));
    let call = subject.copy("catcher").into_iter().map(|(it, _)| it).find(is_of_thrower).unwrap();
    for end in [call.end(), subject.original("thrower") + 5] {
        subject.assert_caught(
            end.offset(-4),
            &((cases[0].0.address - end) as u32).to_le_bytes(),
            "in the routine from",
        );
    }
}

#[test]
fn every_wrong_entry_of_a_copied_or_translating_table() {
    let Some(subject) = &*SUBJECT else { return };
    let data = subject.output.image.section(".eelrs.rodata").unwrap();
    let entries = (data.start.0..data.end.0).step_by(4).map(Addr);
    let caught_in = |name| {
        let routine = format!("from {},", subject.original(name));
        let is_caught = |&entry: &Addr| {
            subject.verdict(entry, &subject.plus(entry, -1 << 24)).is_some_and(|it| it.contains(&routine))
        };
        entries.clone().filter(is_caught).count()
    };
    let distances = subject.executable.routine_at(subject.original("distances")).unwrap();
    assert_eq!(caught_in("cases"), 5);
    assert_eq!(caught_in("distances"), distances.graph().len() - 1, "one for each label but the entry");
}

#[test]
fn a_probe_that_overwrites_a_live_register_or_flag() {
    let Some(subject) = &*SUBJECT else { return };
    let probe = subject.probe();
    subject.assert_replacement_caught(probe, &[0x31, 0xf6], "has overwritten what `"); // xor %esi, %esi
    subject.assert_replacement_caught(probe, &[0x31, 0xdb], "live registers {3}"); // xor %ebx, %ebx
    subject.assert_replacement_caught(subject.find("crowded", "lahf"), &[], "has overwritten what `");
}

#[test]
fn a_probe_that_writes_to_the_programs_memory() {
    let Some(subject) = &*SUBJECT else { return };
    let (probe, cause) = (subject.probe(), "writes to the program's memory");
    subject.assert_replacement_caught(probe, &[0xff, 0x07], cause); // incl (%rdi)
    subject.assert_replacement_caught(probe, &[0xff, 0x04, 0x24], cause); // incl (%rsp)
    let to_sink = ((subject.original("sink") - probe.address) as u32).wrapping_sub(6).to_le_bytes();
    subject.assert_replacement_caught(probe, &[&[0xff, 0x05], &to_sink[..]].concat(), cause); // incl sink(%rip)
    let in_loop = subject.copy("crowded").into_iter().skip_while(|(_, text)| !text.contains("%rdi,-8(%rsp)"));
    let start = in_loop.into_iter().find(|(_, text)| text.contains(",-0x80(%rsp)")).unwrap().0;
    subject.assert_replacement_caught(start, &[0xff, 0x44, 0x24, 0xf8], "below the stack pointer"); // incl -8(%rsp)
}

#[test]
fn a_probe_that_moves_the_stack_pointer_unannounced() {
    let Some(subject) = &*SUBJECT else { return };
    let probe = subject.probe();
    subject.assert_replacement_caught(probe, &[0x57, 0x5f], "unwind rules of a probe"); // push %rdi; pop %rdi
}

#[test]
fn wrong_unwind_rules_and_call_sites() {
    let Some(subject) = &*SUBJECT else { return };
    let (image, catcher) = (&subject.output.image, subject.copy("catcher")[0].0.address);
    let (instructions, lsda) = subject.output.frames.covering(catcher).unwrap().parts();
    let code = &image.bytes_at(instructions.start)[..(instructions.end - instructions.start) as usize];
    // DW_CFA_def_cfa_offset 16
    let offset = code.windows(2).position(|pair| pair == [0x0e, 16]).unwrap() as u64;
    subject.assert_caught(instructions.start + offset + 1, &[24], "unwind rules");

    // The first call site is that of `thrower`. It follows five bytes of header, and has four numbers.
    let mut ends = (5..).map(|offset| lsda.unwrap() + offset).filter(|&at| image.bytes_at(at)[0] < 0x80);
    let [length, _, action] = [ends.nth(1), ends.next(), ends.next()].map(Option::unwrap);
    subject.assert_caught(action, &[0], "exception");
    subject.assert_caught(length + 1, &[image.bytes_at(length + 1)[0] ^ 0x40], "in the routine from");
}

#[test]
fn changes_to_the_original() {
    let Some(subject) = &*SUBJECT else { return };
    let input = subject.executable.image();
    subject.assert_caught(input.section(".rodata").unwrap().start, &[0xaa], "data has changed");
    subject.assert_caught(input.section(".plt").unwrap().start, &[0xcc], "neither padding nor");
    let main = subject.original("main");
    subject.assert_caught(main, &[&input.bytes_at(main)[..16], &[0xcc]].concat(), "still entered here");
}

const NOP: [u8; 4] = [0; 4];

#[test]
fn a_live_link_register_that_is_not_where_the_unwind_rules_say() {
    let Some(subject) = &*ON_MIPS else { return };
    // move $N, $ra
    for keep in subject.words("leaf", 0x03e0_0025, 0xffff_07ff) {
        subject.assert_caught(keep, &NOP, "unwind rules");
    }
}

#[test]
fn a_probe_that_overwrites_an_argument_before_a_call() {
    let Some(subject) = &*ON_MIPS else { return };
    // lw $at, N(...)
    let probe = subject.words("caller", 0x8c01_0000, 0xfc1f_0000)[0];
    subject.assert_caught(probe, &[0, 0, 0x20, 0x25], "live registers {4}"); // move $a0, $zero
}

#[test]
fn a_branch_with_a_borrowed_delay_slot_and_the_wrong_frame() {
    let Some(subject) = &*ON_MIPS else { return };
    // addiu $sp, $sp, N; b ...
    let is_before_branch = |&at: &Addr| subject.output.image.read(at + 4, 2) == Some(0x1000);
    let rises: Vec<Addr> =
        subject.words("leaf", 0x27bd_0000, 0xffff_8000).into_iter().filter(is_before_branch).collect();
    assert!(!rises.is_empty());
    for rise in rises {
        subject.assert_caught(rise, &NOP, "unwind rules");
    }
}
