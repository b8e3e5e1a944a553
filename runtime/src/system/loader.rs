//! What a library can learn from the dynamic loader without calling it.

use core::ffi::CStr;

use super::machine::{abi, call, syscall};
use super::{AT_FDCWD, File, SMALLEST_PAGE, is_readable};

const WORD: usize = size_of::<usize>();
const PT_DYNAMIC: u32 = 2;
const PT_INTERP: u32 = 3;
const PT_PHDR: u32 = 6;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;
const DT_DEBUG: usize = 21;
/// The dynamic table is read-only on MIPS, so these lead to a word that holds what `DT_DEBUG` does elsewhere.
const DT_MIPS_RLD_MAP: usize = 0x7000_0016;
const DT_MIPS_RLD_MAP_REL: usize = 0x7000_0035;
/// The size of a program header, and the offset of its `p_vaddr`.
const HEADER_SIZE: usize = if WORD == 8 { 56 } else { 32 };
const HEADER_ADDRESS: usize = 2 * WORD;
/// The place of `startstack` among the fields of `/proc/self/stat` that follow the program's name.
const STACK_FIELD: usize = 26;

/// The word at `address`, if there is one.
fn checked_word(address: usize) -> Option<usize> {
    // SAFETY: the kernel has just read the word.
    (address.is_multiple_of(WORD) && is_readable(address)).then(|| unsafe { *(address as *const usize) })
}

/// The stack pointer with which the process started, given the first two arguments of a library's initialiser.
///
/// glibc passes `argc` and `argv` there. musl passes nothing.
pub fn initial_stack(count: usize, arguments: usize) -> Option<usize> {
    let count = count as u32 as usize;
    let stack = arguments.wrapping_sub(WORD);
    let end = arguments.wrapping_add(count.wrapping_mul(WORD));
    (count != 0 && checked_word(stack) == Some(count) && checked_word(end) == Some(0)).then_some(stack)
}

/// The same, as `/proc` tells it.
pub fn initial_stack_from_kernel() -> Option<usize> {
    let mut buffer = [0; 768];
    let digits = status_field(STACK_FIELD, &mut buffer)?;
    let append = |number: usize, digit: &u8| number.checked_mul(10)?.checked_add(digit.checked_sub(b'0')?.into());
    digits.iter().try_fold(0, append).filter(|&stack| checked_word(stack).is_some())
}

/// The main program, by `AT_PHDR` and `AT_PHNUM`.
#[derive(Clone, Copy, Default)]
pub struct Program {
    pub headers: usize,
    pub count: usize,
}

/// # Safety
/// `address` must be that of more than `index` words.
unsafe fn word(address: usize, index: usize) -> usize {
    // SAFETY: the caller vouches for the words.
    unsafe { *(address as *const usize).add(index) }
}

impl Program {
    /// The link-time address of its first segment of this `kind`.
    fn linked_at(self, kind: u32) -> Option<usize> {
        let mut all = (0..self.count).map(|index| self.headers + index * HEADER_SIZE);
        // SAFETY: the kernel has said where the headers are.
        unsafe { all.find(|&header| *(header as *const u32) == kind).map(|header| word(header + HEADER_ADDRESS, 0)) }
    }

    fn bias(self) -> Option<usize> {
        Some(self.headers.wrapping_sub(self.linked_at(PT_PHDR)?))
    }

    /// The address, tag and value of each entry of its dynamic table.
    fn dynamic_entries(self) -> impl Iterator<Item = (usize, usize, usize)> {
        let table = self.bias().zip(self.linked_at(PT_DYNAMIC)).map(|(bias, table)| bias.wrapping_add(table));
        let addresses = core::iter::successors(table, |entry| Some(entry + 2 * WORD));
        // SAFETY: the table is read up to its terminator.
        addresses.map(|entry| unsafe { (entry, word(entry, 0), word(entry, 1)) }).take_while(|&(_, tag, _)| tag != 0)
    }

    /// The path of the loader that it asks for.
    pub fn interpreter(self) -> Option<&'static [u8]> {
        let address = self.bias()?.wrapping_add(self.linked_at(PT_INTERP)?);
        // SAFETY: the kernel has read that string.
        Some(unsafe { CStr::from_ptr(address as *const _) }.to_bytes())
    }

    /// Whether `name` is that of one of its dynamic symbols.
    pub fn mentions(self, name: &[u8]) -> bool {
        let value = |wanted| self.dynamic_entries().find(|&(_, tag, _)| tag == wanted).map(|(.., value)| value);
        let (Some(strings), Some(size), Some(bias)) = (value(DT_STRTAB), value(DT_STRSZ), self.bias()) else {
            return false;
        };
        // Some loaders relocate the entry, and others leave it.
        let strings = if strings < bias { strings + bias } else { strings };
        // SAFETY: the loader has the table mapped.
        let strings = unsafe { core::slice::from_raw_parts(strings as *const u8, size) };
        strings.split(|&byte| byte == 0).any(|string| string.ends_with(name))
    }

    /// The `link_map` of each loaded file, from the list that the loader keeps for debuggers.
    ///
    /// # Safety
    /// The loader must not be taking files off its list.
    unsafe fn files(self) -> impl Iterator<Item = usize> {
        // SAFETY: each address comes from the dynamic table, `r_debug` or a `link_map`.
        unsafe {
            let pointer = |address: usize, index: usize| Some(word(address, index)).filter(|&pointer| pointer != 0);
            let debug = self.dynamic_entries().find_map(|(entry, tag, value)| match tag {
                DT_DEBUG => Some(value).filter(|&debug| debug != 0 && is_readable(debug)),
                DT_MIPS_RLD_MAP => pointer(value, 0),
                DT_MIPS_RLD_MAP_REL => pointer(entry.wrapping_add(value), 0),
                _ => None,
            });
            // From version 2 on, `r_debug` leads to the next namespace of `dlmopen`.
            let next_namespace =
                move |&debug: &usize| if *(debug as *const i32) >= 2 { pointer(debug, 5) } else { None };
            core::iter::successors(debug, next_namespace)
                .flat_map(move |debug| core::iter::successors(pointer(debug, 1), move |&file| pointer(file, 3)))
        }
    }

    /// The loader's names for the files that it has loaded.
    ///
    /// # Safety
    /// As for [`Self::files`].
    pub unsafe fn libraries(self) -> impl Iterator<Item = &'static [u8]> {
        // SAFETY: the caller vouches for the list.
        unsafe { self.files().filter_map(|file| name_in(file)) }
    }

    /// The path of the loaded file that holds the address `inside`. `bias` is the low 32 bits of how far its addresses
    /// are moved.
    ///
    /// # Safety
    /// As for [`Self::files`].
    pub unsafe fn path_of(self, inside: usize, bias: u32) -> Option<&'static [u8]> {
        // SAFETY: the caller vouches for the list.
        unsafe {
            // All files that are loaded where they were linked have the same bias, so take the nearest dynamic table.
            let candidates = self.files().filter(|&file| word(file, 0) as u32 == bias);
            name_in(candidates.min_by_key(|&file| word(file, 2).abs_diff(inside))?)
        }
    }
}

/// # Safety
/// `file` must be a `link_map`.
unsafe fn name_in(file: usize) -> Option<&'static [u8]> {
    // SAFETY: its second word is null or a string.
    unsafe { Some(word(file, 1)).filter(|&name| name != 0).map(|name| CStr::from_ptr(name as *const _).to_bytes()) }
}

/// The path behind a handle of `dlopen`, which in glibc is a `link_map`. Other handles have no string there.
///
/// # Safety
/// The library must stay loaded.
pub unsafe fn name_of_library(handle: usize) -> Option<&'static [u8]> {
    // SAFETY: the caller vouches for the name.
    unsafe { checked_string(checked_word(handle.wrapping_add(WORD))?) }
}

/// The path at `address`, unless the kernel would refuse that as a bad address or as too long.
///
/// # Safety
/// Its memory must stay mapped.
pub unsafe fn checked_string(address: usize) -> Option<&'static [u8]> {
    for length in 0..SMALLEST_PAGE {
        let place = address.wrapping_add(length);
        if (length == 0 || place.is_multiple_of(SMALLEST_PAGE)) && !is_readable(place) {
            return None;
        }
        // SAFETY: the kernel has just read this page, and the ones before.
        unsafe {
            if (place as *const u8).read_volatile() == 0 {
                return Some(core::slice::from_raw_parts(address as *const u8, length));
            }
        }
    }
    None
}

/// A field of `/proc/self/stat`, counted from the program's name, which may hold spaces.
pub fn status_field(index: usize, buffer: &mut [u8]) -> Option<&[u8]> {
    let fields = read_whole(c"/proc/self/stat", buffer)?.rsplit(|&byte| byte == b')').next()?;
    fields.split(|&byte| byte == b' ').nth(index)
}

/// The start of a file that can be read in one call.
pub fn read_whole<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    // SAFETY: the call only reads the path.
    let descriptor = unsafe { syscall(call::OPENAT, [AT_FDCWD, path.as_ptr() as usize, abi::O_CLOEXEC]) }.ok()?;
    let length = File { descriptor, size_limit: 0 }.read(0, buffer).ok()?;
    buffer.get(..length)
}
