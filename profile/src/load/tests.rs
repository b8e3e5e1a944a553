use eelrs_runtime::format::{Encoder, Form};
use tempfile::TempDir;

use super::*;
use crate::fixtures;
use crate::map::ProgramMap;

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
    let mut body = binary.as_os_str().as_bytes().to_vec();
    let path_lengths = [body.len() as u16, 0];
    let mut encoder = Encoder::new(|byte| body.push(byte));
    encoder.path(3, 0, 5);
    let _ = encoder.finish();
    let size = (Header::SIZE + body.len()) as u64;
    let header = Header { identity: [identity; 16], flags, size, path_lengths, ..Header::new(Form::Compact) };
    fs::write(path, [&header.to_bytes()[..], &body].concat()).unwrap();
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
        Sources { profiles: vec![self.path(profile)], binaries, object: None }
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
