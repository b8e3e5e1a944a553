//! Traces, expanded: into calls for Perfetto, or into every instruction.

use std::io::{self, Write};

use serde_json::json;

use crate::model::{Object, Profile, RoutinePaths, TraceReader};

const ONLY_TRACED: &str = "steps are of paths in the trace";

/// Writes a line `# process P thread T`, and then a line for each instruction that the thread ran.
pub(super) fn instructions(object: &Object, out: &mut dyn Write) -> io::Result<()> {
    let reader = TraceReader::new(object);
    let paths = reader.paths();
    for thread in reader.threads() {
        writeln!(out, "# process {} thread {}", thread.process, thread.id)?;
        for step in reader.steps(thread, &paths).filter(|step| object.is_kept(step.routine)) {
            let addresses = paths[step.routine].as_ref().expect(ONLY_TRACED).segment_addresses(step.path);
            for address in addresses {
                writeln!(out, "{address:#x}")?;
            }
        }
    }
    Ok(())
}

/// Writes Chrome's trace events, with a slice for each call. A trace has no times, so an instruction is a nanosecond.
pub(super) fn chrome(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut separator = "\n";
    let mut tracks = 1u64..;
    let mut put = |event: serde_json::Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));
    for (position, object) in profile.objects.iter().enumerate() {
        let reader = TraceReader::new(object);
        let paths = reader.paths();
        let name = |paths: &Option<RoutinePaths<'_>>| paths.as_ref().map(|it| it.routine().display_name().into_owned());
        let names: Vec<_> = paths.iter().map(name).collect();
        // Each object has a clock of its own, and so a track of its own.
        for (thread, track) in reader.threads().iter().zip(&mut tracks) {
            let pid = thread.process;
            let title = format!("{} thread {}", profile.object_name(position), thread.id);
            put(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": track, "args": {"name": title}}))?;
            // For each open call, whether it has a slice.
            let mut clock = 0u64;
            let mut open = Vec::new();
            let end = |clock: u64| json!({"ph": "E", "pid": pid, "tid": track, "ts": clock as f64 / 1000.0});
            for step in reader.steps(thread, &paths) {
                while open.len() > step.depth - usize::from(step.opens_call) {
                    if open.pop() == Some(true) {
                        put(end(clock))?;
                    }
                }
                open.resize(step.depth, object.is_kept(step.routine));
                if step.opens_call && object.is_kept(step.routine) {
                    let name = &names[step.routine];
                    let time = clock as f64 / 1000.0;
                    put(json!({"ph": "B", "name": name, "pid": pid, "tid": track, "ts": time}))?;
                }
                clock += paths[step.routine].as_ref().expect(ONLY_TRACED).segment_length(step.path);
            }
            for &has_slice in &open {
                if has_slice {
                    put(end(clock))?;
                }
            }
        }
    }
    writeln!(out, "\n]}}")
}
