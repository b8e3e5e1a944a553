//! What the driver promises beside a program that runs.

use std::sync::Mutex;

use eelrs_arch::assembler::Origin;
use eelrs_arch::graph::{BlockId, Entrance};
use eelrs_arch::snippet::Local;
use eelrs_arch::{Addr, NewAddr, Snippet};

use super::ToolRewrite;
use crate::Executable;
use crate::analysis::RoutineId;
use crate::edit::Edits;
use crate::elf::Image;
use crate::elf::fixtures::{CROSS_TARGETS, X86_64};
use crate::profiler::{Detail, Options};
use crate::selection::{Selection, Treatment};

const SOURCE: &str = r#"
#define APART extern "C" __attribute__((noipa))
int sink;
APART int leaf(int n) { while (n--) sink += n & 1 ? sink : 3; if (sink == 7) throw n; return sink; }
APART int catcher(int n) { try { return leaf(n) + 1; } catch (int) { return 0; } }
APART int unrelated(int n) { return n * sink; }
int main(int count, char **) { return catcher(count) + unrelated(count); }
"#;

#[test]
fn the_address_map_leads_from_each_byte_of_a_copy_to_its_original() {
    for target in [X86_64, CROSS_TARGETS[0], CROSS_TARGETS[3]] {
        let Some(input) = target.build("a.cc", SOURCE, &["-pie", "-fPIE"]) else { continue };
        let executable = Executable::parse(&input).unwrap();
        let options = Options { flow: Some(Detail::Paths), contexts: true, ..Options::default() };
        let rewritten = super::profile(&executable, &options, &|_| true, &|_, _| ()).unwrap();
        let bytes = rewritten.file.into_bytes();
        let output = Image::parse_any(&bytes).unwrap();
        let copy = output.symbols().iter().rfind(|symbol| symbol.name == "leaf").unwrap();
        let original = executable.routines().find(|routine| routine.name() == Some("leaf")).unwrap();

        let (mut same, mut added) = (0, 0);
        for address in copy.address.0..copy.address.0 + copy.size {
            let origin = rewritten.address_map.origin(NewAddr(address)).unwrap();
            assert!(original.fragments().iter().any(|it| it.contains(&origin.address())), "{origin:?}");
            match origin {
                Origin::Same(old) => {
                    assert_eq!(output.bytes_at(Addr(address))[0], executable.image().bytes_at(old)[0], "{old}");
                    same += 1;
                }
                Origin::Added(_) => added += 1,
                Origin::Rewritten(_) => {}
            }
        }
        assert!(added > 20 && (same > 10 || !target.is_native()), "{same} and {added} bytes for {}", target.triple);
        assert_eq!(rewritten.address_map.origin(original.address().into()), None);
    }
}

#[test]
fn a_failure_repeats_only_the_tasks_that_it_touches() {
    let Some(input) = X86_64.build("a.cc", SOURCE, &["-pie", "-fPIE"]) else { return };
    let executable = Executable::parse(&input).unwrap();
    let mut selection = Selection::new(&executable, |_| Treatment::Moved);
    let done = Mutex::new(Vec::new());
    let edit = |id: RoutineId, edits: &mut Edits<'_>| {
        let name = executable.routine(id).name().unwrap_or_default();
        done.lock().unwrap().push(name);
        if name == "leaf" {
            // Nothing has set this variable.
            edits.before(BlockId(0), 0, Snippet::build(|s| s.add(Local::Variable(0), Local::Variable(0), 1)));
            edits.before_last(BlockId(0), Snippet::build(|s| s.add(Local::Variable(0), Local::Variable(0), 1)));
        }
    };
    let leave_alone = |selection: &mut Selection<'_>, failures| {
        selection.leave_alone(failures);
        Ok(())
    };
    ToolRewrite::new(&selection, 0, super::Profiling::On).unwrap().splice(&mut selection, edit, leave_alone).unwrap();
    let times = |name| done.lock().unwrap().iter().filter(|&&other| other == name).count();
    assert_eq!(["leaf", "catcher", "unrelated"].map(times), [1, 2, 1]);
}

#[test]
fn a_tool_has_a_guard_before_its_snippets_at_a_landing_pad() {
    let Some(input) = X86_64.build("a.cc", SOURCE, &["-pie", "-fPIE"]) else { return };
    let executable = Executable::parse(&input).unwrap();
    let mut selection = Selection::new(&executable, |_| Treatment::Moved);
    let guards = Mutex::new(Vec::new());
    let edit = |_, edits: &mut Edits<'_>| {
        let at_pads = edits.on_entrances.iter().filter(|((_, entrance), _)| *entrance == Entrance::LandingPad);
        guards.lock().unwrap().extend(at_pads.map(|(_, snippets)| snippets.len()));
    };
    ToolRewrite::new(&selection, 0, super::Profiling::On)
        .unwrap()
        .splice(&mut selection, edit, |_, _| unreachable!())
        .unwrap();
    assert_eq!(guards.into_inner().unwrap(), [1]);
}
