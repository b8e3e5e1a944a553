//! Sums the chosen profiles, one file in memory at a time, and whatever their order.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use eelrs_runtime::format;
use rustc_hash::{FxHashMap, FxHashSet};

use super::binary::{Absence, Binary};
use super::merged;
use super::objects::{Objects, Search};
use super::profiles::read_profile;
use super::survey::{Choice, Input, Sum, is_absence};
use super::warnings::{MAY_HOLD_OTHERS, MISSING, STRAYS, TAKEN_FOR_COPY, Warnings, some_of};
use super::{Identity, Purpose};
use crate::model::runs::{EarlierBuild, Run, RunId, count_processes};
use crate::model::{Need, Object, Profile};
use crate::{Error, Result};

/// The sum of `inputs`, and the given binaries that no profile claimed. `damage` is what the survey has passed over.
pub(super) fn sum(
    inputs: &[Input],
    mut damage: Vec<Error>,
    mut objects: Objects<'_>,
    purpose: Purpose,
) -> Result<(Profile, Vec<Binary>)> {
    let mut loader = Loader::new(purpose);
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
    let (objects, unclaimed) = objects.finish()?;
    Ok((loader.finish(objects, &damage), unclaimed))
}

struct Loader {
    purpose: Purpose,
    warnings: Warnings,
    /// By the path of the binary.
    earlier_builds: BTreeMap<PathBuf, EarlierBuild>,
    /// The merged profiles of version 1 that were counted, and the binaries with unmerged profiles of that version.
    unlisted: FxHashMap<Identity, PathBuf>,
    first_version: FxHashSet<Identity>,
    lacks_counts: Option<PathBuf>,
}

impl Loader {
    fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            warnings: Warnings::default(),
            earlier_builds: BTreeMap::new(),
            unlisted: FxHashMap::default(),
            first_version: FxHashSet::default(),
            lacks_counts: None,
        }
    }

    fn finish(mut self, mut objects: Vec<Object>, damage: &[Error]) -> Profile {
        for object in &mut objects {
            object.settle();
            object.runs.summed.sort_unstable();
            object.runs.apart.sort_unstable();
            object.processes = count_processes(std::slice::from_ref(object));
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
        Profile { objects, warnings, earlier_builds, damaged, lacks_counts }
    }

    /// Adds the profile of a process, or says why its binary is not to be had.
    fn add_profile(&mut self, input: &Input, objects: &mut Objects<'_>) -> Result<Option<Absence>> {
        let path = &input.path;
        let sum = &input.sums[0];
        // Even a repeat is read, so that it is checked, and may lead to a better copy of the binary.
        let bytes = read_again(path)?;
        let file = parse(path, &bytes)?;
        // Such a file has no checksum, and must not be found out when half of it has been added.
        if input.is_listed && (file.form() == format::Form::Live || file.header().version == 1) {
            file.entries().try_for_each(|entry| entry.map(drop)).map_err(|it| Error::BadProfile(path.clone(), it))?;
        }
        let run = Run::of(&file);
        if (file.header().identity, run.id) != (sum.identity, sum.runs[0].id) {
            return Err(Error::Changed(path.clone()));
        }
        match objects.of_profile(path, &file)? {
            Search::Found(object) if is_counted(path, sum)? => {
                if file.header().version == 1 {
                    self.first_version.insert(sum.identity);
                }
                self.count(object, path, &file, &[run])?;
            }
            Search::Found(_) | Search::Unwanted => {}
            Search::Absent(absence) => return Ok(Some(absence)),
        }
        Ok(None)
    }

    fn add_merged(&mut self, input: &Input, objects: &mut Objects<'_>) -> Result<()> {
        let path = &input.path;
        let bytes = read_again(path)?;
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
            let Some(object) = objects.of_member(path, member)? else { continue };
            for (part, sum) in member.parts.iter().zip(sums) {
                let file = parse(path, part.profile)?;
                let is_unlisted =
                    file.header().version == 1 && matches!(sum.runs[..], [Run { id: RunId::Unlisted { .. }, .. }]);
                if is_counted(path, sum)? {
                    if is_unlisted {
                        self.unlisted.entry(sum.identity).or_insert_with(|| path.clone());
                    }
                    self.count(object, path, &file, &sum.runs)?;
                } else if is_unlisted {
                    self.warnings.add(TAKEN_FOR_COPY, path);
                }
            }
        }
        Ok(())
    }

    /// Adds `file`, which is the sum of `runs`.
    fn count(&mut self, object: &mut Object, path: &Path, file: &format::Profile<'_>, runs: &[Run]) -> Result<()> {
        if !object.map.areas.is_empty() {
            return Err(Error::OfTool(path.into()));
        }
        let mut flags = file.header().flags;
        match *runs {
            [run] if run.is_live() && self.purpose == Purpose::Merging => {
                let part = merged::as_part(file).map_err(|error| Error::BadProfile(path.into(), error))?;
                object.runs.apart.push((run, part));
            }
            _ => {
                let mut fault = None;
                let entries = file.entries().map_while(|entry| entry.map_err(|error| fault = Some(error)).ok());
                let skips_contexts =
                    self.purpose == Purpose::Flow && object.has(Need::Coverage) && !object.map.context_paths;
                let entries = entries.filter(|entry| !(skips_contexts && is_of_context(entry)));
                if skips_contexts {
                    flags &= !format::Header::CONTEXTS_FOLDED;
                }
                object.traces.are_kept = self.purpose == Purpose::Traces || !(object.map.paths || object.map.contexts);
                if object.add_counts(entries) > 0 {
                    flags |= STRAYS;
                }
                object.traces.end_process(file.header().pid);
                if let Some(error) = fault {
                    return Err(Error::BadProfile(path.into(), error));
                }
                object.flags |= flags;
                object.runs.summed.extend(runs);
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

/// Whether `sum`, of the file at `path`, is to be added. Fails if neither that nor leaving it out would be right.
pub(super) fn is_counted(path: &Path, sum: &Sum) -> Result<bool> {
    match &sum.choice {
        Choice::Count => Ok(true),
        Choice::Repeat | Choice::EarlierBuild => Ok(false),
        Choice::Overlaps(other) => Err(Error::Overlap(path.into(), other.clone())),
        Choice::Contradicts(other) => Err(Error::Contradiction(path.into(), other.clone())),
    }
}

/// Reads a file that the survey has seen.
fn read_again(path: &Path) -> Result<Vec<u8>> {
    read_profile(path).map_err(|error| {
        if is_absence(&error) { Error::Changed(path.into()) } else { Error::Unreadable(path.into(), error) }
    })
}

fn parse<'data>(path: &Path, bytes: &'data [u8]) -> Result<format::Profile<'data>> {
    format::Profile::parse(bytes).map_err(|error| Error::BadProfile(path.into(), error))
}
