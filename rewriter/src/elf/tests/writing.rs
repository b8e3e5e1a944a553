use std::fs;
use std::process::Command;

use eelrs_arch::{Addr, NewAddr};
use eelrs_map as map;
use object::elf;

use super::without_sections;
use crate::elf::fixtures::{
    CROSS_TARGETS, Target, X86_64, compile, for_each_mutant, installed, quietly, save, section,
};
use crate::elf::room::NoteValue;
use crate::elf::{Additions, Extension, Image, NewSection, NewSymbol, Role};
use crate::unwind::Frames;

/// Exits with what the added code stores in `marker`, if its thread-local data is in order.
const PROGRAM: &str = "int marker; __thread volatile int one = 1, zero; int main() { return marker * one + zero; }";
const MARK: i32 = 42;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Load,
    Store,
    Jump,
}

/// Position-independent code for `at` that carries out the steps with one scratch value.
fn assemble(image: &Image, at: NewAddr, steps: &[(Step, NewAddr)]) -> Vec<u8> {
    if image.machine == elf::EM_X86_64.0 {
        return steps.iter().fold(Vec::new(), |mut code, &(step, to)| {
            // mov eax, [to] / mov [to], eax / jmp to
            code.extend([&[0x8b, 5][..], &[0x89, 5], &[0xe9]][step as usize]);
            code.extend(((to - (at + code.len() as u64 + 4)) as u32).to_le_bytes());
            code
        });
    }
    // bal .+8; nop / call .+8; nop
    let mut words: Vec<u32> = if image.is_mips() { vec![0x0411_0001, 0] } else { vec![0x4000_0002, 0x0100_0000] };
    for &(step, to) in steps {
        if image.is_mips() {
            let distance = (to - (at + 8)) as u32;
            let add = if image.word == 8 { 0x033f_c82d } else { 0x033f_c821 };
            // lui t9, high; ori t9, low; (d)addu t9, t9, ra; then lw t1, (t9) / sw t1, (t9) / jr t9; nop
            words.extend([0x3c19_0000 | distance >> 16, 0x3739_0000 | distance & 0xffff, add]);
            words.extend([[0x8f29_0000, 0xaf29_0000, 0x0320_0008][step as usize], 0]);
        } else {
            let (distance, combine) = (to.0.abs_diff(at.0) as u32, if to > at { 0xa003_c010 } else { 0xa023_c010 });
            // sethi high, %l0; or %l0, low; add or sub %o7, %l0, %l0; then ld [%l0], %l1 / st %l1, [%l0] / jmp %l0; nop
            words.extend([0x2100_0000 | distance >> 10, 0xa014_2000 | distance & 0x3ff, combine]);
            words.extend([[0xe204_0000, 0xe224_0000, 0x81c4_0000][step as usize], 0x0100_0000]);
        }
    }
    let mut code = Vec::new();
    for word in words {
        image.format().put(&mut code, 4, word);
    }
    code
}

/// Adds an entry point that takes [`MARK`] from new data, through new zeros, to `marker`.
fn add_marker(input: &[u8], marker: Addr) -> crate::Result<Vec<u8>> {
    let image = std::sync::Arc::new(Image::parse(input)?);
    let extension = Extension::plan(&image)?;
    let entry = extension.start() + 64;
    let tables = Frames::parse(&image)?.write(entry + 256, &[], None)?;
    let data = tables.end.align_up(image.page_size);
    let zeros = NewSection::empty(".eelrs.bss", Role::Zero, data + 4, 1 << 20);
    let last_word = zeros.end().offset(-4);
    let copies = [(Step::Load, data), (Step::Store, last_word), (Step::Load, last_word), (Step::Store, marker.into())];
    let code = assemble(&image, entry, &[&copies[..], &[(Step::Jump, image.entry.into())]].concat());
    let symbols = vec![NewSymbol { name: "added_entry".into(), address: entry, size: code.len() as u64 }];

    let mut mark = Vec::new();
    image.format().put(&mut mark, 4, MARK as u32);
    let mut sections = vec![
        section(map::SECTION, Role::ReadOnly, extension.start(), map::MAGIC.into()),
        section(".eelrs.text", Role::Code, entry, code),
    ];
    sections.extend(tables.sections);
    sections.extend([section(".eelrs.data", Role::Data, data, mark), zeros]);
    extension
        .write(Additions { sections, symbols, entry: Some(entry), ..Additions::default() })
        .map(crate::elf::Output::into_bytes)
}

fn marked(program: &[u8]) -> Vec<u8> {
    add_marker(program, Image::parse(program).unwrap().symbol_address("marker").unwrap()).unwrap()
}

fn hardening(image: &Image) -> Vec<(u32, u32, u64)> {
    let kinds = [elf::PT_GNU_STACK, elf::PT_GNU_RELRO, elf::PT_GNU_PROPERTY];
    let headers = image.headers.program.iter();
    let hardening = headers.filter(|it| kinds.contains(&it.kind) || it.has(elf::PF_W) && it.has(elf::PF_X));
    hardening.map(|header| (header.kind.0, header.flags, header.memory_size)).collect()
}

/// The marked program must run, also without its section headers and after each tool that copies it.
fn check(target: Target, flags: &[&str]) {
    let Some(program) = target.build("a.c", PROGRAM, flags) else { return };
    let marker = Image::parse(&program).unwrap().symbol_address("marker").unwrap();
    let directory = tempfile::tempdir().unwrap();
    let (path, copy) = (directory.path().join("marked"), directory.path().join("copy"));
    for (input, form) in [(without_sections(&program), "without sections"), (program, "whole")] {
        let case = format!("{target:?} {flags:?} {form}");
        let output = add_marker(&input, marker).unwrap_or_else(|error| panic!("{case}: {error}"));
        assert!(output == add_marker(&input, marker).unwrap(), "{case}");
        let image = Image::parse_any(&output).unwrap();
        assert_eq!(hardening(&image), hardening(&Image::parse(&input).unwrap()), "{case}");
        assert_eq!(image.symbol_address("added_entry"), Some(image.entry), "{case}");
        assert!(Image::parse(&without_sections(&output)).is_err(), "{case}");

        save(&path, &output);
        assert_eq!(target.run(&path), Some(MARK), "{case}");
        quietly(Command::new(target.tool("readelf")).args(["-a", "--debug-dump=frames"]).arg(&path));
        for tool in [target.tool("strip"), target.tool("objcopy"), "llvm-strip-19".into(), "llvm-strip".into()] {
            // llvm-strip rejects the static programs of GNU ld as they are.
            save(&copy, &input);
            let takes_input = || Command::new(&tool).arg(&copy).output().unwrap().status.success();
            if installed(&[&tool]) && (form != "whole" || takes_input()) {
                save(&copy, &output);
                quietly(Command::new(&tool).arg(&copy));
                assert_eq!(target.run(&copy), Some(MARK), "{case} after {tool}");
                let refusal = Image::parse(&fs::read(&copy).unwrap()).err().unwrap().to_string();
                assert!(refusal.contains("already rewritten"), "{case} after {tool}: {refusal}");
            }
        }
    }
}

#[test]
fn added_code_runs_when_linked_by_bfd() {
    for flag in ["-pie", "-no-pie", "-static", "-static-pie", "-Wl,-z,noseparate-code,--hash-style=sysv"] {
        check(X86_64, &[flag]);
    }
}

#[test]
fn added_code_runs_when_linked_by_gold() {
    for flag in ["-pie", "-no-pie", "-static"].into_iter().filter(|_| installed(&["ld.gold"])) {
        check(X86_64, &["-fuse-ld=gold", flag]);
    }
}

#[test]
fn added_code_runs_when_linked_by_lld() {
    for flag in ["-pie", "-no-pie", "-static", "-static-pie"].into_iter().filter(|_| installed(&["ld.lld-19"])) {
        check(X86_64, &["-B/usr/lib/llvm-19/bin", "-fuse-ld=lld", flag]);
    }
}

#[test]
fn added_code_runs_on_other_machines() {
    for target in CROSS_TARGETS {
        for flags in [["-pie", "-fPIE"], ["-no-pie", "-fno-PIE"], ["-static", "-fno-PIE"]] {
            check(target, &flags);
        }
    }
}

#[test]
fn a_library_still_links_and_loads_after_its_tables_move() {
    let library =
        marked(&compile("gcc", "a.c", "int marker = 7; int get(void) { return marker; }", &["-shared", "-fPIC"]));
    let directory = tempfile::tempdir().unwrap();
    let (library_path, path) = (directory.path().join("liba.so"), directory.path().join("main"));
    save(&library_path, &library);
    save(
        &path,
        &compile("gcc", "a.c", "int get(void); int main() { return get(); }", &[library_path.to_str().unwrap()]),
    );
    assert_eq!(X86_64.run(&path), Some(7));
    quietly(Command::new("strip").arg(library_path));
    assert_eq!(X86_64.run(&path), Some(7));
}

#[test]
fn the_build_id_stays_in_the_first_page_and_zeros_out_of_the_file() {
    let output = marked(&compile("gcc", "a.c", "int marker; char big[1 << 30]; int main() {}", &["-Wl,--build-id"]));
    assert!(output.len() < 1 << 16);
    let image = Image::parse_any(&output).unwrap();
    let mut notes = image.headers.program.iter().filter(|header| header.kind == elf::PT_NOTE);
    assert!(notes.any(|note| NoteValue::of(&image, note) == NoteValue::BuildId && note.file_range().end <= 4096));
}

#[test]
fn the_note_that_enables_shadow_stacks_keeps_its_header() {
    let output = marked(&compile("gcc", "a.c", PROGRAM, &["-static", "-Wl,-z,shstk"]));
    let image = Image::parse_any(&output).unwrap();
    assert!(image.headers.find(elf::PT_NOTE).is_some_and(|note| NoteValue::of(&image, note) == NoteValue::Hardening));
}

#[test]
fn emitted_relocations_keep_their_symbols() {
    for target in [X86_64].into_iter().chain(CROSS_TARGETS) {
        let Some(program) = target.build("a.c", PROGRAM, &["-Wl,--emit-relocs"]) else { continue };
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("program");
        let relocations = |bytes: &[u8]| {
            save(&path, bytes);
            let listing = quietly(Command::new(target.tool("readelf")).arg("-rW").arg(&path)).stdout;
            let lines = str::from_utf8(&listing).unwrap().lines().filter(|line| !line.contains("eh_frame"));
            lines.map(|line| line.split_whitespace().skip(2).collect()).collect::<Vec<String>>()
        };
        assert_eq!(relocations(&marked(&program)), relocations(&program), "{target:?}");
    }
}

#[test]
fn patches_replace_bytes_and_must_lie_in_the_file() {
    let program = compile("gcc", "a.c", PROGRAM, &[]);
    let image = Image::parse(&program).unwrap();
    let patched = |name| {
        let patches = vec![(image.symbol_address(name).unwrap() + 1, vec![0xcc; 2])];
        Extension::plan(&image)
            .unwrap()
            .write(Additions { patches, ..Additions::default() })
            .map(crate::elf::Output::into_bytes)
    };
    let output = patched("main").unwrap();
    assert_eq!(Image::parse(&output).unwrap().read(image.symbol_address("main").unwrap() + 1, 2), Some(0xcccc));
    assert!(patched("marker").is_err());
}

#[test]
fn damaged_files_are_extended_or_refused_in_one_line() {
    let program = compile("gcc", "a.c", PROGRAM, &[]);
    for original in [without_sections(&program), program] {
        let near_data = |&place: &usize| original[place..].iter().take(8).any(|&byte| byte != 0);
        let places: Vec<_> = (0..original.len()).filter(near_data).collect();
        let (mut extended, mut refused) = (0, 0);
        for_each_mutant(&original, &places, 20_000, |bytes| match add_marker(bytes, Addr(0)) {
            Ok(_) => extended += 1,
            Err(error) => {
                assert_eq!(error.to_string().lines().count(), 1);
                refused += 1;
            }
        });
        assert!(extended > 0 && refused > 0);
    }
}
