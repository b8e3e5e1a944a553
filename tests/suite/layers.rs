//! Holds each crate to its layout: a module imports from the rows below its own, and from its own row only if that
//! closes no circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};
use serde_json::Value;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

use crate::support::{Finish, Scratch, command, files_in, repository};

type Rows = &'static [&'static [&'static str]];

/// Each crate's root, and its top-level modules in rows, top first.
const CRATES: &[(&str, Rows)] = &[
    ("src/main.rs", &[&["cli"], &["launch"]]),
    ("src/lib.rs", &[&["tool", "results", "sources"], &["program"], &["error"]]),
    (
        "rewriter/src/lib.rs",
        &[
            &["driver"],
            &["profiler"],
            &["probes"],
            &["link"],
            &["debug", "splice"],
            &["selection"],
            &["edit"],
            &["verify"],
            &["analysis"],
            &["unwind"],
            &["elf"],
            &["error", "ranges"],
        ],
    ),
    (
        "profile/src/lib.rs",
        &[
            &["browse", "export"],
            &["diff"],
            &["report", "tool"],
            &["attribution"],
            &["render", "icache", "coverage"],
            &["load", "sampling"],
            &["original"],
            &["model"],
            &["image"],
            &["error", "file", "names"],
        ],
    ),
    (
        "runtime/src/lib.rs",
        &[
            &["entry"],
            &["services"],
            &["process"],
            &["contexts", "graphs", "keys", "meter"],
            &["storage"],
            &["memory"],
            &["system", "config"],
            &["format"],
            &["interface"],
        ],
    ),
];

/// Finds the paths in one file that start with `crate` or `super`, outside test code.
#[derive(Default)]
struct Scan {
    /// The module that is being visited.
    module: Vec<String>,
    /// Each path, from the root of the crate.
    paths: Vec<Vec<String>>,
    /// The modules that only tests have.
    test_modules: Vec<Vec<String>>,
}

impl Scan {
    fn note(&mut self, segments: &[String]) {
        let segments = segments.strip_prefix(&["self".to_owned()]).unwrap_or(segments);
        let steps_up = segments.iter().take_while(|segment| *segment == "super").count();
        if steps_up > 0 {
            let start = &self.module[..self.module.len().saturating_sub(steps_up)];
            self.paths.push([start, &segments[steps_up..]].concat());
        } else if let Some(rest) = segments.strip_prefix(&["crate".to_owned()]) {
            self.paths.push(rest.to_vec());
        }
    }

    /// The arguments of a macro have no syntax tree, so this takes any words that `::` joins.
    fn note_tokens(&mut self, tokens: TokenStream) {
        let mut segments = Vec::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if colons != 2 {
                self.note_if_joined(&segments);
                segments.clear();
            }
            colons = 0;
            match token {
                TokenTree::Ident(word) => segments.push(word.to_string()),
                TokenTree::Group(group) => self.note_tokens(group.stream()),
                _ => {}
            }
        }
        self.note_if_joined(&segments);
    }

    /// A lone `crate` or `super` is a visibility.
    fn note_if_joined(&mut self, segments: &[String]) {
        if segments.len() > 1 {
            self.note(segments);
        }
    }
}

impl Visit<'_> for Scan {
    fn visit_item(&mut self, item: &Item) {
        if !is_for_tests(attributes_of(item)) {
            visit::visit_item(self, item);
        } else if let Item::Mod(module) = item {
            self.test_modules.push([&self.module[..], &[module.ident.to_string()]].concat());
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_item_mod(&mut self, module: &syn::ItemMod) {
        self.module.push(module.ident.to_string());
        visit::visit_item_mod(self, module);
        self.module.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (path, _) in leaves(&item.tree) {
            self.note(&path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments: Vec<_> = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
        self.note(&segments);
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.note_tokens(call.tokens.clone());
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

fn attributes_of(item: &Item) -> &[Attribute] {
    match item {
        Item::Const(item) => &item.attrs,
        Item::Enum(item) => &item.attrs,
        Item::Fn(item) => &item.attrs,
        Item::Impl(item) => &item.attrs,
        Item::Macro(item) => &item.attrs,
        Item::Mod(item) => &item.attrs,
        Item::Static(item) => &item.attrs,
        Item::Struct(item) => &item.attrs,
        Item::Trait(item) => &item.attrs,
        Item::Type(item) => &item.attrs,
        Item::Use(item) => &item.attrs,
        _ => &[],
    }
}

/// Whether one of them is `#[cfg(test)]`.
fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|condition| condition.parse_args::<syn::Ident>().is_ok_and(|name| name == "test"))
}

/// Each path of a `use`, and the name that it gets.
fn leaves(tree: &UseTree) -> Vec<(Vec<String>, String)> {
    match tree {
        UseTree::Name(leaf) => vec![(vec![leaf.ident.to_string()], leaf.ident.to_string())],
        UseTree::Rename(leaf) => vec![(vec![leaf.ident.to_string()], leaf.rename.to_string())],
        UseTree::Glob(_) => vec![(vec!["*".into()], "*".into())],
        UseTree::Group(group) => group.items.iter().flat_map(leaves).collect(),
        UseTree::Path(step) => {
            let mut below = leaves(&step.tree);
            for (path, _) in &mut below {
                path.insert(0, step.ident.to_string());
            }
            below
        }
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

/// What the root of a crate declares.
#[derive(Default)]
struct Root {
    modules: BTreeSet<String>,
    /// The module or the other crate that each imported name is from.
    origins: BTreeMap<String, String>,
}

impl Root {
    fn read(file: &Path) -> Self {
        let mut root = Self::default();
        for item in parse(file).items.iter().filter(|item| !is_for_tests(attributes_of(item))) {
            if let Item::Mod(module) = item {
                root.modules.insert(module.ident.to_string());
            } else if let Item::Use(import) = item {
                for (path, name) in leaves(&import.tree) {
                    let origin = path.into_iter().find(|segment| segment != "crate" && segment != "self");
                    root.origins.insert(name, origin.unwrap_or_default());
                }
            }
        }
        root
    }

    /// Where `crate::NAME` is from, unless the root itself defines it.
    fn origin_of(&self, name: &str) -> Option<&str> {
        self.modules.get(name).or_else(|| self.origins.get(name).filter(|_| name != "*")).map(String::as_str)
    }
}

/// Scans the files of `module` and of the modules in it. `place` is its file or directory, without the extension.
fn scan_module(place: &Path, module: &[String], scans: &mut Vec<(PathBuf, Scan)>) {
    let mut test_modules = Vec::new();
    if let Some(file) = [place.with_extension("rs"), place.join("mod.rs")].into_iter().find(|file| file.is_file()) {
        let mut scan = Scan { module: module.to_vec(), ..Scan::default() };
        scan.visit_file(&parse(&file));
        test_modules.clone_from(&scan.test_modules);
        scans.push((file, scan));
    }
    if !place.is_dir() {
        return;
    }
    // The directory is asked rather than the `mod` items, as some of those have a file for each machine.
    let children: BTreeSet<_> = files_in(place).iter().map(|child| child.with_extension("")).collect();
    for child in children.iter().filter(|child| !child.ends_with("mod")) {
        let inner = [module, &[child.file_name().unwrap().to_str().unwrap().to_owned()]].concat();
        if !test_modules.contains(&inner) {
            scan_module(child, &inner, scans);
        }
    }
}

/// One top-level module uses another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Import<'a> {
    file: String,
    from: &'a str,
    to: &'a str,
}

fn leads_to(imports: &BTreeSet<Import<'_>>, from: &str, to: &str) -> bool {
    let mut seen = BTreeSet::new();
    let mut pending = vec![from];
    while let Some(module) = pending.pop() {
        if seen.insert(module) {
            pending.extend(imports.iter().filter(|import| import.from == module).map(|import| import.to));
        }
    }
    seen.contains(to)
}

/// What is against `rows` in the crate with this root, one line each.
fn offences(root_file: &Path, rows: Rows) -> BTreeSet<String> {
    let directory = root_file.parent().unwrap();
    let root = Root::read(root_file);
    let row_of = |module: &str| rows.iter().position(|row| row.contains(&module));
    let mut offences = BTreeSet::new();
    for listed in rows.concat().into_iter().filter(|&listed| !root.modules.contains(listed)) {
        offences.insert(format!("the table has {listed}, which is no module"));
    }

    let mut imports = BTreeSet::new();
    for from in &root.modules {
        if row_of(from).is_none() {
            offences.insert(format!("the table lacks {from}"));
        }
        let mut scans = Vec::new();
        scan_module(&directory.join(from), std::slice::from_ref(from), &mut scans);
        for (file, scan) in scans {
            let file = file.strip_prefix(directory).unwrap().display().to_string();
            for path in scan.paths {
                let name = path.first().map_or("self", String::as_str);
                if let Some(to) = root.origin_of(name) {
                    imports.insert(Import { file: file.clone(), from, to });
                } else {
                    offences.insert(format!("{file} imports crate::{name} from the root, which is above it"));
                }
            }
        }
    }

    let sideways = imports.iter().filter(|it| row_of(it.from) == row_of(it.to)).cloned().collect();
    for Import { file, from, to } in imports.iter().filter(|import| import.from != import.to) {
        let (Some(own_row), Some(other_row)) = (row_of(from), row_of(to)) else { continue };
        if other_row < own_row {
            offences.insert(format!("{file} imports {to}, which is above {from}"));
        } else if other_row == own_row && leads_to(&sideways, to, from) {
            offences.insert(format!("{file} imports {to}, which leads back to {from}"));
        }
    }
    offences
}

#[test]
fn imports_point_down() {
    let mut report = String::new();
    for &(root, rows) in CRATES {
        for offence in offences(&repository().join(root), rows) {
            report += &format!("{root}: {offence}\n");
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn the_rewriter_and_the_profile_crate_do_not_depend_on_each_other() {
    let mut cargo = command(env!("CARGO"));
    cargo.current_dir(repository()).args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    let metadata: Value = serde_json::from_str(&cargo.succeed()).unwrap();
    let mut imports = BTreeSet::new();
    for package in metadata["packages"].as_array().unwrap() {
        let from = package["name"].as_str().unwrap();
        for dependency in package["dependencies"].as_array().unwrap() {
            imports.insert(Import { file: String::new(), from, to: dependency["name"].as_str().unwrap() });
        }
    }
    for (one, other) in [("eelrs-rewriter", "eelrs-profile"), ("eelrs-profile", "eelrs-rewriter")] {
        assert!(leads_to(&imports, one, "eelrs-map"), "{one} uses the program map");
        assert!(!leads_to(&imports, one, other), "{one} depends on {other}");
    }
}

/// The offences of a small crate, given the text of `low/mod.rs` and of `low/inner.rs`.
fn offences_of_sample(low: &str, inner: &str) -> Vec<String> {
    let files = [
        ("lib.rs", "mod high; mod low; mod peer; pub use high::{Thing as Item}; pub use std::fmt; fn own() {}"),
        ("high.rs", "use crate::{fmt, low::inner, peer};"),
        ("peer.rs", "use super::low;"),
        ("low/mod.rs", low),
        ("low/inner.rs", inner),
    ];
    let scratch = Scratch::with_files("layers", &files);
    offences(&scratch.join("lib.rs"), &[&["high"], &["low", "peer"]]).into_iter().collect()
}

#[test]
fn an_upward_import_is_caught_in_any_spelling() {
    for inner in [
        "use crate::high;",
        "use crate::{fmt, high::{self, Thing}};",
        "use crate::Item;",
        "use super::super::high::*;",
        "mod deeper { use super::super::super::high; }",
        "fn f(_: Vec<crate::high::Thing>) {}",
        "fn f() { println!(\"{}\", (1, crate::high::f()).1); }",
        "#[cfg(any(test, unix))] use crate::high;",
    ] {
        assert_eq!(
            offences_of_sample("mod inner;", inner),
            ["low/inner.rs imports high, which is above low"],
            "{inner}"
        );
    }
    assert_eq!(
        offences_of_sample("use crate::own;", ""),
        ["low/mod.rs imports crate::own from the root, which is above it"]
    );
    assert_eq!(
        offences_of_sample("use super::*;", ""),
        ["low/mod.rs imports crate::* from the root, which is above it"]
    );
}

#[test]
fn a_circle_within_a_row_is_caught() {
    let expected =
        ["low/mod.rs imports peer, which leads back to low", "peer.rs imports low, which leads back to peer"];
    assert_eq!(offences_of_sample("use crate::peer;", ""), expected);
}

#[test]
fn tests_comments_and_visibilities_import_nothing() {
    for (low, inner) in [
        ("#[cfg(test)] mod inner;", "use crate::high;"),
        ("#[cfg(test)] mod tests { use crate::high; }", "use super::*;"),
        ("/// See [`crate::high`].\npub(crate) fn f() {}", "m! { pub(crate) struct S; }"),
    ] {
        assert_eq!(offences_of_sample(low, inner), [""; 0], "{low}");
    }
}

#[test]
fn the_table_has_to_name_exactly_the_modules() {
    let scratch = Scratch::with_files("layers", &[("lib.rs", "mod new; #[cfg(test)] mod fixtures;"), ("new.rs", "")]);
    let found: Vec<_> = offences(&scratch.join("lib.rs"), &[&["old"]]).into_iter().collect();
    assert_eq!(found, ["the table has old, which is no module", "the table lacks new"]);
}
