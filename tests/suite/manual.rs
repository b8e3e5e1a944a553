//! The commands that the manual shows work.

use std::fs;

use regex::Regex;

use crate::support::{Finish, Scratch, command, eelrs, files_in, installed, repository, shell};

/// What the pages take for granted: a text, and a program `app` that `app.prof` has profiled into `profiles`.
const SETTING: &str = "cp integration/samples/collatz.c app.c; cp /usr/bin/bash big.txt
    cc -O2 -g -Wl,--emit-relocs app.c -o app; eelrs rewrite -q app -o app.prof; EELRS_PROFILE=profiles ./app.prof";
const TOOLS: [&str; 10] =
    ["cmake", "dot", "genhtml", "gprof", "ld.lld-19", "llvm-bolt-19", "make", "mips-linux-gnu-gcc", "qemu-mips", "xz"];

fn pages() -> Vec<(String, String)> {
    let docs =
        files_in(&repository().join("docs")).into_iter().filter(|it| it.extension().is_some_and(|it| it == "md"));
    let read = |page: std::path::PathBuf| (page.display().to_string(), fs::read_to_string(page).unwrap());
    docs.chain([repository().join("README.md")]).map(read).collect()
}

fn blocks<'a>(text: &'a str, language: &str) -> Vec<&'a str> {
    let fence = Regex::new(&format!("(?s)```{language}\n(.*?)```")).unwrap();
    fence.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

/// The `sh` blocks of a page run in order, in one directory.
#[test]
fn commands_run() {
    if !TOOLS.iter().all(|tool| installed(tool, "the commands of the manual")) {
        return;
    }
    for (name, text) in pages().iter().filter(|(_, text)| text.contains("```sh")) {
        let scratch = Scratch::new("manual");
        command("cp").current_dir(repository()).args(["-r", "examples", "integration"]).arg(scratch.path()).succeed();
        // The examples have been built already.
        let script = blocks(text, "sh")
            .concat()
            .replace("cargo run --release --example ", "")
            .replace("branches --", "branches");
        let outcome = shell(scratch.path(), &format!("{SETTING}\nset -x\n{script}")).outcome();
        assert!(outcome.status == 0, "{name}:\n{}", outcome.stderr);
    }
}

#[test]
fn every_option_is_in_the_manual_and_every_link_leads_somewhere() {
    let pages = pages();
    let help = ["rewrite", "run", "link", "inspect", "report", "browse", "diff", "merge", "export"]
        .map(|it| eelrs(it).arg("-h").succeed());
    for option in Regex::new("(?m)^ +(-., )?(--[a-z-]+)").unwrap().captures_iter(&help.concat()) {
        let spelling = option.get(1).map_or(&option[2], |short| &short.as_str()[..2]);
        assert!(
            &option[2] == "--help" || pages.iter().any(|(_, text)| text.contains(spelling)),
            "{spelling} is not explained"
        );
    }
    let link = Regex::new(r"\]\(([^):#]*)(#[^)]*)?\)").unwrap();
    for (name, text) in &pages {
        for found in link.captures_iter(text) {
            let target =
                if found[1].is_empty() { name.into() } else { std::path::Path::new(name).with_file_name(&found[1]) };
            let has_heading = |anchor: &str| {
                let slug = |line: &str| line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor[1..])
            };
            assert!(target.exists() && found.get(2).is_none_or(|it| has_heading(it.as_str())), "{name}: {}", &found[0]);
        }
    }
}

#[test]
fn the_tutorial_quotes_its_example() {
    let [tutorial, example] =
        ["docs/library.md", "examples/branches.rs"].map(|it| fs::read_to_string(repository().join(it)).unwrap());
    let quotes = blocks(&tutorial, "rust");
    assert!(!quotes.is_empty() && quotes.iter().all(|quote| example.contains(quote)));
}
