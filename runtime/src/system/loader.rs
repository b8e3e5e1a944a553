//! What a library can learn from the dynamic loader without calling it.

use core::ffi::CStr;

use super::machine::{abi, call, syscall};
use super::{File, is_readable};

const WORD: usize = size_of::<usize>();
const PT_DYNAMIC: u32 = 2;
const PT_PHDR: u32 = 6;
const DT_DEBUG: usize = 21;
/// The dynamic table is read-only on MIPS, so these lead to a word that holds what `DT_DEBUG` does elsewhere.
const DT_MIPS_RLD_MAP: usize = 0x7000_0016;
const DT_MIPS_RLD_MAP_REL: usize = 0x7000_0035;
/// The size of a program header, and the offset of its `p_vaddr`.
const HEADER_SIZE: usize = if WORD == 8 { 56 } else { 32 };
const HEADER_ADDRESS: usize = 2 * WORD;
/// The place of `startstack` among the fields of `/proc/self/stat` that follow the program's name.
const STACK_FIELD: usize = 26;

/// The stack pointer with which the process started, given the first two arguments of a library's initialiser.
///
/// glibc passes `argc` and `argv` there. musl passes nothing, and then only the kernel can tell.
pub fn initial_stack(count: usize, arguments: usize) -> Option<usize> {
    // SAFETY: the kernel has just read the word.
    let word = |at: usize| (at.is_multiple_of(WORD) && is_readable(at)).then(|| unsafe { *(at as *const usize) });
    let count = count as u32 as usize;
    let stack = arguments.wrapping_sub(WORD);
    let end = arguments.wrapping_add(count.wrapping_mul(WORD));
    if count != 0 && word(stack) == Some(count) && word(end) == Some(0) {
        return Some(stack);
    }
    let mut buffer = [0; 768];
    let digits = status_field(STACK_FIELD, &mut buffer)?;
    let append = |number: usize, digit: &u8| number.checked_mul(10)?.checked_add(digit.checked_sub(b'0')?.into());
    digits.iter().try_fold(0, append).filter(|&stack| word(stack).is_some())
}

/// The path of the loaded file that holds the address `inside`, from the list that the loader keeps for debuggers.
/// `bias` is the low 32 bits of how far its addresses are moved.
///
/// # Safety
/// `headers` and `count` must be `AT_PHDR` and `AT_PHNUM`, and the loader must not be changing its list.
pub unsafe fn path_of(inside: usize, bias: u32, headers: usize, count: usize) -> Option<&'static [u8]> {
    // SAFETY: each address comes from the program's headers, its dynamic table, `r_debug` or a `link_map`.
    unsafe {
        let word = |address: usize, index: usize| *(address as *const usize).add(index);
        let pointer = |address: usize, index: usize| Some(word(address, index)).filter(|&pointer| pointer != 0);
        let segment = |kind: u32| {
            let mut all = (0..count).map(|index| headers + index * HEADER_SIZE);
            all.find(|&header| *(header as *const u32) == kind).map(|header| word(header + HEADER_ADDRESS, 0))
        };
        let dynamic = headers.wrapping_sub(segment(PT_PHDR)?).wrapping_add(segment(PT_DYNAMIC)?);
        let mut entries = (0..).map(|index| dynamic + 2 * WORD * index).take_while(|&entry| word(entry, 0) != 0);
        let debug = entries.find_map(|entry| match word(entry, 0) {
            DT_DEBUG => pointer(entry, 1).filter(|&debug| is_readable(debug)),
            DT_MIPS_RLD_MAP => pointer(word(entry, 1), 0),
            DT_MIPS_RLD_MAP_REL => pointer(entry.wrapping_add(word(entry, 1)), 0),
            _ => None,
        });
        // From version 2 on, `r_debug` leads to the next namespace of `dlmopen`.
        let next_namespace = |&debug: &usize| if *(debug as *const i32) >= 2 { pointer(debug, 5) } else { None };
        let files = core::iter::successors(debug, next_namespace)
            .flat_map(|debug| core::iter::successors(pointer(debug, 1), |&file| pointer(file, 3)));
        // All files that are loaded where they were linked have the same bias, so take the nearest dynamic table.
        let candidates = files.filter(|&file| word(file, 0) as u32 == bias);
        let name = pointer(candidates.min_by_key(|&file| word(file, 2).abs_diff(inside))?, 1)?;
        Some(CStr::from_ptr(name as *const _).to_bytes())
    }
}

/// A field of `/proc/self/stat`, counted from the program's name, which may hold spaces.
pub fn status_field(index: usize, buffer: &mut [u8]) -> Option<&[u8]> {
    let fields = read_whole(c"/proc/self/stat", buffer)?.rsplit(|&byte| byte == b')').next()?;
    fields.split(|&byte| byte == b' ').nth(index)
}

/// The start of a file that can be read in one call.
fn read_whole<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the call only reads the path.
    let descriptor = unsafe { syscall(call::OPEN, [path.as_ptr() as usize, abi::O_CLOEXEC]) }.ok()?;
    let length = File { descriptor, size_limit: 0 }.read(0, buffer).ok()?;
    buffer.get(..length)
}
