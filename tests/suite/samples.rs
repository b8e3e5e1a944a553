//! What releases have written still opens. tests/samples has the files of each format version, which never change.

use std::path::Path;

use serde_json::Value;

use crate::support::target::Target;
use crate::support::{Finish, Scratch, command, eelrs, files_in, report, repository};

/// Whether `new` has all that `old` has. Later releases may add keys.
fn includes(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| includes(new, old)))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| includes(new, old))
        }
        _ => new == old,
    }
}

fn view(sample: &Path, profile: &Path, view: &str) -> Value {
    let mut report = eelrs("report");
    report.arg(profile).args(["--view", view, "--top", "20"]);
    // A merged profile has its binary within it.
    report
        .args((!profile.ends_with("merged.eelprof")).then(|| format!("--binary={}", sample.join("program").display())));
    report::json(&mut report)
}

#[test]
fn stored_profiles_give_the_reports_that_they_gave() {
    let mut checked = 0;
    for sample in files_in(&repository().join("tests/samples")).iter().filter(|path| path.is_dir()) {
        for stored in files_in(&sample.join("reports")) {
            let (profile, name) = stored.file_stem().unwrap().to_str().unwrap().split_once('.').unwrap();
            let new = view(sample, &sample.join(format!("{profile}.eelprof")), name);
            let old = std::fs::read_to_string(&stored).unwrap().parse().unwrap();
            assert!(includes(&new, &old), "{} is now {new}", stored.display());
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn stored_programs_still_write_profiles_that_open() {
    for sample in files_in(&repository().join("tests/samples")).iter().filter(|path| path.is_dir()) {
        let (_version, name) = sample.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
        assert!(Target::exists(name), "{} is of no target", sample.display());
        let Some(target) = Target::under_test().into_iter().find(|target| target.name == name) else { continue };
        let (scratch, calls) =
            (Scratch::new("samples"), |it: Value| report::rows(&it, "functions", "function", "parity"));
        command("install").arg(sample.join("program")).arg(scratch.path()).succeed();
        let mut run = target.launcher(&scratch);
        assert_eq!(run.arg(scratch.join("program")).arg("callers").succeed(), "done\n");
        assert_eq!(calls(view(sample, scratch.path(), "functions"))[0]["calls"], 500);
    }
}
