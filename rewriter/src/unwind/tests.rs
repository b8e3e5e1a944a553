use std::fs;
use std::process::Command;
use std::sync::Arc;

use eelrs_arch::{Addr, NewAddr};
use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameOffset, RegisterRule, UnwindContext, UnwindSection};

use super::encoding::{fixed_size, gimli_slice};
use super::{Frame, FrameTable, Frames, MovedFrame, RuntimeFrames, Stretch};
use crate::Result;
use crate::elf::fixtures::{
    CROSS_TARGETS, Target, X86_64, compile, for_each_mutant, installed, quietly, save, section,
};
use crate::elf::tests::without_sections;
use crate::elf::{Additions, Extension, Image, Role};

const RSP: u16 = 7;

/// Exits with 42 if cleanups, catches, a specification and a call that must not throw all do their part.
const EXCEPTIONS: &str = r#"
    #include <cstdlib>
    #include <exception>
    #include <stdexcept>
    #define APART __attribute__((noinline))
    int score;
    struct Guard { ~Guard() { score += 1; } };
    APART void raise(int kind) {
        Guard guard;
        if (kind == 0) throw 10;
        if (kind == 1) throw std::range_error("");
        if (kind == 2) throw 1.5;
    }
    APART void specified(int kind) throw(int, std::exception) { raise(kind); }
    APART void sealed(int kind) noexcept { raise(kind); }
    int main(int argc, char **) {
        std::set_unexpected([] { throw 20; });
        std::set_terminate([] { std::_Exit(score == 42 || score == 43 ? 42 : 1); });
        for (int kind = 0; kind < 2 + argc; kind++)
            try { specified(kind); } catch (std::exception &) { score += 5; } catch (int value) { score += value; }
        try { raise(1 + argc); } catch (int) { return 2; } catch (...) { score += 3; }
        try { sealed(argc); } catch (...) {}
        return 3;
    }
"#;

/// Stretches that lay the frame out as it was.
fn identity(frame: &Frame, table: &FrameTable) -> Vec<Stretch> {
    let sites = table.lsda.iter().flat_map(|lsda| &lsda.call_sites).flat_map(|site| [site.range.start, site.range.end]);
    let mut changes: Vec<_> = table.rows.changes.iter().map(|change| change.0).chain(sites).collect();
    changes.sort();
    let stretch = |address: Addr| Stretch {
        grown: 0,
        link_keeper: None,
        link_slot: None,
        offset: (address - frame.range.start) as u32,
        row: table.row_at(address),
        lowered: 0,
        call_site: table.call_site_at(address),
    };
    changes.into_iter().map(stretch).collect()
}

fn shifted(frames: &Frames, frame: &Frame, distance: u64) -> Result<(NewAddr, MovedFrame)> {
    let (table, start) = (frames.evaluate(frame)?, frame.range.start);
    let size = (frame.range.end - start) as u32;
    Ok(((start + distance).into(), table.moved(size, &identity(frame, &table), RSP, &|pad| (pad - start) as u32)?))
}

fn borrowed(moved: &[(NewAddr, MovedFrame)]) -> Vec<(NewAddr, &MovedFrame)> {
    moved.iter().map(|(start, frame)| (*start, frame)).collect()
}

/// Extends a file by room for a copy of its code, and by the frames that `describe` makes from the distance to that.
fn with_copy(frames: &Frames, describe: impl Fn(u64) -> Vec<(NewAddr, MovedFrame)>) -> (Vec<u8>, u64) {
    let image = &frames.image;
    let extension = Extension::plan(image).unwrap();
    let (first, end) = (image.code()[0].range.start, image.code().last().unwrap().range.end);
    let distance = extension.start() - NewAddr::from(first);
    let code = section(".eelrs.text", Role::Code, extension.start(), vec![0; (end - first) as usize]);
    let mut sections = frames.write(code.end(), &borrowed(&describe(distance)), None).unwrap().sections;
    sections.insert(0, code);
    (extension.write(Additions { sections, ..Additions::default() }).unwrap().into_bytes(), distance)
}

/// The rows for the code at `start` in gimli's reading, as offsets and text, without repetitions.
fn gimli_rows(image: &Image, start: Addr) -> Vec<(u64, String)> {
    let contents = |name| {
        let range = image.section(name).unwrap();
        (range.start.0, gimli_slice(&image.bytes_at(range.start)[..(range.end - range.start) as usize], image.format()))
    };
    let ((address, bytes), (header_address, header)) = (contents(".eh_frame"), contents(".eh_frame_hdr"));
    let bases = BaseAddresses::default().set_eh_frame(address).set_eh_frame_hdr(header_address);
    let header = gimli::EhFrameHdr::from(header).parse(&bases, image.word).unwrap();
    let entry = header.table().unwrap().lookup(start.0, &bases).unwrap().pointer();
    let section = EhFrame::from(bytes);
    let fde =
        section.fde_from_offset(&bases, EhFrameOffset((entry - address) as usize), EhFrame::cie_from_offset).unwrap();
    assert_eq!(fde.initial_address(), start.0);

    let expression = |it: &gimli::UnwindExpression<usize>| format!("{:02x?}", it.get(&section).unwrap().0.slice());
    let mut context = UnwindContext::new();
    let mut table = fde.rows(&section, &bases, &mut context).unwrap();
    let mut rows = Vec::new();
    while let Some(row) = table.next_row().unwrap() {
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => format!("r{}{offset:+}", register.0),
            CfaRule::Expression(bytes) => expression(bytes),
        };
        let rules = row.registers().map(|(register, rule)| match rule {
            RegisterRule::Expression(bytes) => format!(" r{}=*{}", register.0, expression(bytes)),
            RegisterRule::ValExpression(bytes) => format!(" r{}={}", register.0, expression(bytes)),
            other => format!(" r{}={other:?}", register.0),
        });
        let mut rules: Vec<_> = rules.collect();
        rules.sort();
        if row.start_address() < row.end_address() {
            rows.push((
                row.start_address() - start.0,
                format!("{cfa} args={}{}", row.saved_args_size(), rules.concat()),
            ));
        }
    }
    rows.dedup_by(|later, earlier| later.1 == earlier.1);
    rows.push((fde.len(), format!("end, signal={}", fde.is_signal_trampoline())));
    rows
}

/// For each byte of the frame: whether a call site covers it, with the offset of its landing pad and its action.
fn call_sites(frames: &Frames, start: Addr) -> Vec<Option<(Option<u64>, u64)>> {
    let frame = frames.covering(start).unwrap();
    let table = frames.evaluate(frame).unwrap();
    let sites = (0..frame.range.end - start).map(|offset| table.call_site_at(start + offset));
    sites
        .map(|site| site.map(|it| (table.landing_pad(it).map(|pad| pad - start), table.call_site(it).action)))
        .collect()
}

#[test]
fn every_frame_of_the_system_libraries_survives_a_move() {
    let library = |name| {
        let path = quietly(Command::new("gcc").arg(format!("-print-file-name={name}"))).stdout;
        str::from_utf8(&path).unwrap().trim().to_owned()
    };
    // The test itself stands for what rustc and LLVM emit.
    for path in [library("libstdc++.so.6").into(), library("libc.so.6").into(), std::env::current_exe().unwrap()] {
        let bytes = fs::read(&path).unwrap();
        let image = parse(&bytes);
        let frames = Frames::parse(&image).unwrap();
        let is_stub =
            |frame: &Frame| image.code().iter().any(|it| it.is_linkage && it.range.contains(&frame.range.start));
        let movable: Vec<_> = frames.all().iter().filter(|frame| !is_stub(frame)).collect();
        assert!(movable.len() > 1000);
        let describe = |distance| movable.iter().map(|frame| shifted(&frames, frame, distance).unwrap()).collect();
        let (output, distance) = with_copy(&frames, describe);

        let new_image = parse(&output);
        let new_frames = Frames::parse(&new_image).unwrap();
        assert_eq!(new_frames.all().len(), frames.all().len() + movable.len());
        for start in movable.iter().map(|frame| frame.range.start) {
            for new_start in [start, start + distance] {
                assert_eq!(gimli_rows(&new_image, new_start), gimli_rows(&image, start), "{path:?} {start}");
                assert_eq!(call_sites(&new_frames, new_start), call_sites(&frames, start), "{path:?} {start}");
            }
        }
    }
}

/// Replaces all frames by ones that are moved onto themselves, spoils the originals, and runs the program.
fn check_exceptions(target: Target, program: &[u8], case: &str) {
    let image = parse(program);
    let mut frames = Frames::parse(&image).unwrap();
    let (mut moved, mut kept, mut patches) = (Vec::new(), Vec::new(), Vec::new());
    for frame in frames.all() {
        let Ok(copy) = shifted(&frames, frame, 0) else {
            assert!(frame.lsda.is_none(), "{case}: {:?}", frames.evaluate(frame).err());
            kept.push(frame.clone());
            continue;
        };
        moved.push(copy);
        let start_size = fixed_size(frames.cies[frame.cie].address_encoding, image.format()).unwrap();
        patches.push((frame.entry + 8, vec![0; start_size.into()]));
        patches.extend(frame.lsda.map(|lsda| (lsda, vec![0xff, 0xff, 1, 0])));
    }
    assert!(moved.iter().any(|(_, frame)| frame.lsda.is_some()), "{case}");
    frames.frames = kept;
    let extension = Extension::plan(&image).unwrap();
    let sections = frames.write(extension.start(), &borrowed(&moved), None).unwrap().sections;
    let output = extension.write(Additions { sections, patches, ..Additions::default() }).unwrap().into_bytes();

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("program");
    save(&path, &output);
    assert_eq!(target.run(&path), Some(42), "{case}");
    quietly(Command::new(target.tool("strip")).arg(&path));
    assert_eq!(target.run(&path), Some(42), "{case}, stripped");
}

#[test]
fn exceptions_work_with_only_the_new_tables() {
    let flavors: [&[&str]; 5] = [
        &["-pie", "-fPIE"],
        &["-no-pie", "-fno-PIE"],
        &["-no-pie", "-fno-PIE", "-mcmodel=large"],
        &["-static"],
        &["-static", "-Wl,-z,shstk"],
    ];
    for flags in flavors {
        let Some(program) = X86_64.build("a.cc", EXCEPTIONS, &[flags, &["-std=c++14"]].concat()) else { return };
        check_exceptions(X86_64, &program, &format!("{flags:?}"));
        check_exceptions(X86_64, &without_sections(&program), &format!("{flags:?} without sections"));
    }
    if installed(&["clang++-19"]) {
        check_exceptions(X86_64, &compile("clang++-19", "a.cc", EXCEPTIONS, &["-std=c++14"]), "clang");
    }
}

#[test]
fn exceptions_work_on_other_machines() {
    for target in CROSS_TARGETS {
        for flags in [["-std=c++14", "-fPIE", "-pie"], ["-std=c++14", "-fno-PIE", "-static"]] {
            let Some(program) = target.build("a.cc", EXCEPTIONS, &flags) else { continue };
            check_exceptions(target, &program, &format!("{target:?} {flags:?}"));
        }
    }
}

/// A library with the function `f`, whose body is `body`.
fn assembled(target: Target, body: &str) -> Option<Vec<u8>> {
    let source = format!("f: .cfi_startproc; {body}; .cfi_endproc; .section .note.GNU-stack\n");
    target.build("a.s", &source, &["-shared", "-nostdlib"])
}

/// `f` laid out anew, from the offset of each piece, its offset in the original, and how far the stack is lowered.
fn rearranged(image: &Arc<Image>, size: u32, pieces: &[(u32, u64, u32)]) -> (Vec<u8>, Addr) {
    let frames = Frames::parse(image).unwrap();
    let (table, start) = (frames.evaluate(&frames.all()[0]).unwrap(), frames.all()[0].range.start);
    let stretch = |&(offset, old, lowered)| Stretch {
        offset,
        row: table.row_at(start + old),
        lowered,
        grown: 0,
        link_keeper: None,
        link_slot: None,
        call_site: None,
    };
    let stretches: Vec<_> = pieces.iter().map(stretch).collect();
    let describe = |distance| vec![((start + distance).into(), table.moved(size, &stretches, RSP, &|_| 1).unwrap())];
    let (output, distance) = with_copy(&frames, describe);
    (output, start + distance)
}

#[test]
fn a_lowered_stack_pointer_shifts_only_what_is_based_on_it() {
    // The escapes say that the CFA is *(rsp + 56), and that rbx is saved at rsp + 0.
    let body =
        "nop; .cfi_def_cfa rbp, 16; .cfi_escape 0x2e, 32; nop; .cfi_escape 0x0f,3,0x77,56,6, 0x10,3,2,0x77,0; nop";
    let bytes = assembled(X86_64, body).unwrap();
    let image = parse(&bytes);
    let pieces =
        [(0, 1, 0), (0, 0, 0), (1, 0, 136), (70, 1, 8), (71, 1, 0), (400, 2, 0), (70_000, 2, 8), (70_001, 0, 0)];
    let (output, start) = rearranged(&image, 70_002, &pieces);
    let expected = [
        (0, "r7+8 args=0 r16=Offset(-8)"),
        (1, "r7+144 args=0 r16=Offset(-8)"),
        (70, "r6+16 args=32 r16=Offset(-8)"),
        (400, "[77, 38, 06] args=32 r16=Offset(-8) r3=*[77, 00]"),
        (70_000, "[77, c0, 00, 06] args=32 r16=Offset(-8) r3=*[77, 08]"),
        (70_001, "r7+8 args=0 r16=Offset(-8)"),
        (70_002, "end, signal=false"),
    ];
    assert_eq!(gimli_rows(&parse(&output), start), expected.map(|(offset, row)| (offset, row.into())));

    let frames = Frames::parse(&image).unwrap();
    let (table, start) = (frames.evaluate(&frames.all()[0]).unwrap(), frames.all()[0].range.start);
    assert_eq!([0, 1, 2].map(|offset| table.cfa(table.row_at(start + offset))), [Some((7, 8)), Some((6, 16)), None]);
    assert_eq!(table.registers_read(), [6, 7]);
}

#[test]
fn a_register_window_can_be_saved_and_given_up_repeatedly() {
    let body = "nop; .cfi_window_save; .cfi_register 15, 31; .cfi_def_cfa_register 30; nop; .skip 8";
    let Some(bytes) = assembled(CROSS_TARGETS[3], body) else { return };
    let (output, start) = rearranged(&parse(&bytes), 16, &[(0, 4, 0), (4, 0, 0), (8, 4, 0), (12, 0, 0)]);
    let image = parse(&output);
    let frames = Frames::parse(&image).unwrap();
    let [old, new] = [0, 1].map(|index| frames.evaluate(&frames.all()[index]).unwrap());
    for (offset, old_offset) in [(0, 4), (4, 0), (8, 4), (12, 0)] {
        let row = new.row_at(start + offset);
        assert_eq!(new.row(row), old.row(old.row_at(frames.all()[0].range.start + old_offset)));
        assert_eq!(new.is_entry_row(row), old_offset == 0);
    }
}

#[test]
fn doubtful_frames_are_not_evaluated_but_stay_in_the_index() {
    for (body, cause) in [
        ("nop; .cfi_escape 0x0f, 9, 3, 0, 0, 0, 0, 0, 0, 0, 0; nop", "cannot be copied"),
        ("nop; .cfi_escape 0x0b; nop", "no state to restore"),
        ("nop; .cfi_escape 0x0f, 2, 0x80, 0; nop", "where the code is"),
        (".cfi_personality 0x1b, custom; nop; custom: nop", "personality routine custom"),
        (".cfi_lsda 0x1b, 1f; nop; 1: .byte 0xff, 0xff, 1, 4, 0, 1, 0, 1, 5, 0", "type table"),
    ] {
        let bytes = assembled(X86_64, body).unwrap();
        let image = parse(&bytes);
        let frames = Frames::parse(&image).unwrap();
        let error = frames.evaluate(&frames.all()[0]).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
        let (output, _) = with_copy(&frames, |_| Vec::new());
        assert_eq!(Frames::parse(&parse(&output)).unwrap().all()[0].range, frames.all()[0].range);
    }
}

#[test]
fn the_frames_of_a_runtime_are_placed_at_its_bias() {
    let (program, runtime) =
        (assembled(X86_64, "nop").unwrap(), assembled(X86_64, "nop; .cfi_def_cfa_offset 32; nop").unwrap());
    let (image, runtime) = (parse(&program), parse(&runtime));
    let (frames, runtime_frames) = (Frames::parse(&image).unwrap(), Frames::parse(&runtime).unwrap());
    let extension = Extension::plan(&image).unwrap();
    let (old, new) = (runtime_frames.all()[0].range.start, Addr(extension.start().0));
    let tables = frames
        .write(
            extension.start() + 2,
            &[],
            Some(RuntimeFrames { frames: &runtime_frames, bias: &|_| (new - old) as i64, helpers: &[] }),
        )
        .unwrap();
    let output = extension.write(Additions { sections: tables.sections, ..Additions::default() }).unwrap().into_bytes();
    assert_eq!(gimli_rows(&parse(&output), new), gimli_rows(&runtime, old));
}

#[test]
fn damaged_tables_are_moved_or_refused() {
    let Some(program) = X86_64.build("a.cc", EXCEPTIONS, &["-std=c++14"]) else { return };
    let image = parse(&program);
    // In this part of a position-independent program, offsets equal addresses.
    let (start, end) = (image.section(".eh_frame_hdr").unwrap().start, image.section(".gcc_except_table").unwrap().end);
    let places: Vec<_> = (start.0 as usize..end.0 as usize).collect();
    let (mut written, mut refused) = (0, 0);
    for_each_mutant(&program, &places, 20_000, |bytes| {
        let image = Image::parse(bytes).unwrap();
        let tables = Frames::parse(&Arc::new(image)).and_then(|frames| {
            let moved: Vec<_> = frames.all().iter().filter_map(|frame| shifted(&frames, frame, 1 << 20).ok()).collect();
            frames.write(NewAddr(1 << 21), &borrowed(&moved), None)
        });
        *(if tables.is_ok() { &mut written } else { &mut refused }) += 1;
    });
    assert!(written > 0 && refused > 0);
}

fn parse(bytes: &[u8]) -> Arc<Image<'_>> {
    Arc::new(Image::parse(bytes).unwrap())
}
