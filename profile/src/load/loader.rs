//! Sums the chosen profiles, one file in memory at a time, and whatever their order.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use eelrs_runtime::format;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::{Absence, Binary};
use super::merged;
use super::objects::{Objects, Search};
use super::shares::Shares;
use super::since::Baseline;
use super::survey::{Choice, Input};
use super::warnings::{MAY_HOLD_OTHERS, MISSING, STRAYS, TAKEN_FOR_COPY, Warnings, some_of};
use super::{Identity, Purpose};
use crate::model::runs::{EarlierBuild, Part, Run, RunId, count_processes};
use crate::model::{Counts, Meaning, Mention, Need, Object, Profile};
use crate::{Error, Result};

/// What is wanted of the profiles.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub purpose: Purpose,
    pub program: Option<&'a Path>,
    pub baseline: Option<&'a Baseline>,
    pub tracers: &'a [PathBuf],
}

/// The sum of `inputs`, and the given binaries that no profile claimed. `damage` is what the survey has passed over.
pub(super) fn sum(
    inputs: &[Input],
    mut damage: Vec<Error>,
    mut objects: Objects<'_>,
    scope: Scope<'_>,
) -> Result<(Profile, Vec<Binary>)> {
    let mut loader = Loader::new(scope);
    let mut postponed = Vec::new();
    for input in inputs {
        if input.is_merged {
            loader.add_merged(input, &mut objects)?;
            continue;
        }
        match loader.add_profile(input, &mut objects) {
            Ok(absence) => postponed.extend(absence.map(|_| input)),
            Err(error) if input.is_listed && error.is_damage() => damage.push(error),
            Err(error) => return Err(error),
        }
    }
    if objects.is_empty() && postponed.is_empty() && !damage.is_empty() {
        return Err(damage.swap_remove(0));
    }
    // A later file may have brought the binary.
    let mut homeless = Vec::new();
    for input in postponed {
        if let Some(absence) = loader.add_profile(input, &mut objects)? {
            homeless.push((input.path.clone(), absence));
        }
    }
    loader.pass_over_earlier_builds(homeless, &objects)?;
    for input in scope.baseline.iter().flat_map(|baseline| &baseline.inputs) {
        loader.add_earlier(input, &objects)?;
    }
    let (objects, unclaimed) = objects.finish()?;
    Ok((loader.finish(objects, &damage)?, unclaimed))
}

struct Loader<'a> {
    scope: Scope<'a>,
    shares: Shares,
    /// With a baseline, the program of each run that has been counted.
    programs: FxHashMap<(Identity, RunId), PathBuf>,
    /// The programs that are not wanted.
    other_programs: BTreeSet<PathBuf>,
    /// The paths of the objects that are not.
    other_objects: BTreeSet<Mention>,
    /// The binaries with runs that had ended before the baseline.
    ended: FxHashSet<Identity>,
    warnings: Warnings,
    /// By the path of the binary.
    earlier_builds: BTreeMap<PathBuf, EarlierBuild>,
    /// The merged profiles of version 1 that were counted, and the binaries with unmerged profiles of that version.
    unlisted: FxHashMap<Identity, PathBuf>,
    first_version: FxHashSet<Identity>,
    lacks_counts: Option<PathBuf>,
}

impl<'a> Loader<'a> {
    fn new(scope: Scope<'a>) -> Self {
        Self {
            scope,
            shares: Shares::new(scope.purpose),
            programs: FxHashMap::default(),
            other_programs: BTreeSet::new(),
            other_objects: BTreeSet::new(),
            ended: FxHashSet::default(),
            warnings: Warnings::default(),
            earlier_builds: BTreeMap::new(),
            unlisted: FxHashMap::default(),
            first_version: FxHashSet::default(),
            lacks_counts: None,
        }
    }

    fn finish(mut self, mut objects: Vec<Object>, damage: &[Error]) -> Result<Profile> {
        for object in &mut objects {
            self.shares.hand_over(object);
            object.processes = count_processes(std::slice::from_ref(object));
        }
        if let Some(wanted) = self.scope.program.filter(|_| !self.other_programs.is_empty()) {
            for object in objects.extract_if(.., |object| object.processes == 0) {
                self.other_objects.extend(object.mentions.into_iter().filter(Mention::is_counted));
            }
            if objects.is_empty() {
                let known = some_of(&Vec::from_iter(self.other_programs), usize::MAX);
                return Err(Error::UnknownProgram { wanted: wanted.into(), known });
            }
        }
        for (identity, path) in &self.unlisted {
            if self.first_version.contains(identity) {
                self.warnings.add(MAY_HOLD_OTHERS, path);
            }
        }
        let earlier_builds = Vec::from_iter(self.earlier_builds.into_values());
        let mut warnings = self.warnings.lines(&objects, &earlier_builds);
        warnings.extend(objects.iter().flat_map(Object::escapes));
        let (lacks_counts, damaged) = (self.lacks_counts, damage.iter().map(Error::to_string).collect());
        Ok(Profile {
            objects,
            warnings,
            earlier_builds,
            damaged,
            lacks_counts,
            samples: None,
            mentions: self.other_objects,
        })
    }

    /// Adds the profile of a process, or says why its binary is not to be had.
    fn add_profile(&mut self, input: &Input, objects: &mut Objects<'_>) -> Result<Option<Absence>> {
        let path = &input.path;
        let sum = &input.sums[0];
        let had_ended = self.scope.baseline.is_some() && sum.choice == Choice::Repeat && !sum.runs[0].is_live();
        if had_ended && !self.ended.insert(sum.identity) {
            return Ok(None);
        }
        // Even a repeat is read, so that it is checked, and may lead to a better copy of the binary.
        let bytes = input.contents()?;
        let file = parse(path, &bytes)?;
        // Such a file has no checksum, and must not be found out when half of it has been added.
        if input.is_listed && (file.form() == format::Form::Live || file.header().version == 1) {
            file.entries().try_for_each(|entry| entry.map(drop)).map_err(|it| Error::BadProfile(path.clone(), it))?;
        }
        let run = Run::of(&file);
        if (file.header().identity, run.id) != (sum.identity, sum.runs[0].id) {
            return Err(Error::Changed(path.clone()));
        }
        let names = file.binary_paths().map(|path| Mention::new(path, Meaning::Counted));
        if had_ended {
            self.other_objects.extend(names);
            return Ok(None);
        }
        match objects.of_profile(path, &file)? {
            Search::Found(object) if sum.is_counted(path)? => {
                object.mentions.extend(names);
                if file.header().version == 1 {
                    self.first_version.insert(sum.identity);
                }
                let own = file.binary_paths().next().filter(|_| object.is_executable);
                let program = Path::new(OsStr::from_bytes(file.host().or(own).unwrap_or_default()));
                self.count(object, path, &file, &[run], program)?;
            }
            Search::Found(object) => object.mentions.extend(names),
            Search::Unwanted => self.other_objects.extend(names),
            Search::Absent(absence) => return Ok(Some(absence)),
        }
        Ok(None)
    }

    fn add_merged(&mut self, input: &Input, objects: &mut Objects<'_>) -> Result<()> {
        let path = &input.path;
        let bytes = input.contents()?;
        let rest = bytes.strip_prefix(&merged::MAGIC).ok_or_else(|| Error::Changed(path.clone()))?;
        let members = merged::members(rest).map_err(|fault| Error::BadMerged(path.clone(), fault))?;
        let runs = members.iter().flat_map(|member| &member.parts).map(|part| &part.runs);
        if !runs.eq(input.sums.iter().map(|sum| &sum.runs)) {
            return Err(Error::Changed(path.clone()));
        }
        let mut rest = &input.sums[..];
        for member in &members {
            let sums;
            (sums, rest) = rest.split_at(member.parts.len());
            if sums.iter().any(|sum| sum.choice == Choice::EarlierBuild) {
                self.pass_over(path.clone(), member.path().into(), true);
                continue;
            }
            let Some(object) = objects.of_member(path, member)? else {
                self.other_objects.extend(member.mentions.iter().filter(|it| it.is_counted()).cloned());
                continue;
            };
            object.mentions.extend(member.mentions.iter().cloned());
            for (part, sum) in member.parts.iter().zip(sums) {
                let file = parse(path, part.profile)?;
                let is_unlisted =
                    file.header().version == 1 && matches!(sum.runs[..], [Run { id: RunId::Unlisted { .. }, .. }]);
                if sum.is_counted(path)? {
                    if is_unlisted {
                        self.unlisted.entry(sum.identity).or_insert_with(|| path.clone());
                    }
                    self.count(object, path, &file, &sum.runs, part.program())?;
                } else if is_unlisted {
                    self.warnings.add(TAKEN_FOR_COPY, path);
                }
            }
        }
        Ok(())
    }

    /// Adds what the baseline has of the runs that have been counted.
    fn add_earlier(&mut self, input: &Input, objects: &Objects<'_>) -> Result<()> {
        if !input.sums.iter().any(|sum| sum.choice == Choice::Count) {
            return Ok(());
        }
        let (path, bytes) = (&input.path, input.contents()?);
        let files = match bytes.strip_prefix(&merged::MAGIC) {
            Some(rest) => {
                let members = merged::members(rest).map_err(|fault| Error::BadMerged(path.clone(), fault))?;
                members.iter().flat_map(|member| &member.parts).map(|part| part.profile).collect()
            }
            None => vec![&bytes[..]],
        };
        for (file, sum) in files.into_iter().zip(&input.sums).filter(|(_, sum)| sum.choice == Choice::Count) {
            let program = sum.runs.first().and_then(|run| self.programs.get(&(sum.identity, run.id)));
            if let Some((object, program)) = objects.get(sum.identity).zip(program) {
                let earlier = self.shares.of(object, program).earlier.get_or_insert_with(|| Counts::new(&object.map));
                add_entries(earlier, object, &parse(path, file)?, self.scope.purpose)
                    .map_err(|error| Error::BadProfile(path.clone(), error))?;
            }
        }
        Ok(())
    }

    /// Adds `file`, which is the sum of `runs` within `program`.
    fn count(
        &mut self,
        object: &mut Object,
        path: &Path,
        file: &format::Profile<'_>,
        runs: &[Run],
        program: &Path,
    ) -> Result<()> {
        let Scope { purpose, baseline, .. } = self.scope;
        if !object.map.areas.is_empty() {
            return Err(Error::OfTool(path.into()));
        }
        if self.scope.program.is_some_and(|wanted| !is_named(program, wanted)) {
            self.other_programs.insert(if program.has_root() { program.into() } else { "[unknown]".into() });
            return Ok(());
        }
        if baseline.is_some() && (purpose == Purpose::Traces || !object.has(Need::Calls) && !object.has(Need::Paths)) {
            return Err(Error::NoDifference(object.path.clone()));
        }
        let bad = |error| Error::BadProfile(path.into(), error);
        let mut flags = file.header().flags;
        if self.scope.tracers.iter().any(|tracer| tracer == program) {
            let mentions = file.entries().flatten().filter_map(|entry| mention_in(file, &entry));
            object.mentions.extend(mentions.filter_map(|mention| mention.started_by_tracer(program)));
        }
        if let [run] = *runs
            && run.is_live()
            && purpose == Purpose::Merging
            && baseline.is_none()
        {
            let profile = merged::as_part(file).map_err(bad)?;
            object.mentions.extend(file.entries().flatten().filter_map(|entry| mention_in(file, &entry)));
            object.runs.apart.push(Part { is_live: true, program: program.into(), runs: vec![run], profile });
        } else {
            let share = self.shares.of(object, program);
            let mentions;
            (flags, mentions) = add_entries(&mut share.counts, object, file, purpose).map_err(bad)?;
            share.flags |= flags;
            object.mentions.extend(mentions);
            for &run in runs {
                let identity = object.map.identity;
                share.runs.extend(baseline.map_or(Some(run), |baseline| baseline.rest_of(identity, run)));
                self.programs.extend(baseline.map(|_| ((identity, run.id), program.into())));
            }
        }
        self.warnings.add_flags(flags, path);
        if flags & MISSING != 0 {
            self.lacks_counts.get_or_insert_with(|| path.into());
        }
        Ok(())
    }

    /// Fails unless each of the `homeless` is of a file that has been rewritten again, and something else is left.
    fn pass_over_earlier_builds(&mut self, mut homeless: Vec<(PathBuf, Absence)>, objects: &Objects<'_>) -> Result<()> {
        if !objects.is_empty() {
            for (profile, absence) in homeless.extract_if(.., |(_, absence)| absence.successor.is_some()) {
                let (binary, identity) = absence.successor.expect("only those were taken");
                self.pass_over(profile, binary, objects.has(identity));
            }
        }
        let Some((_, first)) = homeless.first() else { return Ok(()) };
        let alike = homeless.iter().filter(|(_, absence)| absence.cause == first.cause);
        let profiles: Vec<_> = alike.map(|(profile, _)| profile.clone()).collect();
        Err(Error::NoBinary { profiles: some_of(&profiles, 1), cause: first.cause.clone() })
    }

    fn pass_over(&mut self, profile: PathBuf, binary: PathBuf, is_superseded: bool) {
        let new = EarlierBuild { binary: binary.clone(), profiles: Vec::new(), is_superseded };
        let earlier = self.earlier_builds.entry(binary).or_insert(new);
        earlier.is_superseded &= is_superseded;
        if earlier.profiles.last() != Some(&profile) {
            earlier.profiles.push(profile);
        }
    }
}

fn is_of_context(entry: &format::Entry) -> bool {
    use format::Entry::{CallCost, Context, Foreign, Outside};
    matches!(entry, Context { .. } | Foreign { .. } | Outside { .. } | CallCost { .. })
}

/// Adds `file` to `counts`. Returns the flags that then hold for it, and what it mentions.
fn add_entries(
    counts: &mut Counts,
    object: &Object,
    file: &format::Profile<'_>,
    purpose: Purpose,
) -> std::result::Result<(u32, Vec<Mention>), format::Error> {
    let (map, mut flags) = (&object.map, file.header().flags);
    let (mut fault, mut mentions) = (None, Vec::new());
    let skips_contexts = purpose == Purpose::Flow && object.has(Need::Coverage) && !map.context_paths;
    if skips_contexts {
        flags &= !format::Header::CONTEXTS_FOLDED;
    }
    let entries = (file.entries().map_while(|entry| entry.map_err(|error| fault = Some(error)).ok()))
        .inspect(|entry| mentions.extend(mention_in(file, entry)))
        .filter(|entry| !(skips_contexts && is_of_context(entry)));
    counts.traces.are_kept = purpose == Purpose::Traces || !(map.paths || map.contexts);
    if counts.add(map, entries) > 0 {
        flags |= STRAYS;
    }
    counts.traces.end_process(file.header().pid);
    fault.map_or(Ok((flags, mentions)), Err)
}

fn mention_in(file: &format::Profile<'_>, entry: &format::Entry) -> Option<Mention> {
    let &format::Entry::Mention { role, path } = entry else { return None };
    Some(Mention::new(file.mentioned(path), Meaning::Seen(role.into())))
}

/// Whether `wanted` is the name of `program`, or a path to it.
fn is_named(program: &Path, wanted: &Path) -> bool {
    program.ends_with(wanted) || std::fs::canonicalize(wanted).is_ok_and(|wanted| wanted == program)
}

fn parse<'data>(path: &Path, bytes: &'data [u8]) -> Result<format::Profile<'data>> {
    format::Profile::parse(bytes).map_err(|error| Error::BadProfile(path.into(), error))
}
