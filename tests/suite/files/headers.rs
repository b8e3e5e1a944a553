//! Tables that have no room for another entry, and those that would no longer be true.

use std::fs;

use super::{CLANG, Case, has_lld};
use crate::support::target::Target;
use crate::support::{Finish, command, installed};

const BARE: &str = "-static -nostdlib -fno-stack-protector -Wl,--build-id=none";

#[test]
fn data_right_behind_the_program_headers() {
    let lld = format!("{BARE} -fuse-ld=lld-19");
    let cases = [(CLANG, lld.clone()), (CLANG, format!("{lld} -Wl,--no-rosegment"))];
    let cases = cases.into_iter().filter(|_| has_lld()).chain([("gcc", format!("{BARE} -Wl,-z,noseparate-code"))]);
    for (compiler, flags) in cases {
        let case = Case::new(Target::host());
        let original = case.build(compiler, "bare.c", &flags, "original");
        case.check_program(&original);

        // QEMU finds the headers as old kernels do.
        let rewritten = case.rewrite(&original);
        if installed(&case.target.qemu, "program headers under QEMU") {
            assert_eq!(case.target.emulator(&case.scratch).arg(&rewritten).succeed(), "found\n");
        }
        if installed("llvm-strip-19", "stripping by LLVM") {
            command("llvm-strip-19").arg(&rewritten).succeed();
            case.check(&rewritten, &case.run(&original, &[]));
        }
    }
}

#[test]
fn no_room_behind_the_headers_nor_below_them() {
    let case = Case::new(Target::host());
    let flags = format!("{BARE} -Wl,-z,noseparate-code,-Ttext-segment=0x10000");
    let original = case.build("gcc", "bare.c", &flags, "original");
    let rewritten = case.rewrite(&original);
    case.check(&rewritten, &case.run(&original, &[]));
    if installed(&case.target.qemu, "program headers under QEMU") {
        assert_eq!(case.target.emulator(&case.scratch).arg(&rewritten).succeed(), "found\n");
    }
}

#[test]
fn headers_that_are_not_loaded() {
    let case = Case::new(Target::host());
    let script = "SECTIONS { . = 0x800000; .text : { *(.text*) *(.rodata*) } . = 0x900000; .bss : { *(.bss) } }";
    fs::write(case.scratch.join("script"), script).unwrap();
    case.check_program(&case.build("gcc", "bare.c", &format!("{BARE} -DUNLOADED_HEADERS -Tscript"), "original"));
}

#[test]
fn a_dynamic_table_without_spare_entries() {
    let shared = "-shared -fPIC -nostartfiles";
    let mut cases = vec![("gcc", "tiny.c", format!("{shared} -Wl,--spare-dynamic-tags=1"))];
    if has_lld() {
        let lld = format!("{shared} -fuse-ld=lld-19");
        cases.push((CLANG, "tiny.c", format!("{lld} -nostdlib -Wl,--build-id=none,--hash-style=gnu")));
        cases.push((CLANG, "tiny.c", format!("{lld} -Wl,-z,rodynamic")));
        let large = "-DLIBRARY -DMEBIBYTES=3072 -mcmodel=medium -Dnoipa=noinline -lstdc++ -Wl,-z,nocombreloc";
        cases.push((CLANG, "spread.cc", format!("{lld} {large}")));
    }
    for (compiler, source, flags) in cases {
        let case = Case::new(Target::host());
        let library = case.build(compiler, source, &flags, "libsome.so");
        case.check_library(&library);
        let table = command("readelf").arg("-d").arg(&library).succeed();
        assert!(table.contains("(INIT)") && table.contains("(FINI)"), "{table}");
        // The linker reads the table by its section.
        let client = case.build("gcc", "client.c", &library.to_string_lossy(), "client");
        case.run(&client, &[]);
    }
}

#[test]
fn sframe_is_no_longer_offered() {
    let case = Case::new(Target::host());
    let original = case.build("g++", "spread.cc", "-DMEBIBYTES=1 -Wa,--gsframe", "original");
    let offers = |file| {
        let headers = command("readelf").arg("-lSW").arg(file).succeed();
        ["GNU_SFRAME", " .sframe "].map(|name| headers.contains(name))
    };
    assert_eq!(offers(original.clone()), [true; 2]);
    assert_eq!(offers(case.rewrite(&original)), [false; 2]);
    case.check_program(&original);
}
