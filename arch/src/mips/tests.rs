//! The decoder against capstone, and the forms of branches.

use std::collections::BTreeMap;
use std::{env, fs};

use object::{Object, ObjectSection};

use super::abi::{A0, AT, RA, SP, T9, V0, ZERO};
use super::encode::{B, BAL, NOP, Word, branch_if_equal, op};
use super::reference::Transfer;
use super::*;
use crate::assembler::{Assembler, Mark, Placement, Reference, Target};
use crate::{Addr, Decode, DelaySlot, Emit, Flow, Instruction, NewAddr, Reg, RegSet, Traits};

const O32: Mips = Mips { wide: false, big_endian: true, fixed: false };
const AT_ADDRESS: Addr = Addr(0x10_0000);

fn code(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

fn decode(words: &[u32]) -> Instruction {
    O32.decode(&code(words), AT_ADDRESS, &mut Vec::new()).unwrap()
}

/// Capstone's text for each word of `code`.
fn listing(mips: Mips, code: &[u8], address: Addr) -> String {
    mips.text(&Instruction::new(address, Flow::Next, crate::Form { size: code.len() as u8, ..*decode(&[0]) }), code)
}

/// The general registers that capstone's operands name, in order.
fn named_registers(operands: &str) -> Vec<Reg> {
    const NAMES: &str =
        "zero at v0 v1 a0 a1 a2 a3 t0 t1 t2 t3 t4 t5 t6 t7 s0 s1 s2 s3 s4 s5 s6 s7 t8 t9 k0 k1 gp sp fp ra";
    let names = operands.split('$').skip(1).filter_map(|rest| rest.split([',', '(', ')']).next());
    names.filter_map(|name| NAMES.split(' ').position(|known| known == name)).map(|number| Reg(number as u8)).collect()
}

/// Holds what is decoded against what `text` says: the kind of flow, its target, and the general registers.
fn agrees(instruction: &Instruction, text: &str) -> bool {
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
    let is_any = |names: &str| names.split(' ').any(|name| name == mnemonic);
    let is_branch = mnemonic.starts_with('b') && mnemonic != "break";
    let number =
        operands.rsplit(' ').next().and_then(|last| u64::from_str_radix(last.trim_start_matches("0x"), 16).ok());
    let flow_agrees = match instruction.flow {
        Flow::Next => !is_branch && !is_any("j jal jr jalr syscall break") || is_any("bal bltzal"),
        Flow::Branch(target) => is_branch && !is_any("b bal") && number == Some(target.0),
        Flow::Jump(target) => is_any("b j beql") && number == Some(target.0),
        Flow::Call(target) => is_any("bal jal") && number == Some(target.0),
        Flow::IndirectJump | Flow::Return => {
            mnemonic == "jr" && (operands == "$ra") == (instruction.flow == Flow::Return)
        }
        Flow::IndirectCall => mnemonic == "jalr",
        Flow::SystemCall => return mnemonic == "syscall",
        Flow::Trap => is_any("break teq"),
    };
    let only_reads = is_branch
        || is_any("jr jalr sb sh sw sd swl swr sdl sdr mthi mtlo mtc1 dmtc1 mthc1 ctc1 teq tne pref synci")
        || is_any("mult multu dmult dmultu div divu ddiv ddivu madd maddu msub msubu")
        || operands.starts_with("$f") && !operands.starts_with("$fp");
    let registers = named_registers(operands);
    let (written, read) = registers.split_at(usize::from(!only_reads && !registers.is_empty()));
    let mut writes = RegSet::of(written) - ZERO;
    let mut reads = RegSet::of(read) - ZERO;
    reads |= if is_any("sc scd") { writes } else { RegSet::NONE };
    writes |= if is_any("jal jalr bal bltzal") { RA.into() } else { RegSet::NONE };
    let kills = if is_any("movn movz movf movt lwl lwr ldl ldr ins dins dinsm dinsu") { RegSet::NONE } else { writes };
    let found = [instruction.reads, instruction.writes, instruction.kills].map(|set| set & RegSet::range(0, 31));
    flow_agrees && (found == [reads, writes, kills] || instruction.traits.contains(Traits::NOP))
}

#[test]
fn the_decoder_agrees_with_capstone_on_the_c_libraries() {
    let little = Mips { big_endian: false, ..O32 };
    let targets = [
        ("mips-linux-gnu", O32),
        ("mipsel-linux-gnu", little),
        ("mips64el-linux-gnuabi64", Mips { wide: true, ..little }),
    ];
    for ((triple, mips), library) in
        targets.into_iter().flat_map(|target| [(target, "libc.so.6"), (target, "libm.so.6")])
    {
        let path = format!("/usr/{triple}/lib/{library}");
        let Ok(file) = fs::read(&path) else {
            assert!(env::var_os("EELRS_TEST_NO_SKIPS").is_none(), "{path} is missing");
            eprintln!("skipped: {path} is missing");
            continue;
        };
        let text = object::File::parse(&*file).unwrap();
        let text = text.section_by_name(".text").unwrap();
        let places = (text.address()..).step_by(4).map(Addr);
        let distinct: BTreeMap<_, _> = text.data().unwrap().as_chunks::<4>().0.iter().zip(places).collect();
        for (bytes, &address) in &distinct {
            let (word, text) = (mips.word(*bytes, 0).unwrap(), listing(mips, *bytes, address));
            let instruction = mips.single(word, address).unwrap_or_else(|| panic!("{path}: {word:08x?}, {text}"));
            // Capstone does not know every instruction of the floating-point unit.
            let is_excused = text.starts_with(".word") && matches!(word.opcode(), op::COP1 | op::COP1X);
            assert!(is_excused || agrees(&instruction, &text), "{path}: {text} is not {instruction:?}");
        }
        assert!(distinct.len() > 10_000, "{path} has too little code to be the library");
    }
}

#[test]
fn a_slot_is_part_of_its_branch() {
    let own_operand = decode(&[0x1480_0002, 0x0000_2025]); // bnez $a0, .+12; move $a0, $zero
    assert_eq!((own_operand.size, own_operand.flow), (8, Flow::Branch(AT_ADDRESS + 12)));
    assert_eq!((own_operand.reads, own_operand.kills), (A0.into(), A0.into()));
    let likely = decode(&[0x5480_0002, 0x2402_0001]); // bnezl $a0, .+12; li $v0, 1
    assert_eq!((likely.slot, likely.writes, likely.kills), (DelaySlot::IfTaken, V0.into(), RegSet::NONE));
    assert!(O32.decode(&code(&[B.0, B.0]), AT_ADDRESS, &mut Vec::new()).is_none());
}

#[test]
fn only_a_real_call_is_a_call() {
    assert_eq!(decode(&[0x0411_0001, 0]).flow, Flow::Next); // bal .+8
    assert_eq!(decode(&[0x0411_0002, 0]).flow, Flow::Call(AT_ADDRESS + 12)); // bal .+12
    let returns_elsewhere = decode(&[0x0411_0008, 0x27ff_0010]); // bal .+36; addiu $ra, $ra, 16
    assert!(returns_elsewhere.traits.contains(Traits::IMMOVABLE));
}

#[test]
fn other_variants_are_refused_by_name() {
    let refusal = |flags, word| {
        Mips::new(Machine { number: 8, flags, word, big_endian: false, fixed: true, end: 0, is_loader: false }).err()
    };
    assert_eq!(refusal(0x7000_1007, 4), None);
    assert_eq!(refusal(0x8000_0007, 8), None);
    assert_eq!(refusal(0x7400_1007, 4), Some("MIPS16"));
    assert_eq!(refusal(0x7200_1007, 4), Some("microMIPS"));
    assert_eq!(refusal(0x9000_1407, 4), Some("MIPS release 6"));
    assert_eq!(refusal(0xa000_0407, 8), Some("MIPS release 6"));
    assert_eq!(refusal(0x8000_0027, 4), Some("the n32 ABI of MIPS"));
    assert_eq!(refusal(0x8000_2000, 4), Some("the o64 ABI of MIPS"));
}

/// The first form of `reference` that reaches `target`.
fn reaching(mips: Mips, mut reference: Reference, target: u64) -> String {
    loop {
        let mut bytes = vec![0; reference.size.into()];
        if mips.fill(&reference, Placement { at: AT_ADDRESS.into(), target: NewAddr(target) }, &mut bytes) {
            return listing(mips, &bytes, AT_ADDRESS);
        }
        assert!(mips.widen(&mut reference));
    }
}

#[test]
fn branches_grow_until_they_reach() {
    let (fixed, slot, target) = (Mips { fixed: true, ..O32 }, O32.add_immediate(V0, V0, 1), Target::Runtime(0));
    let branch = Transfer::new(branch_if_equal(A0, ZERO), slot).to(target);
    assert_eq!(reaching(O32, branch, 0x12_0000), "beqz $a0, 0x120000; addiu $v0, $v0, 1");
    assert_eq!(reaching(fixed, branch, 0x12_0004), "bnez $a0, 0x100010; addiu $v0, $v0, 1; j 0x120004; nop");
    let likely = Transfer::new(Word(0x5080_0000), slot).to(target); // beqzl $a0
    assert_eq!(reaching(fixed, likely, 0x12_0004), "bnez $a0, 0x100010; nop; j 0x120004; addiu $v0, $v0, 1");
    assert_eq!(
        reaching(O32, branch, 0x20_0014),
        "bnez $a0, 0x10002c; addiu $v0, $v0, 1; sw $at, -8($sp); sw $ra, -0x10($sp); bltzal $zero, 0x100014; \
         lui $at, 0x10; addiu $at, $at, -4; addu $at, $at, $ra; lw $ra, -0x10($sp); jr $at; lw $at, -8($sp)"
    );
    let call = Transfer::new(BAL, slot).with_spare(RegSet::of(&[Reg(24), T9])).to(target);
    assert_eq!(
        reaching(fixed, call, 0x2000_8000),
        "lui $t8, 0x2001; addiu $t8, $t8, -0x8000; jalr $t8; addiu $v0, $v0, 1"
    );
}

#[test]
fn empty_slots_are_filled_from_before_or_from_the_target() {
    let mut out = Assembler::default();
    let (top, first, second) = (out.label(), O32.add_immediate(A0, A0, 1), O32.load(AT, SP, 0));
    let test = Transfer::new(branch_if_equal(AT, ZERO), NOP).to(Target::Label(top));
    out.bind(top);
    O32.put(&mut out, [first, second]);
    out.reference(test);
    O32.put(&mut out, [first]);
    out.reference(test);
    O32.jump(&mut out, Target::Label(top));
    let (mut code, _) = out.finish();
    O32.fill_slots(&mut code);
    let transfers = code.marks.iter().filter_map(|(_, mark)| match mark {
        Mark::Reference(reference) => Transfer::of(reference).map(|transfer| (transfer.slot, transfer.skips)),
        _ => None,
    });
    assert_eq!(transfers.collect::<Vec<_>>(), [(NOP, false), (first, false), (first, true)]);
    assert_eq!(code.bytes.len(), 8);
}
