//! What the AArch64 decoder says of each instruction holds when QEMU runs it.
//!
//! Each word runs twice, from states that agree only in the registers that it is said to read.

use std::env;
use std::fs::{self, File};

use eelrs_arch::{Addr, Effect, Expression, Flow, Instruction, Isa, Machine, Reg, Sum, Traits, snippet::Extension};

use crate::support::target::Target;
use crate::support::{Finish, Scratch, repository};

/// Of the 2²² choices for all but the first two register fields, every so many are tried. `EELRS_TEST_STRIDE=1` is all.
const STRIDE: usize = 61;
/// These are as in aarch64_effects.c.
const CODE: u64 = 0x4000_0000;
const BATCH: usize = 1 << 13;
const MIDDLE_OF_WINDOW: u64 = 0x2000_0800;
const SIGILL: u64 = 4;
const SIGSEGV: u64 = 11;
const FLAGS: usize = 32;

type Registers = [u64; 33];

struct Trial {
    word: u32,
    instruction: Option<Instruction>,
    before: [Registers; 2],
}

#[derive(Debug)]
struct Outcome {
    signal: u64,
    /// Hashes of the vector registers and of memory.
    others: [u64; 2],
    changed: std::ops::Range<u64>,
    after: Registers,
}

struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.0 ^ self.0 >> 32
    }

    /// Small numbers matter to shifts, loops and indices.
    fn registers(&mut self) -> Registers {
        let mask = if self.next().is_multiple_of(2) { u64::MAX } else { 31 };
        std::array::from_fn(|number| self.next() & if number == FLAGS { 15 } else { mask })
    }
}

#[test]
fn registers_and_memory_change_as_the_decoder_says() {
    let Some(target) = Target::under_test().into_iter().find(|target| target.name == "aarch64") else { return };
    let machine = Machine { number: 183, flags: 0, word: 8, big_endian: false, fixed: true, end: 0, is_loader: false };
    let (isa, scratch) = (eelrs_arch::select(machine).unwrap(), Scratch::new("effects"));
    let (runner, source) = (scratch.join("runner"), repository().join("tests/suite/aarch64_effects.c"));
    target.compiler(&target.tool("gcc")).args(["-O2", "-static", "-o"]).args([&runner, &source]).succeed();

    let stride = env::var("EELRS_TEST_STRIDE").map_or(STRIDE, |stride| stride.parse().unwrap());
    let mut random = Random(1);
    let words = (0..1 << 22).step_by(stride).map(|class: u32| class << 10 | random.next() as u32 & 0x3ff);
    let words: Vec<u32> = words.filter(|&word| can_be_tried(&*isa, word)).collect();
    let (mut faults, mut have_run) = (Vec::new(), 0);
    for words in words.chunks(8 * BATCH) {
        let trials: Vec<Trial> =
            (0..).zip(words).map(|(index, &word)| trial(&*isa, index, word, &mut random)).collect();
        let runs =
            trials.iter().flat_map(|trial| trial.before.map(|before| [&[trial.word.into()], &before[..]].concat()));
        let (input, output) = (scratch.join("trials"), scratch.join("outcomes"));
        fs::write(&input, runs.flatten().flat_map(u64::to_le_bytes).collect::<Vec<_>>()).unwrap();
        let mut emulator = target.emulator(&scratch);
        emulator.args(["-cpu", "max,sve-default-vector-length=32,pauth-impdef=on"]).arg(&runner);
        let status =
            emulator.stdin(File::open(input).unwrap()).stdout(File::create(&output).unwrap()).status().unwrap();
        assert!(status.success(), "{status}");

        let outcomes = read_outcomes(&fs::read(output).unwrap());
        assert_eq!(outcomes.len(), 2 * trials.len());
        for (trial, outcomes) in trials.iter().zip(outcomes.as_chunks().0) {
            have_run += usize::from(outcomes[0].signal == 0);
            if let Err(fault) = judge(&*isa, trial, outcomes) {
                let text = trial.instruction.map(|it| isa.text(&it, &trial.word.to_le_bytes()));
                faults.push(format!("{:08x} {}: {fault}", trial.word, text.unwrap_or_default()));
            }
        }
    }
    eprintln!("{have_run} of {} words have run", words.len());
    assert!(faults.is_empty(), "{} words:\n{}", faults.len(), faults.join("\n"));
    assert!(4 * have_run > words.len());
}

/// Branches would leave, SME needs a mode of its own, and system registers tell the time.
fn can_be_tried(isa: &dyn Isa, word: u32) -> bool {
    let is_hint_or_flags = word & !0xfe0 == 0xd503_201f || word & !0x20_001f == 0xd51b_4200;
    let is_control = word >> 26 & 7 == 0b101 && !is_hint_or_flags;
    let instruction = isa.decode(&word.to_le_bytes(), Addr(0), &mut Vec::new());
    let stays = instruction.is_none_or(|it| it.flow == Flow::Next && !it.traits.contains(Traits::IMMOVABLE));
    // QEMU 7.2 aborts at some of the unallocated words among the operations on one vector of halves.
    let may_abort = word & 0x8f7e_0c00 == 0x0e78_0800;
    !is_control && !may_abort && stays && isa.unknown_extension(&word.to_le_bytes()).is_none()
}

fn trial(isa: &dyn Isa, index: usize, word: u32, random: &mut Random) -> Trial {
    let code = word.to_le_bytes();
    let instruction = isa.decode(&code, Addr(CODE + 8 * (index % BATCH) as u64), &mut Vec::new());
    let mut before = [random.registers(), random.registers()];
    let Some(instruction) = instruction else { return Trial { word, instruction, before } };
    for reach in isa.reaches(&instruction, &code) {
        let base = match reach.access.at {
            Some(at) => at.base.filter(|&base| Some(base) != at.index),
            None => Some(Reg((word >> 5 & 31) as u8)),
        };
        if let Some(Reg(base)) = base {
            before[0][usize::from(base)] = 0;
            let rest = reach.access.at.map_or(0, |at| value_of(at, reach.narrow_index, &before[0]));
            before[0][usize::from(base)] = MIDDLE_OF_WINDOW.wrapping_sub(rest);
        }
    }
    for Reg(number) in instruction.reads.iter() {
        before[1][usize::from(number)] = before[0][usize::from(number)];
    }
    Trial { word, instruction: Some(instruction), before }
}

fn read_outcomes(bytes: &[u8]) -> Vec<Outcome> {
    let words: Vec<u64> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let outcome = |&[signal, vectors, memory, start, end, after @ ..]: &[u64; 38]| Outcome {
        signal,
        others: [vectors, memory],
        changed: start..end,
        after,
    };
    words.as_chunks().0.iter().map(outcome).collect()
}

fn judge(isa: &dyn Isa, trial: &Trial, [first, second]: &[Outcome; 2]) -> Result<(), String> {
    let require = |holds: bool, fault: String| if holds { Ok(()) } else { Err(fault) };
    let Some(instruction) = trial.instruction else {
        return require(first.signal == SIGILL, "it does not decode, but runs".into());
    };
    let (code, before) = (trial.word.to_le_bytes(), &trial.before[0]);
    let reach = isa.reaches(&instruction, &code).pop();
    let address = reach.and_then(|reach| Some(value_of(reach.access.at?, reach.narrow_index, before)));
    if first.signal != 0 || second.signal != 0 {
        return require(first.signal != SIGSEGV || address != Some(MIDDLE_OF_WINDOW), "it goes elsewhere".into());
    }

    require(first.others == second.others, "memory or vectors depend on a register that it does not read".into())?;
    for number in 0..=FLAGS {
        let (register, values) = (Reg(number as u8), [first.after[number], second.after[number]]);
        let name = isa.register_name(register);
        if instruction.writes.contains(register) {
            require(values[0] == values[1], format!("{name} is not replaced, or by something that it does not read"))?;
        } else {
            require(values == trial.before.map(|before| before[number]), format!("it writes {name}"))?;
        }
    }
    if !first.changed.is_empty() {
        let access = reach.map(|reach| reach.access).filter(|access| access.stores).ok_or("it stores")?;
        let is_within =
            |start: u64| start <= first.changed.start && first.changed.end <= start + u64::from(access.size);
        require(access.size == 0 || address.is_none_or(is_within), format!("it stores to {:x?}", first.changed))?;
    }
    let effects = isa.effects(&instruction, &code);
    for &effect in &effects {
        let Effect::Assign(register, expression) = effect else { continue };
        // What a register gets that an instruction names twice is up to the processor.
        let is_alone = effects.iter().filter(|it| matches!(it, Effect::Assign(other, _) if *other == register)).count()
            == 1
            && (instruction.writes.len() > 1 || effects.len() == 1 || reach.is_none());
        let narrow_index = reach.and_then(|reach| reach.narrow_index);
        let expected = evaluate(expression, narrow_index, before).filter(|_| is_alone);
        let is_ambiguous = reach.is_some()
            && effects.len() == 1
            && !matches!(expression, Expression::Load { .. })
            && [trial.word & 31, trial.word >> 10 & 31].contains(&register.0.into());
        let found = first.after[usize::from(register.0)];
        require(is_ambiguous || expected.is_none_or(|it| it == found), format!("it is not {expression:?}"))?;
    }
    Ok(())
}

fn extended(value: u64, size: u8, signed: bool) -> u64 {
    let unused = 64 - 8 * u32::from(size);
    if signed { ((value << unused) as i64 >> unused) as u64 } else { value << unused >> unused }
}

fn value_of(sum: Sum, narrow_index: Option<Extension>, registers: &Registers) -> u64 {
    let [base, index] = [sum.base, sum.index].map(|part| part.map_or(0, |Reg(number)| registers[usize::from(number)]));
    let index = narrow_index.map_or(index, |extension| extended(index, 4, extension == Extension::Sign));
    base.wrapping_add(index.wrapping_mul(sum.scale.into())).wrapping_add_signed(sum.offset)
}

/// `None` for a load from outside the window.
fn evaluate(expression: Expression, narrow_index: Option<Extension>, registers: &Registers) -> Option<u64> {
    let value = |Reg(number)| registers[usize::from(number)];
    Some(match expression {
        Expression::Sum(sum) => value_of(sum, None, registers),
        Expression::Load { at, size, signed } => {
            let offset =
                Some(value_of(at, narrow_index, registers) ^ MIDDLE_OF_WINDOW & !0xfff).filter(|&it| it < 0xff0)?;
            let pattern =
                |index: u64| u128::from(0x9e37_79b9_7f4a_7c15u64.wrapping_mul(index + 1) ^ 0x5555_aaaa_3333_cccc);
            extended(((pattern(offset / 8 + 1) << 64 | pattern(offset / 8)) >> (offset % 8 * 8)) as u64, size, signed)
        }
        Expression::Extend { source, size, signed } => extended(value(source), size, signed),
        Expression::Indexed { base, index, size, signed, scale } => {
            value(base).wrapping_add(extended(value(index), size, signed).wrapping_mul(scale.into()))
        }
        Expression::And(source, mask) => value(source) & mask,
        Expression::Or(source, bits) => value(source) | bits,
        Expression::Xor(source, bits) => value(source) ^ bits,
        Expression::Difference(a, b) => value(a).wrapping_sub(value(b)),
    })
}
