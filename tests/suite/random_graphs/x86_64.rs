//! x86-64 instructions for random graphs. No flag is read that the architecture leaves undefined.

use super::emit::{Code, Encoder, FUEL, Frame, Label};

const RAX: u8 = 0;
const RDI: u8 = 7;
/// The hardware's numbers of rax, rdi, rbx, rsi, r8 to r15, rbp, and of rcx and rdx, which switches take.
const REGISTERS: [u8; 15] = [RAX, RDI, 3, 6, 8, 9, 10, 11, 12, 13, 14, 15, 5, 1, 2];
/// rbx, rbp, r12 to r15.
const CALLEE_SAVED: [u8; 6] = [3, 5, 12, 13, 14, 15];
/// The slots' distances from the stack pointer, both edges of the red zone among them.
const RED_ZONE: [i8; 4] = [-8, -16, -64, -128];
/// o, b, ae, a, s, ns, p, l, ge, g: those that random values make true about as often as false.
const CONDITIONS: [u8; 10] = [0x0, 0x2, 0x3, 0x7, 0x8, 0x9, 0xa, 0xc, 0xd, 0xf];
const SIGN: u8 = 0x8;
const ABOVE: u8 = 0x7;

const ADD: u8 = 0x01;
const ADC: u8 = 0x11;
const MOV: u8 = 0x89;
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;

const R_X86_64_64: u32 = 1;
const R_X86_64_PC32: u32 = 2;
const R_X86_64_32S: u32 = 11;

pub struct X86_64;

impl Encoder for X86_64 {
    fn registers(&self) -> (usize, usize) {
        (REGISTERS.len(), 2)
    }

    fn enter(&self, code: &mut Code, frame: Frame) {
        saved_by_callee(frame).for_each(|register| stack(code, PUSH, register));
        between_registers(code, MOV, RAX, RDI);
        for &register in &REGISTERS[1..frame.values] {
            self.shuffle(code);
            between_registers(code, MOV, register, RAX);
        }
        for slot in slots(frame) {
            code.put(&[0x48, 0x89, 0x44, 0x24, slot as u8]); // mov %rax, slot(%rsp)
        }
        self.shuffle(code);
    }

    fn leave(&self, code: &mut Code, frame: Frame, tail_callee: Option<&str>) {
        between_registers(code, ADC, RAX, RAX);
        REGISTERS[1..frame.values].iter().for_each(|&register| between_registers(code, ADD, RAX, register));
        for slot in slots(frame) {
            code.put(&[0x48, 0x03, 0x44, 0x24, slot as u8]); // add slot(%rsp), %rax
        }
        saved_by_callee(frame).rev().for_each(|register| stack(code, POP, register));
        match tail_callee {
            None => code.put(&[0xc3]), // ret
            Some(callee) => {
                between_registers(code, MOV, RDI, RAX);
                relative_to(code, &[0xe9], callee); // jmp callee
            }
        }
    }

    fn shuffle(&self, code: &mut Code) {
        code.put(&[0x48, 0x69, 0xc0, 0x2d, 0x7f, 0x95, 0x4c]); // imul $0x4c957f2d, %rax, %rax
        code.put(&[0x48, 0x0f, 0xc8]); // bswap %rax
        code.put(&[0x48, 0x83, 0xc0, 0x4f]); // add $0x4f, %rax
        code.put(&[0x48, 0x01, 0xc0]); // add %rax, %rax
    }

    fn add(&self, code: &mut Code, to: usize, from: usize, with_carry: bool) {
        let (to, from) = (REGISTERS[to], REGISTERS[from]);
        if with_carry {
            return between_registers(code, ADC, to, from);
        }
        let rex = 0x48 | ((to >> 3) * 0b101) | ((from >> 3) << 1);
        code.put(&[rex, 0x8d, modrm(1, to, 4), modrm(0, from, to), 1]); // lea 1(%to,%from), %to
    }

    fn exchange(&self, code: &mut Code, register: usize, slot: usize) {
        let (register, slot) = (REGISTERS[register], RED_ZONE[slot % RED_ZONE.len()]);
        let rex = 0x48 | ((register >> 3) << 2);
        code.put(&[rex, 0x87, modrm(1, register, 4), 0x24, slot as u8]); // xchg %register, slot(%rsp)
    }

    fn call(&self, code: &mut Code, callee: &str, through_pointer: bool, clobbered: usize) {
        // The argument overwrites rdi even where the callee does not.
        let saved = REGISTERS[1..clobbered.max(2)].iter().filter(|register| !CALLEE_SAVED.contains(register));
        saved.clone().for_each(|&register| stack(code, PUSH, register));
        between_registers(code, MOV, RDI, RAX);
        if through_pointer {
            relative_to(code, &[0x48, 0x8d, 0x05], callee); // lea callee(%rip), %rax
            code.put(&[0xff, 0xd0]); // call *%rax
        } else {
            relative_to(code, &[0xe8], callee); // call callee
        }
        saved.rev().for_each(|&register| stack(code, POP, register));
        self.shuffle(code);
    }

    fn burn_fuel(&self, code: &mut Code, when_empty: Label) {
        relative_to(code, &[0x48, 0xff, 0x0d], FUEL); // decq fuel(%rip)
        jump(code, Some(SIGN), when_empty);
    }

    fn branch(&self, code: &mut Code, condition: Option<usize>, to: Label) {
        jump(code, condition.map(|condition| CONDITIONS[condition % CONDITIONS.len()]), to);
    }

    fn patch(&self, code: &mut Code, field: usize, target: usize) {
        let distance = target as i32 - (field as i32 + 4);
        code.bytes[field..field + 4].copy_from_slice(&distance.to_le_bytes());
    }

    fn switch(&self, code: &mut Code, table: &str, cases: usize, default: Label, position_independent: bool) {
        code.put(&[0x48, 0x89, 0xc1]); // mov %rax, %rcx
        code.put(&[0x48, 0xc1, 0xe9, 61]); // shr $61, %rcx
        code.put(&[0x48, 0x83, 0xf9, cases as u8 - 1]); // cmp $cases-1, %rcx
        jump(code, Some(ABOVE), default);
        if position_independent {
            relative_to(code, &[0x48, 0x8d, 0x15], table); // lea table(%rip), %rdx
            code.put(&[0x48, 0x63, 0x0c, 0x8a]); // movslq (%rdx,%rcx,4), %rcx
            code.put(&[0x48, 0x01, 0xd1]); // add %rdx, %rcx
            code.put(&[0xff, 0xe1]); // jmp *%rcx
        } else {
            code.put(&[0xff, 0x24, 0xcd]); // jmp *table(,%rcx,8)
            code.relocate(R_X86_64_32S, table, 0);
            code.put(&[0; 4]);
        }
    }

    fn table_entry(&self, table: &mut Code, symbol: &str, offset: usize, relative: bool) {
        let (kind, addend, size) =
            if relative { (R_X86_64_PC32, offset + table.bytes.len(), 4) } else { (R_X86_64_64, offset, 8) };
        table.relocate(kind, symbol, addend as i32);
        table.put(&[0; 8][..size]);
    }
}

fn saved_by_callee(frame: Frame) -> impl DoubleEndedIterator<Item = u8> {
    REGISTERS[..frame.values].iter().copied().filter(|register| CALLEE_SAVED.contains(register))
}

fn slots(frame: Frame) -> impl Iterator<Item = i8> {
    RED_ZONE.into_iter().filter(move |_| frame.uses_red_zone)
}

/// Also the layout of a scale-index-base byte.
fn modrm(mode: u8, register: u8, operand: u8) -> u8 {
    (mode << 6) | ((register & 7) << 3) | (operand & 7)
}

/// `opcode %from, %to`
fn between_registers(code: &mut Code, opcode: u8, to: u8, from: u8) {
    code.put(&[0x48 | ((from >> 3) << 2) | (to >> 3), opcode, modrm(3, from, to)]);
}

/// `push %register` or `pop %register`
fn stack(code: &mut Code, opcode: u8, register: u8) {
    if register >= 8 {
        code.put(&[0x41]); // rex.B
    }
    code.put(&[opcode | (register & 7)]);
}

/// An instruction that ends in the distance to `symbol`.
fn relative_to(code: &mut Code, opcode: &[u8], symbol: &str) {
    code.put(opcode);
    code.relocate(R_X86_64_PC32, symbol, -4);
    code.put(&[0; 4]);
}

/// Short where that is known to reach, so that probes make some branches grow.
fn jump(code: &mut Code, condition: Option<u8>, to: Label) {
    let end = code.bytes.len() as i64 + 2;
    let short = code.offset_of(to).and_then(|target| i8::try_from(target as i64 - end).ok());
    match (condition, short) {
        (None, Some(distance)) => code.put(&[0xeb, distance as u8]), // jmp to
        (Some(condition), Some(distance)) => code.put(&[0x70 | condition, distance as u8]), // jCC to
        (None, None) => code.put(&[0xe9]),                           // jmp to
        (Some(condition), None) => code.put(&[0x0f, 0x80 | condition]), // jCC to
    }
    if short.is_none() {
        code.refer_to(to);
        code.put(&[0; 4]);
    }
}
