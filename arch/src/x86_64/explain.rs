//! Instructions as [`Operation`]s and [`Step`]s.

use iced_x86::{Code, Instruction as Iced, Mnemonic, OpKind, Register, RflagsBits};
use smallvec::{SmallVec, smallvec};

use super::abi::{self, FLAGS, RAX, RED_ZONE, RSP};
use super::decode::{again, decoder};
use super::{X86_64, effects};
use crate::{
    Decode, Explain, Expression, Flow, Identity, Instruction, Operation, ProbeRules, Reg, RegSet, Step, Sum, Threads,
    Traits,
};

impl Explain for X86_64 {
    fn operations(&self, instruction: &Instruction, code: &[u8]) -> SmallVec<[Operation; 2]> {
        let (mut identity, mut is_inverted) = (Identity::default(), false);
        let size = usize::from(instruction.size);
        identity.encoding[..size].copy_from_slice(&code[..size]);
        // An opcode, a mode byte and a displacement take six bytes.
        if size >= 6 || matches!(instruction.flow, Flow::Branch(_)) {
            let mut decoder = decoder(code, instruction.address);
            let iced = decoder.decode();
            let fields = decoder.get_constant_offsets(&iced);
            if iced.is_ip_rel_memory_operand() {
                identity.encoding[fields.displacement_offset()..][..4].fill(0);
                identity.attachment = iced.ip_rel_memory_address();
            } else if iced.is_jcc_short_or_near() {
                let condition = code[fields.immediate_offset() - 1] & 0x0f;
                identity.encoding = u128::from(0x70 | condition & !1).to_le_bytes(); // jcc rel8
                is_inverted = condition & 1 != 0;
            } else if matches!(instruction.flow, Flow::Branch(_)) {
                identity.encoding[fields.immediate_offset()..].fill(0);
            }
        }
        smallvec![Operation { instruction: *instruction, identity, is_inverted, reads_counter: false }]
    }

    fn steps(&self, operation: &Operation, code: &[u8]) -> SmallVec<[Step; 2]> {
        let iced = again(&operation.instruction, code);
        let top = Sum::offset(RSP, 0);
        if iced.code() == Code::Push_rm64 && iced.op0_kind() == OpKind::Memory && effects::address(&iced) == Some(top) {
            let below = Sum::offset(RSP, -8);
            return smallvec![Step::Set(RSP, Expression::Sum(below)), Step::Copy(below, top)];
        }
        let mut steps = moves(&iced);
        if steps.is_empty() {
            steps.extend(effects::of(&iced).and_then(Step::of));
        }
        if operation.instruction.traits.contains(Traits::STORES)
            && iced.mnemonic() != Mnemonic::Pushfq
            && !names_thread_word(&iced)
        {
            let value = whole_register(&iced, u32::from(iced.mnemonic() == Mnemonic::Mov))
                .filter(|_| matches!(iced.mnemonic(), Mnemonic::Mov | Mnemonic::Push));
            let stores = self.accesses(&operation.instruction, code).into_iter().filter(|access| access.stores);
            steps.extend(stores.map(|store| Step::Store { at: store.at, size: store.size, value }));
        }
        steps
    }

    fn probe_rules(&self) -> ProbeRules {
        // The return address, and the two arguments, of which one is popped and the other replaced by the result.
        let frame = Step::Store { at: Some(Sum::offset(RSP, -8)), size: 24, value: None };
        let service = vec![frame, Step::Set(RSP, Expression::Sum(Sum::offset(RSP, 8)))];
        ProbeRules { stack_bias: 0, red_zone: RED_ZONE.into(), service, service_writes: RegSet::NONE }
    }
}

/// Whether the first operand is one of the words that each thread has for the probes.
fn names_thread_word(iced: &Iced) -> bool {
    let room = match iced.segment_prefix() {
        Register::FS => abi::SYSTEM_V.threads.room_in_glibc,
        Register::GS => Some(0),
        _ => None,
    };
    iced.op0_kind() == OpKind::Memory
        && [iced.memory_base(), iced.memory_index()] == [Register::None; 2]
        && Threads::is_within(room, 8, iced.memory_displacement64() as i64, iced.memory_size().size() as u16)
}

fn whole_register(iced: &Iced, operand: u32) -> Option<Reg> {
    let register = iced.op_register(operand);
    abi::from_iced(register).filter(|_| iced.op_kind(operand) == OpKind::Register && register.size() >= 8)
}

/// The steps of the instructions that put values aside and get them back, which the analyses have no use for.
fn moves(iced: &Iced) -> SmallVec<[Step; 2]> {
    use Mnemonic::*;
    let copy = |to, from, offset| Step::Set(to, Expression::Sum(Sum::offset(from, offset)));
    let overflow = abi::flags(RflagsBits::OF);
    match (iced.mnemonic(), whole_register(iced, 0), whole_register(iced, 1)) {
        (Movq | Vmovq | Movaps | Vmovaps, Some(to), Some(from)) => smallvec![copy(to, from, 0)],
        (Xchg, Some(a), Some(b)) => smallvec![copy(a, b, 0), copy(b, a, 0)],
        (Sub, Some(a), Some(b)) => smallvec![Step::Set(a, Expression::Difference(a, b))],
        (Push, ..) => smallvec![copy(RSP, RSP, -8)],
        (Pop, Some(to), _) => {
            let top = Expression::Load { at: Sum::offset(RSP, 0), size: 8, signed: false };
            smallvec![copy(RSP, RSP, 8), Step::Set(to, top)]
        }
        (Pushfq, ..) => smallvec![copy(RSP, RSP, -8), Step::StoreFlags(Sum::offset(RSP, -8), FLAGS)],
        (Popfq, ..) => smallvec![copy(RSP, RSP, 8), Step::LoadFlags(Sum::offset(RSP, 0), FLAGS)],
        (Lahf, ..) => smallvec![Step::Pack(RAX, FLAGS - overflow)],
        (Seto, ..) if iced.op0_register() == Register::AL => smallvec![Step::Pack(RAX, overflow)],
        // It overflows if `seto` has left a one, and keeps what `lahf` has left.
        (Add, ..) if iced.code() == Code::Add_AL_imm8 && iced.immediate8() == 127 => {
            smallvec![Step::Unpack(RAX, overflow), Step::Pack(RAX, RegSet::NONE)]
        }
        (Sahf, ..) => smallvec![Step::Unpack(RAX, FLAGS - overflow)],
        _ => SmallVec::new(),
    }
}
