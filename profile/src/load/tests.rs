use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU32, Ordering};

use eelrs_runtime::format::{Checksum, Encoder, Entry, Form, Header};
use tempfile::TempDir;

use super::*;
use crate::fixtures;
use crate::map::ProgramMap;
use crate::report::{self, Options, View};

/// Each profile that a test writes is of another run.
static NEXT_PID: AtomicU32 = AtomicU32::new(1);

/// An ELF file without section headers, whose one segment has the map at its first aligned address.
fn write_binary(path: &Path, identity: u8) {
    const HEADERS: u64 = 64 + 56;
    let map = ProgramMap { identity: [identity; 16], ..fixtures::program() }.encode();
    let size = 8 + map.len() as u64;
    let file_header = [(2, 2), (62, 2), (1, 4), (0, 8), (64, 8), (0, 8), (0, 4), (64, 2), (56, 2), (1, 2), (0, 6)];
    let segment = [(1, 4), (5, 4), (HEADERS, 8), (HEADERS, 8), (HEADERS, 8), (size, 8), (size, 8), (8, 8)];
    let mut bytes = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    for (value, width) in file_header.into_iter().chain(segment).chain([(0, 8)]) {
        bytes.extend(&value.to_le_bytes()[..width]);
    }
    fs::write(path, [bytes, map].concat()).unwrap();
}

/// A profile in which `work(int)` ran five times.
fn write_profile(path: &Path, binary: &Path, identity: u8, flags: u32) {
    write_entries(path, binary, identity, flags, [Entry::Path { end: 3, number: 0, count: 5 }]);
}

fn write_entries(path: &Path, binary: &Path, identity: u8, flags: u32, entries: impl IntoIterator<Item = Entry>) {
    let mut body = binary.as_os_str().as_bytes().to_vec();
    let path_lengths = [body.len() as u16, 0];
    let mut encoder = Encoder::new(|byte| body.push(byte));
    for entry in entries {
        match entry {
            Entry::Path { end, number, count } => encoder.path(end, number, count),
            Entry::Context { cell, routine, value, count } => encoder.context(cell, routine, value, count),
            _ => unreachable!("the fixtures count only paths and their own contexts"),
        }
    }
    let _ = encoder.finish();
    let size = (Header::SIZE + body.len()) as u64;
    let pid = NEXT_PID.fetch_add(1, Ordering::Relaxed);
    let header = Header { identity: [identity; 16], flags, size, pid, path_lengths, ..Header::new(Form::Compact) };
    fs::write(path, [&header.sealed(Checksum::default().then(&body)).to_bytes()[..], &body].concat()).unwrap();
}

/// A directory with the binary `app` and its profile `app.1.eelprof`.
struct Scene(TempDir);

impl Scene {
    fn new() -> Self {
        let scene = Self(TempDir::new().unwrap());
        write_binary(&scene.path("app"), 1);
        write_profile(&scene.path("app.1.eelprof"), &scene.path("app"), 1, 0);
        scene
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sources(&self, profile: &str, binaries: &[&str]) -> Sources {
        let binaries = binaries.iter().map(|name| self.path(name)).collect();
        Sources { profiles: vec![self.path(profile)], binaries, ..Sources::default() }
    }

    /// The error, with the directory left out of its paths.
    fn error(&self, profile: &str, binaries: &[&str]) -> String {
        let message = self.sources(profile, binaries).load().unwrap_err().to_string();
        message.replace(&format!("{}/", self.0.path().display()), "")
    }
}

#[test]
fn a_directory_is_summed_and_flags_become_one_warning() {
    let scene = Scene::new();
    for name in ["app.2.eelprof", "app.3.eelprof"] {
        write_profile(&scene.path(name), &scene.path("app"), 1, Header::COUNTS_MISSING);
    }
    let profile = scene.sources("", &[]).load().unwrap();
    let object = profile.main_object().unwrap();
    assert_eq!((object.processes, object.instruction_counts()[&0x2000]), (3, 15));
    assert!(matches!(&profile.warnings[..], [only] if only.contains("app.2.eelprof and 1 more: the process ran out")));
}

#[test]
fn a_binary_that_moved_is_found_beside_the_profile_or_by_option() {
    let scene = Scene::new();
    write_profile(&scene.path("app.1.eelprof"), &scene.path("elsewhere/app"), 1, 0);
    assert_eq!(scene.sources("", &[]).load().unwrap().objects[0].path, scene.path("app"));
    fs::rename(scene.path("app"), scene.path("moved")).unwrap();
    assert!(scene.error("", &[]).starts_with("app.1.eelprof: its binary elsewhere/app is gone; pass"));
    assert_eq!(scene.sources("", &["moved"]).load().unwrap().objects[0].name(), "moved");
}

#[test]
fn a_binary_that_does_not_match_is_an_error() {
    let scene = Scene::new();
    write_binary(&scene.path("other"), 2);
    assert!(scene.error("", &["other"]).starts_with("other: does not match the profiles"));
    assert!(scene.error("", &["app.1.eelprof"]).starts_with("app.1.eelprof: not rewritten by eelrs"));
    write_binary(&scene.path("app"), 3);
    assert!(scene.error("", &[]).starts_with("app.1.eelprof: app does not match it"));
    assert!(scene.error("", &["other"]).starts_with("app.1.eelprof: other does not match it"));
}

#[test]
fn what_is_not_a_whole_profile_is_named() {
    let scene = Scene::new();
    fs::create_dir(scene.path("empty")).unwrap();
    let whole = fs::read(scene.path("app.1.eelprof")).unwrap();
    fs::write(scene.path("short"), &whole[..whole.len() - 1]).unwrap();
    assert!(scene.error("short", &[]).starts_with("short: the profile is cut short"));
    assert!(scene.error("app", &[]).starts_with("app: not an eelrs profile"));
    assert!(scene.error("empty", &[]).starts_with("empty: no *.eelprof files"));
    assert_eq!(scene.error("", &["empty"]), "empty: is a directory");
}

#[test]
fn one_of_several_objects_can_be_picked_without_the_others_binaries() {
    let scene = Scene::new();
    write_binary(&scene.path("tool"), 2);
    write_profile(&scene.path("tool.2.eelprof"), &scene.path("tool"), 2, 0);
    assert!(matches!(scene.sources("", &[]).load().unwrap().main_object(), Err(Error::SeveralObjects(_))));
    fs::remove_file(scene.path("app")).unwrap();
    let pick = |name: &str| Sources { object: Some(name.into()), ..scene.sources("", &[]) }.load();
    assert_eq!(pick("tool").unwrap().main_object().unwrap().name(), "tool");
    assert!(matches!(pick("neither"), Err(Error::UnknownObject { .. })));
}

/// Merges files of the scene into `output`, and returns its bytes.
fn merge(scene: &Scene, inputs: &[&str], output: &str) -> Vec<u8> {
    let sources = Sources { profiles: inputs.iter().map(|name| scene.path(name)).collect(), ..Sources::default() };
    let mut bytes = Vec::new();
    merged::write(&Sources { purpose: Purpose::Merging, ..sources }.load().unwrap(), merged::Kind::Sum, &mut bytes)
        .unwrap();
    fs::write(scene.path(output), &bytes).unwrap();
    bytes
}

/// Three runs of two copies of `app` that number their contexts differently, and a run of `tool`.
fn many_machines() -> Scene {
    let scene = Scene::new();
    write_binary(&scene.path("copy"), 1);
    write_binary(&scene.path("tool"), 2);
    write_profile(&scene.path("d"), &scene.path("tool"), 2, Header::CONTEXTS_FOLDED);
    let runs = [
        ("a", "app", [(0, 0, 0, 3, 1), (3, 1, 1, 4, 10), (4, 2, 2, 5, 3), (5, 1, 1, 4, 2)]),
        ("b", "copy", [(0, 0, 0, 7, 1), (7, 2, 2, 8, 4), (7, 1, 1, 9, 1), (1, 0, 2, 10, 6)]),
        ("c", "copy", [(0, 0, 2, 3, 0), (3, 1, 1, 4, 1), (4, 1, 1, 4, 8), (2, 0, 0, 2, 5)]),
    ];
    for (number, (name, binary, calls)) in (0..).zip(runs) {
        let entries = calls.map(fixtures::call).into_iter().chain([Entry::Path { end: 1, number, count: 2 + number }]);
        write_entries(&scene.path(name), &scene.path(binary), 1, 0, entries);
    }
    scene
}

#[test]
fn merges_of_merges_give_the_same_bytes_in_any_order() {
    let scene = many_machines();
    let all = merge(&scene, &["a", "b", "c", "d"], "all");
    assert_eq!(merge(&scene, &["d", "c", "b", "a"], "reversed"), all);
    merge(&scene, &["c", "d"], "cd");
    merge(&scene, &["b", "a"], "ba");
    assert_eq!(merge(&scene, &["cd", "ba"], "nested"), all);
    assert_eq!(merge(&scene, &["b", "cd", "a"], "mixed"), all);
}

#[test]
fn a_merged_file_reports_the_same_without_the_binaries() {
    let scene = many_machines();
    let views = |inputs: &[&str]| {
        let profiles = inputs.iter().map(|name| scene.path(name)).collect();
        let mut profile = Sources { profiles, ..Sources::default() }.load().unwrap();
        assert!(profile.warnings.pop().unwrap().contains("the context tree was full"));
        [View::Summary, View::Paths, View::Context].map(|view| {
            let mut out = Vec::new();
            report::write(&profile, &Options { view, json: true, ..Options::default() }, &mut out).unwrap();
            String::from_utf8(out).unwrap()
        })
    };
    let expected = views(&["a", "b", "c", "d"]);
    merge(&scene, &["a", "d"], "ad");
    merge(&scene, &["ad", "b", "c"], "all");
    for binary in ["app", "copy", "tool"] {
        fs::remove_file(scene.path(binary)).unwrap();
    }
    assert_eq!(views(&["all"]), expected);
    assert_eq!(views(&["b", "c", "ad"]), expected);
}

/// Every way to pick some of three runs and of their sums.
#[test]
fn any_mix_of_runs_and_sums_counts_each_run_once_or_is_refused() {
    let scene = many_machines();
    for name in ["ab", "ac", "bc", "abc"] {
        let runs: Vec<_> = name.split_inclusive(|_| true).collect();
        merge(&scene, &runs, name);
    }
    let files = ["a", "b", "c", "ab", "ac", "bc", "abc"];
    for picks in 1..1 << files.len() {
        let picked: Vec<_> = (0..files.len()).filter(|bit| picks >> bit & 1 != 0).map(|bit| files[bit]).collect();
        let runs: Vec<_> = ["a", "b", "c"].into_iter().filter(|run| picked.iter().any(|it| it.contains(run))).collect();
        let sources = Sources { profiles: picked.iter().map(|name| scene.path(name)).collect(), ..Sources::default() };
        match sources.load() {
            Ok(_) => assert!(merge(&scene, &picked, "found") == merge(&scene, &runs, "expected"), "{picked:?}"),
            Err(error) => {
                let has_all_unmerged = runs.iter().all(|run| picked.contains(run));
                assert!(
                    matches!(error, Error::Overlap(..)) && !picked.contains(&"abc") && !has_all_unmerged,
                    "{picked:?}"
                );
            }
        }
    }
}

#[test]
fn two_final_profiles_of_one_run_have_to_agree() {
    let scene = Scene::new();
    let mut bytes = fs::read(scene.path("app.1.eelprof")).unwrap();
    let count = bytes.len() - 2;
    bytes[count] += 1;
    let header = Header::parse(&bytes).unwrap().sealed(Checksum::default().then(&bytes[Header::SIZE..]));
    bytes[..Header::SIZE].copy_from_slice(&header.to_bytes());
    fs::write(scene.path("clone.eelprof"), bytes).unwrap();
    assert!(matches!(scene.sources("", &[]).load(), Err(Error::Contradiction(..))));
}

#[test]
fn any_damage_to_a_merged_file_is_noticed() {
    let scene = Scene::new();
    let bytes = merge(&scene, &["app.1.eelprof"], "all");
    for index in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[index] ^= 4;
        for damaged in [&flipped[..], &bytes[..index]] {
            fs::write(scene.path("bad"), damaged).unwrap();
            let message = scene.error("bad", &[]);
            assert!(message.starts_with("bad: "), "{message}");
            assert_eq!(message.contains("another version"), (8..12).contains(&index) && damaged.len() > index);
        }
    }
}
