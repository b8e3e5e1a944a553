//! Callgrind's format: instructions by address and line, and calls with their inclusive cost.

mod functions;

use std::hash::Hash;
use std::io::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};

use self::functions::{Calls, Function, Functions, Key, Position};
use super::Frames;
use crate::model::{Object, Profile, sum};
use crate::original::Original;
use crate::printable;

const UNKNOWN_FILE: &str = "???";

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

struct Writer<'w, 'o> {
    out: &'w mut dyn Write,
    profile: &'w Profile,
    all: &'w Functions<'o>,
    objects: Names<usize>,
    files: Names<&'o str>,
    functions: Names<Key<'o>>,
    /// The object and the file that the last line was in.
    object: Option<usize>,
    file: &'o str,
}

pub(super) fn write(profile: &Profile, frames: Frames, out: &mut dyn Write) -> io::Result<()> {
    let originals = Original::all(profile);
    let mut functions = functions::of(profile, &originals, frames);
    tell_namesakes_apart(profile, &mut functions);

    let total = sum(profile.objects.iter().map(Object::executed));
    writeln!(out, "# callgrind format\nversion: 1\ncreator: eelrs\ncmd: {}", printable(&profile.object_paths()))?;
    writeln!(out, "positions: instr line\nevents: Ir\nsummary: {total}")?;
    let mut writer = Writer {
        out,
        profile,
        all: &functions,
        objects: Names(FxHashMap::default()),
        files: Names(FxHashMap::default()),
        functions: Names(FxHashMap::default()),
        object: None,
        file: UNKNOWN_FILE,
    };
    for (&key, function) in &functions {
        writer.function(key, function)?;
    }
    writeln!(writer.out, "\ntotals: {total}")
}

/// `callgrind_annotate` goes by file and name alone, and KCachegrind would add up the namesakes of one object.
fn tell_namesakes_apart(profile: &Profile, functions: &mut Functions<'_>) {
    let mut in_object = FxHashMap::<_, usize>::default();
    let mut objects_by_file = FxHashMap::<_, FxHashSet<_>>::default();
    for Function { name, object, start, .. } in functions.values() {
        *in_object.entry((name.clone(), *object)).or_default() += 1;
        objects_by_file.entry((name.clone(), start.file())).or_default().insert(*object);
    }
    for Function { name, object, start, .. } in functions.values_mut() {
        let is_in_several = objects_by_file[&(name.clone(), start.file())].len() > 1;
        if in_object[&(name.clone(), *object)] > 1 {
            *name += &format!(" [{:#x}]", start.address);
        }
        if let Some(object) = object.filter(|_| is_in_several) {
            *name += &format!(" [{}]", profile.object_name(object));
        }
    }
}

impl<'o> Position<'o> {
    fn file(self) -> &'o str {
        self.line.map_or(UNKNOWN_FILE, |line| line.file.name())
    }
}

impl std::fmt::Display for Position<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x} {}", self.address, self.line.map_or(0, |line| line.line))
    }
}

impl<'o> Writer<'_, 'o> {
    fn function(&mut self, key: Key<'o>, function: &Function<'o>) -> io::Result<()> {
        if let Some(name) = self.other_object(function) {
            self.object = function.object;
            writeln!(self.out, "\nob={name}")?;
        }
        let home = function.start.file();
        self.file = home;
        writeln!(self.out, "\nfl={}\nfn={}", self.files.of(home, home), self.functions.of(key, &function.name))?;
        for &(position, count) in &function.instructions {
            self.enter(position.file(), home)?;
            writeln!(self.out, "{position} {count}")?;
        }
        for (&(site, callee), &calls) in &function.calls {
            self.enter(site.file(), home)?;
            self.call(site, callee, calls)?;
        }
        Ok(())
    }

    /// Goes on in `file`, within a function whose own is `home`.
    fn enter(&mut self, file: &'o str, home: &str) -> io::Result<()> {
        if std::mem::replace(&mut self.file, file) == file {
            return Ok(());
        }
        writeln!(self.out, "{}={}", if file == home { "fe" } else { "fi" }, self.files.of(file, file))
    }

    fn call(&mut self, site: Position<'o>, key: Key<'o>, Calls { count, instructions }: Calls) -> io::Result<()> {
        let callee = &self.all[&key];
        if let Some(name) = self.other_object(callee) {
            writeln!(self.out, "cob={name}")?;
        }
        // `callgrind_annotate` takes the working directory off every path but this one, which Valgrind omits if it can.
        let file = callee.start.file();
        if file != self.file {
            writeln!(self.out, "cfi={}", self.files.of(file, file))?;
        }
        writeln!(self.out, "cfn={}", self.functions.of(key, &callee.name))?;
        writeln!(self.out, "calls={count} {}\n{site} {instructions}", callee.start)
    }

    /// The name of the object that `function` is in, unless the last line was in that too.
    fn other_object(&mut self, function: &Function<'_>) -> Option<String> {
        let object = function.object.filter(|_| function.object != self.object)?;
        Some(self.objects.of(object, &self.profile.objects[object].path.to_string_lossy()))
    }
}
