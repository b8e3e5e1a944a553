//! The commands that the manual shows work.

use std::collections::BTreeSet;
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
    let mut pages = pages();
    pages.retain(|(_, text)| !blocks(text, "sh").is_empty());
    assert!(!pages.is_empty(), "found no commands");
    for (name, text) in &pages {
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
fn every_option_is_in_the_manual() {
    let manual: String = pages().into_iter().map(|(_, text)| text).collect();
    // Only what is quoted in running text explains an option: in a block, `-o` may well be the compiler's.
    let prose = Regex::new("(?s)```.*?```").unwrap().replace_all(&manual, "");
    let quotes = prose.split('`').skip(1).step_by(2).chain(synopses(&manual));
    let words: BTreeSet<&str> =
        quotes.flat_map(|quote| quote.split(|c: char| !c.is_alphanumeric() && c != '-')).collect();

    let help =
        ["rewrite", "run", "link", "inspect", "report", "browse", "diff", "merge", "export", "window", "top", "cache"]
            .map(|it| eelrs(it).arg("-h").succeed())
            .concat();
    let mut spellings = BTreeSet::new();
    for option in Regex::new("(?m)^ +(?:(-.), )?(--[a-z-]+)").unwrap().captures_iter(&help) {
        spellings.extend(option.iter().skip(1).flatten().map(|spelling| spelling.as_str()));
    }
    assert!(spellings.contains("-o") && spellings.contains("--only"), "the help was misread: {spellings:?}");
    let unexplained: Vec<_> = spellings.difference(&words).filter(|it| !["-h", "--help"].contains(it)).collect();
    assert!(unexplained.is_empty(), "not explained: {unexplained:?}");
}

/// The blocks that give the form of a command.
fn synopses(text: &str) -> Vec<&str> {
    blocks(text, "text").into_iter().filter(|block| block.starts_with("eelrs ")).collect()
}

#[test]
fn every_link_leads_somewhere() {
    let (pages, mut links) = (pages(), 0);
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
            links += 1;
        }
    }
    assert!(links >= pages.len(), "found only {links} links");
}

#[test]
fn the_tutorial_quotes_its_examples() {
    let [tutorial, examples @ ..] = ["docs/library.md", "examples/branches.rs", "examples/heap.rs"]
        .map(|it| fs::read_to_string(repository().join(it)).unwrap());
    let quotes = blocks(&tutorial, "rust");
    assert!(!quotes.is_empty() && quotes.iter().all(|quote| examples.iter().any(|example| example.contains(quote))));
}
