//! `eelrs diff` and `eelrs merge`.

use std::fs;
use std::path::PathBuf;

use super::{Fixture, assert_fails};
use crate::support::{Finish, Scratch, command, eelrs, files_in, installed, report, repository, rewrite};

const GOOD_DATES: [&str; 5] = ["1995-02-28", "1996-02-28", "1996-02-29", "1999-06-15", "1999-12-31"];

/// The tutorial's program, and the profiles of its good runs and of its bad one.
pub(super) fn calendar(flags: &[&str]) -> (Fixture, [PathBuf; 2]) {
    let fixture = Fixture::from_source(&fs::read_to_string(repository().join("examples/calendar.c")).unwrap(), flags);
    let (program, sides) = (fixture.rewrite(&[]), ["good", "bad"].map(|side| fixture.scratch.join(side)));
    for date in GOOD_DATES {
        command(&program).arg(date).env("EELRS_PROFILE", &sides[0]).succeed();
    }
    assert_eq!(command(&program).arg("2000-02-28").env("EELRS_PROFILE", &sides[1]).succeed(), "2000-03-01\n");
    (fixture, sides)
}

#[test]
fn the_year_2000_comes_first() {
    for level in ["-O0", "-Og"] {
        let (_fixture, sides) = calendar(&[level, "-g"]);
        let text = eelrs("diff").args(&sides).succeed();
        assert!(text.contains("1. program.c:8 in is_leap") && text.contains("if (year % 100 == 0)"), "{text}");
        let diff = report::json(eelrs("diff").args(&sides));
        assert_eq!(diff["only_b"].as_array().unwrap().len(), 1, "{text}");
        assert_eq!(diff["only_b"][0]["diverges_at"], diff["findings"][0]["branch"]);
    }
}

#[test]
fn a_wrong_crc_is_among_the_first_findings_in_stock_gzip() {
    if !installed("gzip", "comparing runs of a stock program") {
        return;
    }
    let scratch = Scratch::new("gzip");
    let (stock, program) = (command("sh").args(["-c", "command -v gzip"]).succeed(), scratch.join("gzip"));
    rewrite(stock.trim().as_ref(), &program).succeed();
    let mut bytes = command("gzip").arg("-c").arg(repository().join("LICENSE-APACHE")).output().unwrap().stdout;
    fs::write(scratch.join("good.gz"), &bytes).unwrap();
    let crc = bytes.len() - 8;
    bytes[crc] ^= 1;
    fs::write(scratch.join("with-a-wrong-crc.gz"), &bytes).unwrap();
    for (file, side, status) in [("good.gz", "good", 0), ("with-a-wrong-crc.gz", "bad", 1)] {
        let outcome =
            command(&program).args(["-t", file]).current_dir(scratch.path()).env("EELRS_PROFILE", side).outcome();
        assert_eq!(outcome.status, status);
    }
    let text = eelrs("diff").args(["good", "bad", "--top", "3"]).current_dir(scratch.path()).succeed();
    assert!(text.lines().any(|line| line.contains(" to 0x") && line.contains("crc error")), "{text}");
}

#[test]
fn runs_of_different_rewrites_are_compared_by_their_blocks() {
    let (fixture, [good, _]) = calendar(&["-O0"]);
    let (other, again) = (fixture.scratch.join("other"), fixture.scratch.join("again"));
    rewrite(&fixture.original, &other).args(["--mode", "paths", "--shared-counters"]).succeed();
    for date in GOOD_DATES {
        command(&other).arg(date).env("EELRS_PROFILE", &again).succeed();
    }
    let text = eelrs("diff").arg(good).arg(again).arg("--binary").arg(other).succeed();
    assert!(text.contains("Both ran the same paths"), "{text}");
}

#[test]
fn a_merged_file_gives_every_result_without_the_binary() {
    let (fixture, [good, bad]) = calendar(&["-O2", "-g"]);
    let results = |profiles: &[&PathBuf]| {
        let views = ["summary", "paths", "context", "coverage"].map(|view| ["report", "--view", view]);
        let exports = ["callgrind", "lcov", "bolt"].map(|format| ["export", "--format", format]);
        views
            .iter()
            .chain(&exports)
            .map(|words| eelrs(words[0]).args(profiles).args(&words[1..]).succeed())
            .collect::<Vec<_>>()
    };
    let expected = results(&[&good, &bad]);
    let [all, nested] = ["all", "nested"].map(|name| fixture.scratch.join(name));
    eelrs("merge").arg(&good).arg(&bad).arg("-o").arg(&all).succeed();
    eelrs("merge").arg(&bad).arg("-o").arg(&nested).succeed();
    fs::remove_file(fixture.output()).unwrap();
    for profile in files_in(&good).iter().rev() {
        eelrs("merge").arg(profile).arg(&nested).arg("-o").arg(&nested).succeed();
    }
    assert!(fs::read(&all).unwrap() == fs::read(&nested).unwrap());
    assert_eq!(results(&[&all]), expected);
    assert_fails(&eelrs("merge").arg(&good).arg("-o").arg(&all).outcome(), &["--binary"]);
}

#[test]
fn the_cheaper_modes_merge_and_give_what_they_can() {
    let (fixture, [good, _]) = calendar(&["-O2", "-g"]);
    let totals = |profiles: &PathBuf| report::view(profiles, "coverage")["totals"].clone();
    let expected = totals(&good);
    for mode in ["edges", "coverage"] {
        let program = fixture.rewrite(&["--mode", mode]);
        let [runs, merged, bad] = ["runs", "merged", "bad"].map(|name| fixture.scratch.join(&format!("{name}-{mode}")));
        for (date, side) in GOOD_DATES.map(|date| (date, &runs)).into_iter().chain([("2000-02-28", &bad)]) {
            command(&program).arg(date).env("EELRS_PROFILE", side).succeed();
        }
        eelrs("merge").arg(&runs).arg("-o").arg(&merged).succeed();
        let (found, diff) = (totals(&merged), eelrs("diff").arg(&merged).arg(&bad).outcome());
        assert_eq!([&found["bytes"], &found["blocks"]], [&expected["bytes"], &expected["blocks"]]);
        assert!(found["paths"].is_null() && eelrs("report").arg(&merged).succeed().contains("main"));
        assert!(eelrs("export").arg(&merged).args(["--format", "lcov"]).succeed().contains("\nDA:26,"));
        if mode == "edges" {
            assert!(found["edges"] == expected["edges"] && diff.stdout.contains("1. program.c:8"), "{diff:?}");
        } else {
            assert_fails(&diff, &["--mode paths or edges"]);
            assert_fails(&eelrs("report").arg(&merged).args(["--view", "functions"]).outcome(), &["--mode"]);
        }
    }
}
