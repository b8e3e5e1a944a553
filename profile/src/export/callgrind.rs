//! Callgrind's format: instructions by address and line, and calls with their inclusive cost.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Flow, Need, Object, Profile, RoutineKey, Weight, sum};
use crate::original::{CallRow, Callee, Original, call_table};
use crate::printable;

const UNKNOWN_FILE: &str = "???";
/// The caller of routines that are also called from elsewhere.
const UNKNOWN_CALLER: &str = "[outside]";

/// Writes each name once, and from then on its number.
struct Names<Key>(FxHashMap<Key, usize>);

impl<Key: Hash + Eq> Names<Key> {
    fn of(&mut self, key: Key, name: &str) -> String {
        let new = self.0.len() + 1;
        match *self.0.entry(key).or_insert(new) {
            number if number == new => format!("({number}) {}", printable(name)),
            number => format!("({number})"),
        }
    }
}

/// What is written under one `fn=`.
#[derive(Default)]
struct Function<'t> {
    flow: Option<Flow>,
    calls: Vec<(&'t CallRow, RoutineKey)>,
}

struct Writer<'w, 'o> {
    out: &'w mut dyn Write,
    originals: &'o [Original<'o>],
    names: FxHashMap<RoutineKey, String>,
    objects: Names<usize>,
    files: Names<&'o str>,
    functions: Names<Option<RoutineKey>>,
    /// The object and the file that the last line was in.
    object: Option<usize>,
    file: &'o str,
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let originals = Original::all(profile);
    let table = if profile.has(Need::Contexts) {
        call_table(&originals.iter().collect::<Vec<_>>(), Some(Weight::Instructions))
    } else {
        Vec::new()
    };
    let (functions, from_outside) = functions(profile, &table);

    let total = sum(profile.objects.iter().map(Object::executed));
    writeln!(out, "# callgrind format\nversion: 1\ncreator: eelrs\ncmd: {}", printable(&profile.object_paths()))?;
    writeln!(out, "positions: instr line\nevents: Ir\nsummary: {total}")?;
    let mut writer = Writer {
        out,
        originals: &originals,
        names: distinct_names(profile, &originals, functions.keys().copied()),
        objects: Names(FxHashMap::default()),
        files: Names(FxHashMap::default()),
        functions: Names(FxHashMap::default()),
        object: None,
        file: UNKNOWN_FILE,
    };
    for (&routine, function) in &functions {
        writer.function(routine, function)?;
    }
    writer.unknown_caller(&from_outside)?;
    writeln!(writer.out, "\ntotals: {total}")
}

/// Each routine that ran, calls or is called; and the calls that need [`UNKNOWN_CALLER`].
fn functions<'t>(profile: &Profile, table: &'t [CallRow]) -> (BTreeMap<RoutineKey, Function<'t>>, Function<'t>) {
    let mut functions = BTreeMap::<_, Function<'_>>::new();
    let mut from_outside = Function::default();
    for (position, object) in profile.objects.iter().enumerate() {
        for (index, flow) in object.counted_flows() {
            functions.entry((position, index)).or_default().flow = Some(flow);
        }
    }
    let is_kept = |(position, index): RoutineKey| profile.objects[position].is_kept(index);
    let mut has_caller = FxHashSet::default();
    for row in table {
        // Only contexts tell what a call costs.
        let Callee::Routine(callee) = row.callee else { continue };
        if !profile.objects[callee.0].has(Need::Contexts) || !is_kept(callee) {
            continue;
        }
        functions.entry(callee).or_default();
        if let Some((caller, _)) = row.caller
            && is_kept(caller)
        {
            functions.entry(caller).or_default().calls.push((row, callee));
            has_caller.insert(callee);
        } else {
            from_outside.calls.push((row, callee));
        }
    }
    // Readers take a routine's inclusive cost from the calls of it, as soon as it has any.
    from_outside.calls.retain(|(_, callee)| has_caller.contains(callee));
    for function in functions.values_mut() {
        function.calls.sort_unstable_by_key(|&(row, callee)| (row.caller, callee));
    }
    (functions, from_outside)
}

/// `callgrind_annotate` goes by file and name alone, and KCachegrind would add up the namesakes of one object.
fn distinct_names(
    profile: &Profile,
    originals: &[Original<'_>],
    routines: impl Iterator<Item = RoutineKey>,
) -> FxHashMap<RoutineKey, String> {
    let mut namesakes = FxHashMap::<_, Vec<RoutineKey>>::default();
    for routine @ (position, index) in routines {
        namesakes.entry(originals[position].name(index)).or_default().push(routine);
    }
    let address = |(position, index): RoutineKey| profile.objects[position].map.routines[index].address;
    let home = |routine: RoutineKey| position(&originals[routine.0], address(routine)).0;
    let mut names = FxHashMap::default();
    for (name, routines) in namesakes {
        let mut objects_by_file = FxHashMap::<_, FxHashSet<usize>>::default();
        for &routine in &routines {
            objects_by_file.entry(home(routine)).or_default().insert(routine.0);
        }
        for of_object in routines.chunk_by(|a, b| a.0 == b.0) {
            for &routine in of_object {
                let mut text = name.to_string();
                if of_object.len() > 1 {
                    text += &format!(" [{:#x}]", address(routine));
                }
                if objects_by_file[home(routine)].len() > 1 {
                    text += &format!(" [{}]", profile.object_name(routine.0));
                }
                names.insert(routine, text);
            }
        }
    }
    names
}

fn position<'o>(original: &'o Original<'_>, address: u64) -> (&'o str, u32) {
    original.lines.at(address).map_or((UNKNOWN_FILE, 0), |line| (line.file.name(), line.line))
}

impl<'o> Writer<'_, 'o> {
    fn function(&mut self, key @ (object, index): RoutineKey, function: &Function<'_>) -> io::Result<()> {
        let original = &self.originals[object];
        let routine = &original.object.map.routines[index];
        if self.object.replace(object) != Some(object) {
            let name = self.object_name(object);
            writeln!(self.out, "\nob={name}")?;
        }
        let home = position(original, routine.address).0;
        self.file = home;
        writeln!(
            self.out,
            "\nfl={}\nfn={}",
            self.files.of(home, home),
            self.functions.of(Some(key), &self.names[&key])
        )?;
        let mut instructions = function.flow.as_ref().map(|flow| flow.instructions(routine)).unwrap_or_default();
        instructions.sort_unstable();
        for (address, count) in instructions {
            let (file, line) = position(original, address);
            self.enter(file, home)?;
            writeln!(self.out, "{address:#x} {line} {count}")?;
        }
        for &(row, callee) in &function.calls {
            let site = row.caller.map_or(routine.address, |(_, site)| site);
            let (file, line) = position(original, site);
            self.enter(file, home)?;
            self.call(row, callee, site, line)?;
        }
        Ok(())
    }

    fn unknown_caller(&mut self, function: &Function<'_>) -> io::Result<()> {
        if function.calls.is_empty() {
            return Ok(());
        }
        self.file = UNKNOWN_FILE;
        let file = self.files.of(UNKNOWN_FILE, UNKNOWN_FILE);
        let name = self.functions.of(None, UNKNOWN_CALLER);
        writeln!(self.out, "\nfl={file}\nfn={name}\n0 0 0")?;
        for &(row, callee) in &function.calls {
            self.call(row, callee, 0, 0)?;
        }
        Ok(())
    }

    /// Goes on in `file`, within a routine whose own is `home`.
    fn enter(&mut self, file: &'o str, home: &str) -> io::Result<()> {
        if std::mem::replace(&mut self.file, file) == file {
            return Ok(());
        }
        writeln!(self.out, "{}={}", if file == home { "fe" } else { "fi" }, self.files.of(file, file))
    }

    fn call(&mut self, row: &CallRow, callee @ (object, index): RoutineKey, site: u64, line: u32) -> io::Result<()> {
        let original = &self.originals[object];
        let target = original.object.map.routines[index].address;
        let (file, target_line) = position(original, target);
        if self.object != Some(object) {
            let name = self.object_name(object);
            writeln!(self.out, "cob={name}")?;
        }
        // `callgrind_annotate` takes the working directory off every path but this one, which Valgrind omits if it can.
        if file != self.file {
            writeln!(self.out, "cfi={}", self.files.of(file, file))?;
        }
        writeln!(self.out, "cfn={}", self.functions.of(Some(callee), &self.names[&callee]))?;
        writeln!(self.out, "calls={} {target:#x} {target_line}\n{site:#x} {line} {}", row.count, row.weight)
    }

    fn object_name(&mut self, object: usize) -> String {
        self.objects.of(object, &self.originals[object].object.path.to_string_lossy())
    }
}
