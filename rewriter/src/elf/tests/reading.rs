use std::process::Command;

use eelrs_arch::Addr;

use super::without_sections;
use crate::elf::fixtures::{CROSS_TARGETS, X86_64, compile, quietly, save};
use crate::elf::{Image, Kind, SymbolKind};

const POINTERS: &str = r#"
    int puts(const char *);
    static int hidden(const char *s) { return *s; }
    int __shown(const char *s) { return s[1]; }
    int shown(const char *) __attribute__((alias("__shown")));
    int (*const table[])(const char *) = {hidden, shown, puts};
    long number = 0x1234;
    __attribute__((constructor)) static void early(void) { number++; }
    int main(int argc, char **argv) { return table[argc](*argv); }
"#;

fn refusal(bytes: &[u8]) -> String {
    Image::parse(bytes).err().unwrap().to_string()
}

#[test]
fn pointers_and_imports_are_found_on_every_target() {
    for target in [X86_64].into_iter().chain(CROSS_TARGETS) {
        for (flag, kind) in [("-pie", Kind::Pie), ("-shared", Kind::SharedObject)] {
            let Some(bytes) = target.build("a.c", POINTERS, &["-fPIC", flag]) else { continue };
            let (full, bare) = (Image::parse(&bytes).unwrap(), without_sections(&bytes));
            let address = |name| full.symbol_address(name).unwrap();
            let entry = |index| address("table") + index * u64::from(full.word);
            for image in [&full, &Image::parse(&bare).unwrap()] {
                assert_eq!(image.kind, kind, "{target:?}");
                assert_eq!(image.pointer_at(entry(0)), Some(address("hidden")), "{target:?}");
                assert!(image.pointers().contains(&(entry(1), address("shown"))), "{target:?}");
                assert_eq!(image.import_at(entry(1)).is_some(), kind == Kind::SharedObject);
                let puts = image.import_at(entry(2)).unwrap();
                assert!(puts.name == "puts" && puts.version.unwrap().starts_with("GLIBC_2."));
                assert!(image.imports().any(|import| import == puts));
                assert_eq!((image.pointer_at(entry(2)), image.pointer_at(address("number"))), (None, None));
                assert_eq!(image.read(address("number"), image.word), Some(0x1234));
                assert!(image.called_by_loader().contains(&address("early")));
                assert!(image.is_constant(address("main")) && !image.is_constant(address("number")));
                assert!(image.data().any(|range| range.contains(&address("number"))));
                assert!(!image.data().any(|range| range.contains(&address("main"))));
                assert!(!image.has_text_relocations() && !image.has_tls_descriptors());
            }
            let best = full.symbols().iter().find(|symbol| symbol.address == address("shown")).unwrap();
            assert_eq!((&*best.name, best.kind), ("shown", SymbolKind::Function));
            assert_eq!(best.exported, kind == Kind::SharedObject);
        }
    }
}

#[test]
fn packed_relocations_give_the_same_pointers() {
    let source = "int x, *many[200] = {[0 ... 99] = &x, [170 ... 199] = &x}; int main() {}";
    let bytes = compile("gcc", "a.c", source, &["-pie", "-fPIE", "-Wl,-z,pack-relative-relocs"]);
    let image = Image::parse(&bytes).unwrap();
    assert!(image.dynamic(object::elf::DT_RELR.0).is_some());
    for index in 0..200 {
        let expected = image.symbol_address("x").filter(|_| !(100..170).contains(&index));
        assert_eq!(image.pointer_at(image.symbol_address("many").unwrap() + 8 * index), expected);
    }
}

#[test]
fn static_programs_list_their_resolvers() {
    for (flag, kind) in [("-static", Kind::Fixed), ("-static-pie", Kind::Pie)] {
        let bytes = compile("gcc", "a.c", POINTERS, &[flag]);
        let image = Image::parse(&bytes).unwrap();
        assert_eq!((image.kind, image.has_interpreter), (kind, false));
        assert_eq!(image.pointer_at(image.symbol_address("table").unwrap()), image.symbol_address("hidden"));
        for name in ["strlen", "early", "_start"] {
            assert!(image.called_by_loader().contains(&image.symbol_address(name).unwrap()), "{name}");
        }
        assert!(image.code().iter().any(|code| code.is_linkage));
        assert!(image.bytes_at(Addr(u64::MAX)).is_empty());
    }
}

#[test]
fn tls_descriptors_are_noticed() {
    let source = "__thread int x; int get(void) { return x; }";
    let bytes = compile("gcc", "a.c", source, &["-shared", "-fPIC", "-mtls-dialect=gnu2"]);
    assert!(Image::parse(&bytes).unwrap().has_tls_descriptors());
}

#[test]
fn other_files_are_refused_with_their_cause() {
    assert_eq!(refusal(b""), "not an ELF file; name a Linux program or shared library");
    assert!(refusal(b"#!/bin/sh\n").contains("script"));
    assert!(refusal(&compile("gcc", "a.c", POINTERS, &["-c"])).contains("relocatable object"));

    let program = compile("gcc", "a.c", POINTERS, &["-g"]);
    for size in (4..program.len()).step_by(97) {
        assert!(refusal(&program[..size]).contains("cut short"), "{size}");
    }
    let mut core = program.clone();
    core[16] = 4;
    assert!(refusal(&core).contains("core file"));

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("debug");
    save(&path, &program);
    quietly(Command::new("objcopy").arg("--only-keep-debug").arg(&path));
    assert!(refusal(&std::fs::read(path).unwrap()).contains("separate debug file"));
}
