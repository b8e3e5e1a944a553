//! Callgrind's format: instructions by address and line, and calls with their inclusive cost.

use std::collections::BTreeMap;
use std::io::{self, Write};

use rustc_hash::FxHashMap;

use crate::model::{Frame, Object, Profile, Weight, add, sum};
use crate::original::Original;
use crate::printable;

const UNKNOWN_FILE: &str = "???";

/// The count and the inclusive cost, by site and callee.
type Calls = BTreeMap<(Option<u64>, usize), (u64, u64)>;

/// Writes each name once, and from then on its number.
#[derive(Default)]
struct Names(FxHashMap<String, usize>);

impl Names {
    fn of(&mut self, name: &str) -> String {
        if let Some(number) = self.0.get(name) {
            return format!("({number})");
        }
        self.0.insert(name.into(), self.0.len() + 1);
        format!("({}) {}", self.0.len(), printable(name))
    }
}

struct Writer<'w> {
    out: &'w mut dyn Write,
    files: Names,
    functions: Names,
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let total = sum(profile.objects.iter().map(Object::executed));
    writeln!(out, "# callgrind format\nversion: 1\ncreator: eelrs\ncmd: {}", printable(&profile.object_paths()))?;
    writeln!(out, "positions: instr line\nevents: Ir\nsummary: {total}")?;
    let (mut writer, mut objects) =
        (Writer { out, files: Names::default(), functions: Names::default() }, Names::default());
    for object in &profile.objects {
        writeln!(writer.out, "\nob={}", objects.of(&object.path.to_string_lossy()))?;
        writer.object(&Original::new(object))?;
    }
    writeln!(writer.out, "\ntotals: {total}")
}

impl Writer<'_> {
    fn object(&mut self, original: &Original<'_>) -> io::Result<()> {
        let (routines, calls) = (&original.object.map.routines, calls_by_caller(original.object));
        let position =
            |address| original.lines.at(address).map_or((UNKNOWN_FILE, 0), |line| (line.file.name(), line.line));
        // Readers go by names, and would add up two routines that have the same.
        let mut namesakes = FxHashMap::<_, usize>::default();
        routines.iter().for_each(|routine| *namesakes.entry(routine.display_name()).or_default() += 1);
        let name = |index: usize| match original.name(index) {
            name if namesakes[&name] > 1 => format!("{name} [{:#x}]", routines[index].address),
            name => name.into_owned(),
        };
        for (index, flow) in original.object.counted_flows() {
            let routine = &routines[index];
            let home = position(routine.address).0;
            writeln!(self.out, "\nfl={}\nfn={}", self.files.of(home), self.functions.of(&name(index)))?;
            let mut current = home;
            let mut enter = |writer: &mut Self, file| match std::mem::replace(&mut current, file) == file {
                true => Ok(()),
                false => writeln!(writer.out, "{}={}", if file == home { "fe" } else { "fi" }, writer.files.of(file)),
            };
            let mut instructions = flow.instructions(routine);
            instructions.sort_unstable();
            for (address, count) in instructions {
                let (file, line) = position(address);
                enter(self, file)?;
                writeln!(self.out, "{address:#x} {line} {count}")?;
            }
            for (&(site, callee), &(count, cost)) in calls[index].iter().filter(|(_, call)| call.0 > 0) {
                let (site, target) = (site.unwrap_or(routine.address), routines[callee].address);
                let ((file, line), (target_file, target_line)) = (position(site), position(target));
                enter(self, file)?;
                writeln!(self.out, "cfi={}\ncfn={}", self.files.of(target_file), self.functions.of(&name(callee)))?;
                writeln!(self.out, "calls={count} {target:#x} {target_line}\n{site:#x} {line} {cost}")?;
            }
        }
        Ok(())
    }
}

/// A recursive call costs nothing, since its cost is already in that of the outermost one.
fn calls_by_caller(object: &Object) -> Vec<Calls> {
    let (tree, mut calls) = (&object.contexts, vec![Calls::new(); object.map.routines.len()]);
    let costs = tree.with_callees(object.context_weights(Weight::Instructions));
    for call in tree.calls() {
        if let (Frame::Routine(caller), Frame::Routine(callee)) =
            (tree.nodes()[call.from].frame, tree.nodes()[call.to].frame)
            && object.is_kept(callee)
        {
            let (count, cost) = calls[caller].entry((call.site, callee)).or_default();
            add(count, call.count);
            add(cost, if call.is_recursive() { 0 } else { costs[call.to] });
        }
    }
    calls
}
