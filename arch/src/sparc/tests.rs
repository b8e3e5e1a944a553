//! The decoder against capstone, register windows, and the forms of branches.

use std::collections::BTreeMap;
use std::{env, fs};

use object::{Object, ObjectSection};

use super::abi::{CODES, FP, G0, G1, I7, INS, LOCALS, O0, O1, SP};
use super::encode::{EQUAL, JUMP, JUMP_NOW, NOP, arithmetic, mov, put};
use super::word::ANNUL;
use super::*;
use crate::assembler::{Assembler, Mark, Placement, Reference, Target};
use crate::{Decode, DelaySlot, Effect, Emit, Expression, Flow, Instruction, NewAddr, RegSet, Sum, Traits};

const HERE: Addr = Addr(0x100_0000);
const L7: Reg = Reg(23);
const I0: Reg = Reg(24);
const RESTORE: u32 = 0x81e8_0000;

fn back_end(version: Version) -> Sparc {
    Sparc { version, absolute: false, may_extend_below: false, thunks: BTreeMap::new() }
}

fn code(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn decode_as(sparc: &Sparc, words: &[u32]) -> Instruction {
    sparc.decode(&code(words), HERE, &mut Vec::new()).unwrap()
}

fn decode(words: &[u32]) -> Instruction {
    decode_as(&back_end(Version::V9), words)
}

/// Capstone's text for each word of `code`.
fn listing(code: &[u8]) -> String {
    back_end(Version::V9)
        .text(&decode(&[NOP.0]).with(crate::Form { size: code.len() as u8, ..Default::default() }), code)
}

/// The integer registers that some of capstone's operands name.
fn named_registers(operands: &str) -> RegSet {
    let register = |name: &str| match name.as_bytes() {
        [b's', b'p', ..] => Some(SP),
        [b'f', b'p', ..] => Some(FP),
        [bank, digit @ b'0'..=b'7', ..] => {
            b"goli".iter().position(|it| it == bank).map(|it| Reg(8 * it as u8 + digit - b'0'))
        }
        _ => None,
    };
    operands.split('%').skip(1).filter_map(register).collect::<RegSet>() - G0
}

/// Holds what is decoded, with a `nop` for any slot, against what `text` says: the flow and the integer registers.
fn agrees(instruction: &Instruction, text: &str) -> bool {
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
    let (mnemonic, annuls) = (mnemonic.split(',').next().unwrap(), mnemonic.contains(",a"));
    let is_any = |names: &str| names.split(' ').any(|name| name == mnemonic);
    let is_branch = mnemonic.starts_with('b') || mnemonic.starts_with("fb");
    let (sources, last) = operands.rsplit_once(", ").unwrap_or(("", operands));
    let number = u64::from_str_radix(last.trim_start_matches("0x"), 16).ok();
    let flow_agrees = match instruction.flow {
        Flow::Next => !is_branch && !is_any("jmp jmpl ret retl rett unimp"),
        Flow::Branch(target) => {
            is_branch && number == Some(target.0) && annuls == (instruction.slot == DelaySlot::IfTaken)
        }
        Flow::Jump(target) => {
            is_any("b ba") && number == Some(target.0) && annuls == (instruction.slot == DelaySlot::None)
        }
        Flow::Call(target) => mnemonic == "call" && number == Some(target.0),
        Flow::IndirectCall => mnemonic == "call" && number.is_none(),
        Flow::IndirectJump => is_any("jmp jmpl ret"),
        Flow::Return => is_any("retl rett jmp"),
        Flow::SystemCall | Flow::Trap => return is_any("ta unimp"),
    };
    let only_reads = is_branch || is_any("cmp call jmp rett flush") || last.starts_with('[');
    let written = if only_reads { RegSet::NONE } else { named_registers(last) };
    let mut reads = named_registers(if only_reads { operands } else { sources });
    reads |= if is_any("cas casx swap") { written } else { RegSet::NONE };
    let mut kills = if mnemonic.starts_with("mov") && mnemonic != "mov" { RegSet::NONE } else { written };
    match mnemonic {
        "call" => kills |= O7,
        "retl" | "save" => reads |= O7,
        "ret" => reads |= I7,
        "ta" | "flushw" | "alignaddr" => return flow_agrees && (reads - instruction.reads).is_empty(),
        _ => {}
    }
    let sets_codes = mnemonic == "cmp" || mnemonic.ends_with("cc") && !is_any("bcc movcc fmovscc fmovdcc");
    let integers = RegSet::range(0, 31);
    flow_agrees
        && [instruction.reads & integers, instruction.kills & integers] == [reads, kills]
        && (written - instruction.writes).is_empty()
        && instruction.kills.contains(CODES) == sets_codes
        && (instruction.reads.contains(CODES)
            || !operands.contains("%icc") && !operands.contains("%xcc")
            || is_any("ba"))
}

#[test]
fn the_decoder_agrees_with_capstone_on_the_c_libraries() {
    let libraries = [("lib", Version::V9), ("lib32", Version::V8Plus)];
    for ((directory, version), library) in libraries.into_iter().flat_map(|it| [(it, "libc.so.6"), (it, "libm.so.6")]) {
        let path = format!("/usr/sparc64-linux-gnu/{directory}/{library}");
        let Ok(file) = fs::read(&path) else {
            assert!(env::var_os("EELRS_TEST_NO_SKIPS").is_none(), "{path} is missing");
            eprintln!("skipped: {path} is missing");
            continue;
        };
        let (file, sparc) = (object::File::parse(&*file).unwrap(), back_end(version));
        let mut words = file.section_by_name(".text").unwrap().data().unwrap().as_chunks::<4>().0.to_vec();
        words.sort_unstable();
        words.dedup();
        let mut compared = 0;
        for bytes in &words {
            let (word, text) = (u32::from_be_bytes(*bytes), listing(bytes));
            // Capstone lacks pairs of words, alternate spaces and some state registers. Jump tables are no code.
            if !text.starts_with(".word") && !text.ends_with(',') && Word(word).distance() != 8 {
                let instruction = decode_as(&sparc, &[word, NOP.0]);
                assert!(agrees(&instruction, &text), "{path}: {text} is not {instruction:?}");
                compared += 1;
            }
        }
        assert!(compared > words.len() * 95 / 100, "{path}: compared {compared} of {}", words.len());
    }
}

#[test]
fn a_slot_is_part_of_its_branch() {
    let own_operand = decode(&[0x0aca_0004, mov(0, O0).0]); // brnz %o0, .+16
    assert_eq!((own_operand.size, own_operand.flow), (8, Flow::Branch(HERE + 16)));
    assert_eq!((own_operand.reads, own_operand.kills), (O0.into(), O0.into()));
    let annulled = decode(&[0x2aca_0004, mov(1, O1).0]); // brnz,a %o0, .+16
    assert_eq!((annulled.slot, annulled.writes, annulled.kills), (DelaySlot::IfTaken, O1.into(), RegSet::NONE));
    assert_eq!(decode(&[JUMP_NOW.0 | 4, mov(1, O1).0]).size, 4);
    assert!(decode(&[JUMP.0 | 4, JUMP.0 | 8]).traits.contains(Traits::IMMOVABLE));
    let comparing = decode(&[0x12c2_0089]); // cwbe %o0, %o1, .+16
    assert_eq!((comparing.size, comparing.flow, comparing.reads), (4, Flow::Branch(HERE + 16), RegSet::of(&[O0, O1])));
}

#[test]
fn only_a_real_call_is_a_call() {
    let (call, mut sparc) = (0x4000_0010, back_end(Version::V8Plus)); // call .+64
    assert_eq!(decode(&[call, RESTORE]).flow, Flow::Jump(HERE + 64));
    assert_eq!(decode(&[call, mov(G1, O7).0]).flow, Flow::Jump(HERE + 64));
    assert_eq!(decode(&[0x4000_0002, NOP.0]).flow, Flow::Next); // call .+8
    assert!(decode(&[call, arithmetic(ADD, O7, 16, O7).0]).traits.contains(Traits::IMMOVABLE));
    let returns_structure = [call, NOP.0, 24]; // unimp 24
    assert_eq!((decode_as(&sparc, &returns_structure).size, decode(&returns_structure).size), (12, 8));

    sparc.survey(&code(&[RETL.0, arithmetic(ADD, O7, L7, L7).0]), HERE + 64);
    let words = [call, arithmetic(ADD, L7, 0x20, L7).0];
    let thunk = decode_as(&sparc, &words);
    assert_eq!((thunk.flow, thunk.reads, thunk.kills), (Flow::Next, L7.into(), RegSet::of(&[O7, L7])));
    let sum = Expression::Sum(Sum::offset(L7, HERE.0 as i64 + 0x20));
    assert_eq!(sparc.effects(&thunk, &code(&words))[0], Effect::Assign(L7, sum));
}

#[test]
fn a_return_address_that_is_only_set_aside_is_not_changed() {
    let traits = |word: Word| decode(&[word.0]).traits;
    assert_eq!([traits(mov(O7, G1)), traits(arithmetic(encode::OR, O7, G0, G1))], [Traits::empty(); 2]);
    assert_eq!(traits(arithmetic(ADD, O7, L7, L7)), Traits::CHANGES_RETURN_ADDRESS);
}

#[test]
fn liveness_follows_the_window() {
    let live_before =
        |words: &[u32], after: &[Reg]| back_end(Version::V9).live_before(&decode(words), RegSet::of(after));
    let save = arithmetic(encode::SAVE, SP, -176, SP).0;
    assert_eq!(live_before(&[save], &[I0, O1, L7, G1]), RegSet::of(&[O0, SP, O7, G1]) | LOCALS | INS);
    assert_eq!(live_before(&[RESTORE], &[O0, L7, G1]), RegSet::of(&[I0, SP, G1]));
    // return %i7 + 8; mov %o1, %o0
    assert_eq!(live_before(&[0x81cf_e008, mov(O1, O0).0], &[O0, SP]), RegSet::of(&[Reg(25), FP, I7, SP]));
    // ret; restore %l7, %g0, %o0
    assert_eq!(live_before(&[0x81c7_e008, 0x91ed_c000], &[O0]), RegSet::of(&[L7, I7, SP]));
}

#[test]
fn other_variants_are_refused_by_name() {
    let refusal = |number, flags, word| {
        Sparc::new(Machine { number, flags, word, big_endian: true, fixed: true, end: 0, is_loader: false }).err()
    };
    assert_eq!([refusal(2, 0, 4), refusal(18, 0x300, 4), refusal(43, 0x202, 8)], [None; 3]);
    assert_eq!(refusal(18, LITTLE_ENDIAN_DATA, 4), Some("little-endian SPARC"));
    assert_eq!(refusal(43, 0, 4), Some("SPARC V9 with 32-bit pointers"));
}

/// The first form of `reference` that reaches this far.
fn reaching(mut reference: Reference, distance: u64) -> String {
    loop {
        let mut bytes = vec![0; reference.size.into()];
        if reference::fill(&reference, Placement { at: HERE.into(), target: NewAddr(HERE.0 + distance) }, &mut bytes) {
            return listing(&bytes);
        }
        assert!(reference::widen(&mut reference));
    }
}

#[test]
fn branches_grow_until_they_reach() {
    let (annulling, slot) = (encode::branch_on_register(O0, true), mov(1, O1));
    let [plain, annulling] =
        [Word(annulling.0 & !ANNUL), annulling].map(|it| reference::branch(it, slot, Target::Runtime(0)));
    assert_eq!(reaching(plain, 0x1_fffc), "brz,pn %o0, 0x101fffc; mov 1, %o1");
    assert_eq!(reaching(plain, 0x2_0000), "brnz %o0, 0x100000c; mov 1, %o1; ba,a 0x1020000");
    assert_eq!(reaching(annulling, 0x2_0000), "brz,a,pn %o0, 0x100000c; mov 1, %o1; ba,a 0x1000010; ba,a 0x1020000");
    let far = "save %sp, -0x80, %sp; call 0x2000000; restore";
    assert_eq!(reaching(plain, 0x100_0000), format!("brnz %o0, 0x1000014; mov 1, %o1; {far}"));
    assert_eq!(reaching(reference::jump(Target::Runtime(0)), 0x100_0000), far);
}

#[test]
fn empty_slots_are_filled_from_before_or_from_the_target() {
    let (sparc, mut out) = (back_end(Version::V9), Assembler::default());
    let (top, first, test) = (out.label(), mov(1, O1), arithmetic(encode::SUBCC, O0, 0, G0));
    let branch = reference::branch(encode::branch(EQUAL, false), NOP, Target::Label(top));
    out.bind(top);
    put(&mut out, &[first, test]);
    out.reference(branch);
    put(&mut out, &[mov(2, O1)]);
    out.reference(branch);
    let (mut code, _) = out.finish();
    sparc.fill_slots(&mut code);
    let branches = code.marks.iter().filter_map(|&(_, mark)| match mark {
        Mark::Reference(reference) => Some(reaching(reference, 0)),
        _ => None,
    });
    assert_eq!(branches.collect::<Vec<_>>(), ["be,a 0x1000004; mov 1, %o1", "be 0x1000000; mov 2, %o1"]);
    assert_eq!(code.bytes.len(), 8);
}

#[test]
fn no_branch_comes_between_a_product_and_its_use_on_v8_plus() {
    let product = arithmetic(encode::UMUL, O0, O1, G1);
    let is_copied = |version, word| {
        let mut out = Assembler::default();
        let label = out.label();
        out.reference(reference::jump(Target::Label(label)));
        out.bind(label);
        put(&mut out, &[word]);
        let (mut stream, _) = out.finish();
        back_end(version).fill_slots(&mut stream);
        stream.marks.iter().any(|(_, mark)| matches!(mark, Mark::Reference(branch) if branch.data[1] == word.0))
    };
    assert!(is_copied(Version::V8Plus, mov(1, G1)) && is_copied(Version::V9, product));
    assert!(!is_copied(Version::V8Plus, product));
}
