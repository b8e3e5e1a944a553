//! The views by object and by program, and what every view says of the files that were not counted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use serde::Serialize;

use super::{Listing, Report};
use crate::model::{FileKind, Need, Profile, Unseen, add};
use crate::render::json::Document;
use crate::render::text::{Column, Page, Table, bar, grouped, percent};

/// A sentence names no more files than this.
const MOST_NAMES: usize = 12;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Work {
    executed: Option<u64>,
    calls: u64,
}

impl Work {
    fn include(&mut self, other: Self) {
        if let Some(executed) = other.executed {
            add(self.executed.get_or_insert(0), executed);
        }
        add(&mut self.calls, other.calls);
    }

    fn of_all(parts: impl Iterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.include(part);
        }
        whole
    }

    /// By instructions if the `whole` has those, and else by calls.
    fn share_of(self, whole: Self) -> (u64, u64) {
        whole.executed.map_or((self.calls, whole.calls), |all| (self.executed.unwrap_or(0), all))
    }

    fn cells(self, whole: Self) -> [String; 4] {
        let (part, all) = self.share_of(whole);
        [percent(part, all), bar(part, all), self.executed.map(grouped).unwrap_or_default(), grouped(self.calls)]
    }
}

#[derive(Serialize)]
struct ObjectRow<'a> {
    object: &'a str,
    path: String,
    kind: FileKind,
    processes: u64,
    functions: u64,
    #[serde(flatten)]
    work: Work,
}

/// The busiest first.
fn objects<'a>(report: &'a Report<'_>) -> Vec<ObjectRow<'a>> {
    let mut rows = Vec::new();
    for view in report.objects {
        let object = view.object;
        let kind = if object.is_executable { FileKind::Program } else { FileKind::Library };
        let (path, work) =
            (object.path.display().to_string(), Work { executed: object.has(Need::Flow).then_some(0), calls: 0 });
        rows.push(ObjectRow { object: &view.name, path, kind, processes: object.processes, functions: 0, work });
    }
    for function in report.selected() {
        let row = &mut rows[function.owner.position];
        row.functions += 1;
        row.work.include(Work { executed: row.work.executed.map(|_| function.instructions), calls: function.calls });
    }
    rows.sort_by_key(|row| Reverse(row.work));
    rows
}

pub(super) fn objects_listing(report: &Report<'_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Number("calls"),
        Column::Number("routines"),
        Column::Number("processes"),
        Column::Name("object"),
    ];
    let whole = Work { executed: report.has(Need::Flow).then_some(report.instructions), calls: report.calls };
    let rows = objects(report).into_iter().take(limit).map(|row| {
        let [share, bar, executed, calls] = row.work.cells(whole);
        [share, bar, executed, calls, grouped(row.functions), grouped(row.processes), row.path]
    });
    Listing { table: Table::new(columns, rows), total: report.objects.len() }
}

pub(super) fn objects_text(report: &Report<'_>, limit: usize, page: &mut Page<'_>) -> io::Result<()> {
    report.list(&objects_listing(report, limit), page)?;
    let unseen = report.profile.unseen();
    if unseen.len() > MOST_NAMES {
        page.line("")?;
        let rows = unseen.iter().map(|file| [nouns(file.kind)[0].into(), file.path.display().to_string()]);
        page.table(&Table::new([Column::Text("not counted"), Column::Name("path")], rows))?;
    }
    Ok(())
}

pub(super) fn objects_json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    document.array("objects", objects(report).iter().take(limit))
}

#[derive(Serialize)]
struct ProgramRow<'a> {
    program: String,
    path: Option<String>,
    processes: u64,
    #[serde(flatten)]
    work: Work,
    /// The busiest first.
    objects: Vec<ShareRow<'a>>,
}

#[derive(Serialize)]
struct ShareRow<'a> {
    object: &'a str,
    #[serde(flatten)]
    work: Work,
}

/// Each program with what its processes ran in all objects. The busiest comes first.
fn programs<'a>(report: &'a Report<'_>) -> Vec<ProgramRow<'a>> {
    let mut by_path = BTreeMap::<&Path, (BTreeSet<_>, Vec<ShareRow<'a>>)>::new();
    for view in report.objects {
        for share in &view.object.programs {
            let (processes, objects) = by_path.entry(&share.program).or_default();
            processes.extend(share.runs.iter().map(|run| run.process()));
            objects.push(ShareRow { object: &view.name, work: Work { executed: share.executed, calls: share.calls } });
        }
    }
    let mut rows = Vec::new();
    for (path, (processes, mut objects)) in by_path {
        objects.sort_by_key(|row| Reverse(row.work));
        rows.push(ProgramRow {
            program: path.file_name().map_or("[unknown]".into(), |name| name.to_string_lossy().into_owned()),
            path: path.file_name().map(|_| path.display().to_string()),
            processes: processes.len() as u64,
            work: Work::of_all(objects.iter().map(|row| row.work)),
            objects,
        });
    }
    rows.sort_by_key(|row| Reverse(row.work));
    rows
}

pub(super) fn programs_listing(report: &Report<'_>, limit: usize) -> Listing {
    let columns = [
        Column::Number("share"),
        Column::Bar,
        Column::Number("instructions"),
        Column::Number("calls"),
        Column::Number("processes"),
        Column::Name("program"),
        Column::Name("mostly in"),
    ];
    let programs = programs(report);
    let (whole, total) = (Work::of_all(programs.iter().map(|row| row.work)), programs.len());
    let rows = programs.into_iter().take(limit).map(|row| {
        let [share, bar, executed, calls] = row.work.cells(whole);
        let busiest = row.objects.iter().take(2).map(|object| {
            let (part, all) = object.work.share_of(row.work);
            format!("{} {}", object.object, percent(part, all))
        });
        let busiest = busiest.collect::<Vec<_>>().join(", ");
        [share, bar, executed, calls, grouped(row.processes), row.path.unwrap_or(row.program), busiest]
    });
    Listing { table: Table::new(columns, rows), total }
}

pub(super) fn programs_json(report: &Report<'_>, limit: usize, document: &mut Document<'_>) -> io::Result<()> {
    document.array("programs", programs(report).iter().take(limit))
}

pub(super) fn unseen_json(profile: &Profile, document: &mut Document<'_>) -> io::Result<()> {
    #[derive(Serialize)]
    struct Row {
        kind: FileKind,
        path: String,
        reason: Option<String>,
    }
    let row = |Unseen { kind, path, reason }| Row { kind, path: path.display().to_string(), reason };
    document.array("unseen", profile.unseen().into_iter().map(row))
}

fn nouns(kind: FileKind) -> [&'static str; 2] {
    match kind {
        FileKind::Library => ["library", "libraries"],
        FileKind::Program => ["program", "programs"],
    }
}

/// A sentence for each reason why files were not counted.
pub fn unseen_notes(profile: &Profile) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, BTreeMap<FileKind, BTreeSet<String>>>::new();
    for Unseen { kind, path, reason } in profile.unseen() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        by_reason.entry(reason).or_default().entry(kind).or_default().insert(name);
    }
    let mut notes = Vec::new();
    for (reason, kinds) in by_reason {
        let lists: Vec<_> = kinds.iter().map(|(&kind, names)| list(kind, names)).collect();
        notes.push(match reason {
            Some(reason) => format!("Not counted: {}: {reason}.", lists.join("; ")),
            None => format!(
                "Not counted: {}. To count all, use `eelrs run --follow`, or under QEMU `--with-libs`.",
                lists.join("; ")
            ),
        });
    }
    notes
}

fn list(kind: FileKind, names: &BTreeSet<String>) -> String {
    let shown: Vec<_> = names.iter().take(MOST_NAMES).map(String::as_str).collect();
    let list = format!("the {} {}", nouns(kind)[usize::from(names.len() > 1)], shown.join(", "));
    match names.len() - shown.len() {
        0 => list,
        others => format!("{list} and {others} more, which --view objects lists"),
    }
}
