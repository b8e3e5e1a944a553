use super::abi::{self, LR, SP, X0, X1, X16};
use super::encode::{self, AND, Address};
use super::word::Word;
use super::*;
use crate::assembler::{Assembler, Mark, Placement, Target};
use crate::snippet::Extension;
use crate::{Addr, Decode, Emit, Flow, Instruction, Mention, NewAddr, Traits};

const ISA: AArch64 = AArch64 { abi: &abi::STANDARD };
const HERE: Addr = Addr(0x10_0ff8);

fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn decode(words: &[u32]) -> (Instruction, Vec<Mention>) {
    let mut mentions = Vec::new();
    (ISA.decode(&bytes(words), HERE, &mut mentions).unwrap(), mentions)
}

fn text(word: Word) -> String {
    ISA.text(&decode(&[word.0]).0, &word.0.to_le_bytes())
}

#[test]
fn encodings_read_as_they_are_meant() {
    let indexed = Address::Indexed { base: X0, index: X1, is_scaled: true };
    for (word, expected) in [
        (encode::copy(X0, SP), "mov x0, sp"),
        (encode::combine(encode::ADD, X0, SP, X1, 3), "add x0, sp, x1, lsl #3"),
        (encode::add_number(SP, SP, -0x3000).unwrap(), "sub sp, sp, #3, lsl #12"),
        (encode::compare_number(X1, 9).unwrap(), "cmp x1, #9"),
        (encode::shift_left(X0, X1, 5), "lsl x0, x1, #5"),
        (encode::shift_right(X0, X1, 47), "lsr x0, x1, #0x2f"),
        (Address::Offset(X1, -4).load(X0, 4, Extension::Sign), "ldursw x0, [x1, #-4]"),
        (Address::Offset(X1, 32760).store(X0, 8), "str x0, [x1, #0x7ff8]"),
        (indexed.load(X16, 2, Extension::Zero), "ldrh w16, [x0, x1, lsl #1]"),
        (encode::push(&[X0, LR], 32), "stp x0, x30, [sp, #-0x20]!"),
        (encode::push(&[X16], 16), "str x16, [sp, #-0x10]!"),
        (encode::pop(&[X0, LR], 32), "ldp x0, x30, [sp], #0x20"),
        (encode::pop(&[X16], 16), "ldr x16, [sp], #0x10"),
        (encode::ordered(encode::store_exclusive(X16, X0, X1, 8)), "stlxr w16, x0, [x1]"),
    ] {
        assert_eq!(text(word), expected);
    }
}

#[test]
fn every_mask_is_encoded_and_nothing_else() {
    let masks = (0..1 << 13).filter_map(|fields| Word(0x9200_0000 | fields << 10).mask());
    let masks: std::collections::BTreeSet<u64> = masks.collect();
    assert_eq!(masks.len(), 5334);
    for &mask in &masks {
        assert!(encode::with_mask(AND, X0, X1, mask).is_some(), "{mask:#x}");
    }
    for number in [0, u64::MAX, 5, 0xff00_ff01] {
        assert_eq!(encode::with_mask(AND, X0, X1, number), None);
    }
}

#[test]
fn a_short_branch_goes_round_a_jump() {
    let (code, mut out) = (bytes(&[0x3608_0040]), Assembler::default()); // tbz w0, #1, .+8
    let label = out.label();
    ISA.retarget(&mut out, &decode(&[0x3608_0040]).0, &code, Target::Label(label));
    let Some(&(_, Mark::Reference(mut branch))) = out.finish().0.marks.last() else { panic!() };
    let (to, mut hole) = (|distance: u64| Placement { at: NewAddr(0), target: NewAddr(distance) }, [0; 8]);
    assert!(ISA.fill(&branch, to(0x7ffc), &mut hole[..4]) && !ISA.fill(&branch, to(0x8000), &mut hole[..4]));
    assert!(ISA.widen(&mut branch) && ISA.fill(&branch, to(0x8000), &mut hole));
    assert_eq!(hole[..], bytes(&[0x3708_0040, 0x1400_1fff])); // tbnz w0, #1, .+8; b .+0x7ffc
    assert!(!ISA.fill(&branch, to(4 + (128 << 20)), &mut hole) && !ISA.widen(&mut branch));
}

#[test]
fn the_label_of_a_jump_table_is_not_taken() {
    let (address, jump) = (0x1000_0062, 0xd61f_0020); // adr x2, .+12; br x1
    assert_eq!(decode(&[address, 0x8b21_8841, jump]).1, []); // add x1, x2, w1, sxtb #2
    assert_eq!(decode(&[address, 0x3868_692b, 0x8b0b_0842]).1, []); // ldrb w11, [x9, x8]; add x2, x2, x11, lsl #2
    assert_eq!(decode(&[address, 0xf900_0002, jump]).1.len(), 1); // str x2, [x0]
}

#[test]
fn uses_of_the_return_address_are_told_apart() {
    let kinds = Traits::READS_RETURN_ADDRESS | Traits::CHANGES_RETURN_ADDRESS;
    for (word, expected) in [
        (0xa9bf_7bfd, Traits::empty()),                // stp x29, x30, [sp, #-16]!
        (0xd503_233f, Traits::empty()),                // paciasp
        (0xaa02_03fe, Traits::empty()),                // mov x30, x2
        (0xca02_03c4, Traits::READS_RETURN_ADDRESS),   // eor x4, x30, x2
        (0x9100_13de, Traits::CHANGES_RETURN_ADDRESS), // add x30, x30, #4
        (0xb940_03c0, Traits::CHANGES_RETURN_ADDRESS), // ldr w0, [x30]
    ] {
        assert_eq!(decode(&[word]).0.traits & kinds, expected, "{}", text(Word(word)));
    }
    assert_eq!(
        [0xd65f_03c0, 0xd65f_0bff, 0xd65f_01e0].map(|it| decode(&[it]).0.flow),
        [Flow::Return, Flow::Return, Flow::IndirectJump]
    );
}

#[test]
fn other_abis_are_refused_by_name() {
    let refusal = |word, big_endian| {
        AArch64::new(Machine { number: 183, flags: 0, word, big_endian, fixed: true, end: 0, is_loader: false }).err()
    };
    assert_eq!([refusal(8, false), refusal(8, true)], [None, Some("big-endian AArch64")]);
    assert_eq!(refusal(4, false), Some("AArch64 with 32-bit pointers"));
}

#[test]
fn the_erratum_of_the_cortex_a53_is_seen_only_at_the_end_of_a_page() {
    // adrp x0, .; str x1, [x2]; nop; ldr x3, [x0, #8]
    let code = bytes(&[0x9000_0000, 0xf900_0041, 0xd503_201f, 0xf940_0403]);
    let found: Vec<u64> = (0..0x2000).step_by(4).filter(|&at| ISA.is_ill_placed(&code, NewAddr(at))).collect();
    assert_eq!(found, [0xff8, 0xffc, 0x1ff8, 0x1ffc]);
    assert!(!ISA.is_ill_placed(&code[..12], NewAddr(0xff8)));
}
