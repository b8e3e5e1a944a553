//! Puts a rewritten copy in the place of a program that the kernel has just loaded, before its first instruction.
//!
//! So the kernel has done all that it does for the original: `#!` lines, `/proc/self/exe`, the name, the arguments and the
//! environment.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use eelrs_profile::load::{FileId, map_file};
use eelrs_runtime::interface::AT_PROFILES;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, Object, ObjectSymbol, elf};

use super::tracee::{Events, Memory, Puppet, Tracee};
use crate::launch::host::HOST;

const WORD: u64 = 8;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

/// What the headers of a file of this machine say of its loading.
pub struct Layout {
    is_fixed: bool,
    pub entry: u64,
    /// The address of the program headers, and their number.
    headers: [u64; 2],
    segments: Vec<elf::ProgramHeader64<NativeEndian>>,
    pub interpreter: Option<PathBuf>,
}

/// A process at the start of a program.
pub struct Start {
    tracee: Tracee,
    pub memory: Memory,
    /// The addresses of the arguments and of the environment.
    lists: [u64; 2],
    /// The address, tag and value of each entry of the auxiliary vector.
    vector: Vec<[u64; 3]>,
}

impl Layout {
    /// `None` for any other file.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (header, order) = (elf::FileHeader64::<NativeEndian>::parse(bytes).ok()?, NativeEndian);
        header.endian().ok().filter(|_| header.e_machine(order) == HOST.machine)?;
        let all = header.program_headers(order, bytes).ok()?;
        let segments: Vec<_> = all.iter().filter(|it| it.p_type(order) == elf::PT_LOAD).copied().collect();
        let table = header.e_phoff(order);
        let holder = segments.iter().find(|it| table.wrapping_sub(it.p_offset(order)) < it.p_filesz(order));
        let table = holder.map_or(0, |it| it.p_vaddr(order).wrapping_add(table - it.p_offset(order)));
        let interpreter = all.iter().find_map(|it| it.interpreter(order, bytes).ok()?);
        Some(Self {
            is_fixed: header.e_type(order) == elf::ET_EXEC,
            entry: header.e_entry(order),
            headers: [table, all.len() as u64],
            interpreter: interpreter.map(|path| OsStr::from_bytes(path).into()),
            segments: Some(segments).filter(|all| !all.is_empty())?,
        })
    }

    /// The pages from its first segment to its last.
    fn span(&self, page: u64) -> std::ops::Range<u64> {
        let starts = self.segments.iter().map(|it| it.p_vaddr(NativeEndian));
        let ends = self.segments.iter().map(|it| it.p_vaddr(NativeEndian) + it.p_memsz(NativeEndian));
        starts.min().unwrap_or(0) / page * page..ends.max().unwrap_or(0).next_multiple_of(page)
    }
}

impl Start {
    pub fn read(tracee: Tracee) -> io::Result<Self> {
        let (memory, stack) = (tracee.memory()?, tracee.registers()?.stack_pointer());
        let mut words = (stack..).step_by(WORD as usize).zip(memory.words_from(stack)).skip(1);
        let mut end_of_list = || words.find(|&(_, word)| word == 0).map_or(0, |(address, _)| address);
        let lists = [stack + WORD, end_of_list() + WORD];
        end_of_list();
        let mut vector = Vec::new();
        while let (Some((address, tag @ 1..)), Some((_, value))) = (words.next(), words.next()) {
            vector.push([address, tag, value]);
        }
        drop(words);
        Ok(Self { tracee, memory, lists, vector })
    }

    /// Zero if it is missing.
    pub fn value(&self, tag: u64) -> u64 {
        self.vector.iter().find(|entry| entry[1] == tag).map_or(0, |entry| entry[2])
    }

    fn replace(&mut self, tag: u64, new: [u64; 2]) -> io::Result<()> {
        let entry = self.vector.iter_mut().find(|entry| entry[1] == tag).ok_or(io::ErrorKind::Unsupported)?;
        entry[1..].copy_from_slice(&new);
        self.memory.write(entry[0], &new.map(u64::to_ne_bytes).concat())
    }

    /// The system call is one in the kernel's own library, which is all that stays when a static program is replaced.
    pub fn puppet<'e>(&self, events: &'e mut Events) -> io::Result<Puppet<'e>> {
        let (library, page) = (self.value(libc::AT_SYSINFO_EHDR), self.value(libc::AT_PAGESZ));
        for start in [library, library + page] {
            let bytes = self.memory.read(start, page as usize)?;
            if let Some(offset) = bytes.windows(HOST.system_call.len()).position(|it| it == HOST.system_call) {
                return Puppet::new(self.tracee, events, start + offset as u64);
            }
        }
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Tells the runtime where profiles go, without a variable that the program could see or clear.
    pub fn direct_profiles(&mut self, puppet: &mut Puppet<'_>, directory: &Path) -> io::Result<()> {
        let path = directory.as_os_str().as_encoded_bytes();
        let address = map(puppet, 0, path.len() as u64 + 1, libc::PROT_READ | libc::PROT_WRITE, ANONYMOUS, None)?;
        self.memory.write(address, path)?;
        // The vector has no room for more, but this entry is always zero, as is the answer for a missing one.
        self.replace(libc::AT_FLAGS, [AT_PROFILES as u64, address])
    }

    /// Maps the `copy`, which the process has open, in the place of the `original`.
    ///
    /// A process that is left with neither is killed, as the kernel would do with one that it had half loaded.
    pub fn swap(&mut self, puppet: &mut Puppet<'_>, original: &Layout, copy: &Path, descriptor: u64) -> io::Result<()> {
        let copy = Layout::of(&map_file(copy)?).ok_or(io::ErrorKind::InvalidData)?;
        let bias = make_room(puppet, &copy, self.value(libc::AT_PAGESZ))?;
        self.commit(puppet, [original, &copy], bias, descriptor).inspect_err(|_| self.tracee.kill())
    }

    fn commit(
        &mut self,
        puppet: &mut Puppet<'_>,
        [original, copy]: [&Layout; 2],
        bias: u64,
        descriptor: u64,
    ) -> io::Result<()> {
        let page = self.value(libc::AT_PAGESZ);
        for segment in &copy.segments {
            self.load(puppet, segment, bias, descriptor)?;
        }
        if !copy.is_fixed {
            let (old, old_bias) = (original.span(page), self.value(libc::AT_ENTRY).wrapping_sub(original.entry));
            puppet.call(libc::SYS_munmap, &[old_bias.wrapping_add(old.start), old.end - old.start])?;
        }
        let (entry, [headers, count]) = (bias.wrapping_add(copy.entry), copy.headers);
        for (tag, value) in
            [(libc::AT_ENTRY, entry), (libc::AT_PHDR, bias.wrapping_add(headers)), (libc::AT_PHNUM, count)]
        {
            self.replace(tag, [tag, value])?;
        }
        if copy.interpreter.is_none() {
            puppet.registers.set_program_counter(entry);
        }
        Ok(())
    }

    /// Does for one segment what the kernel would.
    fn load(
        &self,
        puppet: &mut Puppet<'_>,
        segment: &elf::ProgramHeader64<NativeEndian>,
        bias: u64,
        descriptor: u64,
    ) -> io::Result<()> {
        let (page, order) = (self.value(libc::AT_PAGESZ), NativeEndian);
        let rights = [(elf::PF_R, libc::PROT_READ), (elf::PF_W, libc::PROT_WRITE), (elf::PF_X, libc::PROT_EXEC)];
        let rights = rights.iter().filter(|it| segment.p_flags(order).contains(it.0)).map(|it| it.1).sum();
        let start = bias.wrapping_add(segment.p_vaddr(order));
        let (file_end, end) = (start + segment.p_filesz(order), start + segment.p_memsz(order));
        let mut mapped = start / page * page;
        if file_end > start {
            let source = (descriptor, segment.p_offset(order) / page * page);
            map(puppet, mapped, file_end - mapped, rights, libc::MAP_PRIVATE | libc::MAP_FIXED, Some(source))?;
            mapped = file_end.next_multiple_of(page);
            if end > file_end {
                self.memory.write(file_end, &vec![0; (mapped - file_end) as usize])?;
            }
        }
        if end > mapped {
            map(puppet, mapped, end - mapped, rights, ANONYMOUS | libc::MAP_FIXED, None)?;
        }
        Ok(())
    }

    /// Sets it up to execute its program, which is at `path`, once more.
    pub fn repeat(&self, events: &mut Events, path: &Path) -> io::Result<()> {
        let mut puppet = self.puppet(events)?;
        // The name that it was given becomes that of the process, but after a `#!` line it is the script's.
        let mut name = self.value(libc::AT_EXECFN);
        if FileId::of(&self.locate(&self.memory.path_at(name)?)) != FileId::of(&self.tracee.entry("exe")) {
            name = puppet.lend(&self.memory, path)?;
        }
        puppet.prepare(libc::SYS_execve, &[name, self.lists[0], self.lists[1]]);
        Ok(())
    }

    /// Our path for one of the process's.
    pub fn locate(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(rest) => self.tracee.entry("root").join(rest),
            Err(_) => self.tracee.entry("cwd").join(path),
        }
    }
}

/// Frees the addresses at which `copy` is to be, and returns by how much they are moved.
fn make_room(puppet: &mut Puppet<'_>, copy: &Layout, page: u64) -> io::Result<u64> {
    let span = copy.span(page);
    if !copy.is_fixed {
        let alignments = copy.segments.iter().map(|it| it.p_align(NativeEndian)).filter(|it| it.is_power_of_two());
        let alignment = alignments.fold(page, u64::max);
        let room = map(puppet, 0, span.end - span.start + alignment - page, libc::PROT_NONE, ANONYMOUS, None)?;
        return Ok(room.wrapping_sub(span.start).wrapping_add(alignment - 1) & !(alignment - 1));
    }
    // The heap starts somewhere after the original, and the copy is longer.
    if puppet.call(libc::SYS_brk, &[0])? < span.end && puppet.call(libc::SYS_brk, &[span.end])? != span.end {
        return Err(io::ErrorKind::OutOfMemory.into());
    }
    Ok(0)
}

/// `source` is a descriptor and an offset.
fn map(
    puppet: &mut Puppet<'_>,
    address: u64,
    length: u64,
    rights: i32,
    flags: i32,
    source: Option<(u64, u64)>,
) -> io::Result<u64> {
    let (descriptor, offset) = source.unwrap_or((u64::MAX, 0));
    puppet.call(libc::SYS_mmap, &[address, length, rights as u64, flags as u64, descriptor, offset])
}

/// Whether the program in `file` gets rights from it, which it does not while it is traced.
pub fn gives_rights(file: &fs::File) -> io::Result<bool> {
    let has_capabilities = rustix::fs::fgetxattr(file, "security.capability", &mut [0u8; 0]).is_ok();
    Ok(file.metadata()?.mode() & (libc::S_ISUID | libc::S_ISGID) != 0 || has_capabilities)
}

/// Whether a program may trace its own threads or children, which only one tracer can: debuggers do, and LeakSanitizer.
pub fn may_trace(bytes: &[u8]) -> bool {
    let Ok(file) = object::File::parse(bytes) else { return false };
    let mut names = file.dynamic_symbols().filter_map(|symbol| symbol.name_bytes().ok());
    names.any(|name| matches!(name, b"ptrace" | b"__asan_init" | b"__lsan_init" | b"__hwasan_init"))
}
