//! Unwind rules for code that has no table, read from the code itself.
//!
//! It follows the instructions from the pc to a `ret` and keeps track of the stack pointer on
//! the way. That needs no symbol to find the function's start.

use std::collections::VecDeque;

use holdup_cpu::syscalls::{CLONE3, THREAD_STARTING_CALLS};
use holdup_cpu::{FP, PC, SP, WORD};
use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;

use super::{RBX, instructions};
use crate::Module;
use crate::unwind_tables::{Cfa, Recovery, Rule};

const MAX_INSTRUCTIONS: usize = 4096;
/// As a 32-bit program numbers them.
const THREAD_STARTING_CALLS_32: [u32; 2] = [120, CLONE3];

/// `mov rax, 15; syscall`, which is `rt_sigreturn`.
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The registers in the kernel's `sigcontext`, in its order, and where that starts.
const SIGNAL_CONTEXT: [usize; 17] = [8, 9, 10, 11, 12, 13, 14, 15, 5, 4, FP, RBX, 1, 0, 2, SP, PC];
const SIGNAL_CONTEXT_OFFSET: i64 = 40;

/// A stack address: a register's value at the pc, plus an offset.
type Position = (usize, i64);

#[derive(Clone)]
struct Path {
    pc: u64,
    /// `None` after the stack pointer was changed by an amount that only a run can tell.
    sp: Option<Position>,
    bp: Option<Position>,
    /// Slots that are written after the pc. They do not hold the caller's values yet.
    pushed: Vec<Position>,
    restored: Vec<(usize, Position)>,
}

pub fn from_code(module: &Module, pc: u64) -> Option<Rule> {
    if module.code(pc)?.starts_with(&SIGNAL_RETURN) {
        return Some(signal_return());
    }
    let (pushed, restored) = Default::default();
    let mut paths =
        VecDeque::from([Path { pc, sp: Some((SP, 0)), bp: Some((FP, 0)), pushed, restored }]);
    let mut seen = FxHashSet::default();
    let mut info = InstructionInfoFactory::new();
    while let Some(mut path) = paths.pop_front() {
        for instruction in instructions(module, path.pc) {
            if seen.len() >= MAX_INSTRUCTIONS || !seen.insert(instruction.ip()) {
                break;
            }
            let at = |pc| Path { pc, ..path.clone() };
            match instruction.flow_control() {
                FlowControl::Return => return path.rule(),
                FlowControl::ConditionalBranch => {
                    paths.push_front(at(instruction.near_branch_target()));
                }
                FlowControl::UnconditionalBranch => {
                    paths.push_front(at(instruction.near_branch_target()));
                    break;
                }
                // A call may never return, and what follows is then another function's. So a
                // path through a call is tried last.
                _ if instruction.mnemonic() == Mnemonic::Call => {
                    paths.push_back(at(instruction.next_ip()));
                    break;
                }
                _ if instruction.mnemonic() == Mnemonic::Hlt => break,
                FlowControl::Next | FlowControl::Call => path.step(&instruction, &mut info),
                _ => break,
            }
        }
    }
    None
}

fn signal_return() -> Rule {
    let offsets = (SIGNAL_CONTEXT_OFFSET..).step_by(WORD as usize);
    let registers = SIGNAL_CONTEXT.into_iter().zip(offsets.map(Recovery::At)).collect();
    Rule { cfa: Cfa::Register(SP, 0), registers, signal_return: true, guessed: false }
}

/// Whether the bytes before `return_address` can be a call, as they are for a true one.
pub fn follows_call(module: &Module, return_address: u64) -> bool {
    (2..=8).filter_map(|length| return_address.checked_sub(length)).any(|start| {
        let instruction = instructions(module, start).next();
        instruction
            .is_some_and(|it| it.mnemonic() == Mnemonic::Call && it.next_ip() == return_address)
    })
}

fn shifted(position: Option<Position>, by: i64) -> Option<Position> {
    position.map(|(base, offset)| (base, offset.wrapping_add(by)))
}

impl Path {
    fn step(&mut self, instruction: &Instruction, info: &mut InstructionInfoFactory) {
        let immediate = instruction.try_immediate(1).ok().map(|value| value as i64);
        let target = instruction.op0_register();
        match (instruction.mnemonic(), target, immediate) {
            (Mnemonic::Push, ..) => {
                self.sp = shifted(self.sp, -8);
                self.pushed.extend(self.sp);
            }
            (Mnemonic::Pop, ..) => self.pop(target),
            (Mnemonic::Leave, ..) => {
                self.sp = self.bp;
                self.pop(Register::RBP);
            }
            (Mnemonic::Add, Register::RSP, Some(by)) => self.sp = shifted(self.sp, by),
            (Mnemonic::Sub, Register::RSP, Some(by)) => {
                self.sp = shifted(self.sp, by.wrapping_neg())
            }
            (Mnemonic::Mov | Mnemonic::Lea, Register::RSP, _) => self.sp = self.source(instruction),
            (Mnemonic::Mov | Mnemonic::Lea, Register::RBP, _) => self.bp = self.source(instruction),
            _ => {
                for used in info.info(instruction).used_registers() {
                    match (used.register().full_register(), used.access()) {
                        (_, OpAccess::Read | OpAccess::CondRead) => {}
                        (Register::RSP, _) => self.sp = None,
                        (Register::RBP, _) => self.bp = None,
                        _ => {}
                    }
                }
            }
        }
    }

    /// The stack address that a `mov` or `lea` puts in its target, if it is one.
    fn source(&self, instruction: &Instruction) -> Option<Position> {
        let (register, offset) = match (instruction.mnemonic(), instruction.op1_kind()) {
            (Mnemonic::Lea, _) if instruction.memory_index() == Register::None => {
                (instruction.memory_base(), instruction.memory_displacement64() as i64)
            }
            (Mnemonic::Mov, OpKind::Register) => (instruction.op1_register(), 0),
            _ => return None,
        };
        match register {
            Register::RSP => shifted(self.sp, offset),
            Register::RBP => shifted(self.bp, offset),
            _ => None,
        }
    }

    fn pop(&mut self, register: Register) {
        let number = match register {
            Register::RBX => Some(RBX),
            Register::RBP => Some(FP),
            Register::R12 | Register::R13 | Register::R14 | Register::R15 => {
                Some(register.number())
            }
            _ => None,
        };
        if let (Some(number), Some(slot)) = (number, self.sp)
            && !self.pushed.contains(&slot)
        {
            self.restored.push((number, slot));
        }
        if register == Register::RBP {
            self.bp = None;
        }
        self.sp = shifted(self.sp, 8);
    }

    fn rule(&self) -> Option<Rule> {
        let (base, cfa) = shifted(self.sp, 8)?;
        let saved = self.restored.iter().map(|&(register, (slot_base, offset))| {
            let known = slot_base == base;
            (register, if known { Recovery::At(offset.wrapping_sub(cfa)) } else { Recovery::Lost })
        });
        let registers = saved.chain([(PC, Recovery::At(-8))]).collect();
        Some(Rule { cfa: Cfa::Register(base, cfa), registers, signal_return: false, guessed: true })
    }
}

pub const SYSCALL_BYTES: u64 = 2;

/// Whether a return to `pc` ends the thread on the spot, as in the stub that `clone` starts it in.
pub fn is_thread_start(module: &Module, pc: u64) -> bool {
    let rest: Vec<_> = instructions(module, pc).take(6).map(|it| it.mnemonic()).collect();
    rest.windows(2).any(|pair| pair == [Mnemonic::Syscall, Mnemonic::Hlt])
        && follows_call(module, pc)
}

/// Whether the instruction before `pc` is a system call whose number, loaded shortly before, is
/// that of one which starts a thread.
pub fn follows_clone(module: &Module, pc: u64, is_32_bit: bool) -> bool {
    const REACH: u64 = 48;
    const SYSCALL: [u8; SYSCALL_BYTES as usize] = [0x0f, 0x05];
    const INT_0X80: [u8; SYSCALL_BYTES as usize] = [0xcd, 0x80];
    const MOV_EAX: u8 = 0xb8;
    /// musl clears the register first, and loads one byte.
    const CLEAR_EAX_AND_MOV_AL: [u8; 3] = [0x31, 0xc0, 0xb0];
    let (instruction, calls) = if is_32_bit {
        (INT_0X80, THREAD_STARTING_CALLS_32)
    } else {
        (SYSCALL, THREAD_STARTING_CALLS)
    };
    let before =
        module.code_of_any_width(pc.wrapping_sub(REACH)).and_then(|it| it.get(..REACH as usize));
    let loads_number = |bytes: &[u8]| {
        calls.iter().any(|&call| {
            bytes[0] == MOV_EAX && bytes[1..] == call.to_le_bytes()
                || bytes[..3] == CLEAR_EAX_AND_MOV_AL && u32::from(bytes[3]) == call
        })
    };
    before.is_some_and(|code| code.ends_with(&instruction) && code.windows(5).any(loads_number))
}
