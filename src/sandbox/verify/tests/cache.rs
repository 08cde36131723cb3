use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::{fs, thread};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::fixture::{Fixture, IOS, summary, verify};
use crate::sandbox::Sdk;
use crate::sandbox::download::sha256_hex;
use crate::sandbox::package::{Package, Pin};

const MISS: &str = "UILabel.new().txet";
const CAUGHT: &str = "error UILabel.txet >text";

fn index_file(fixture: &Fixture) -> PathBuf {
    let mut files =
        cached_files(fixture).filter(|path| path.extension().is_some_and(|ending| ending == "index"));
    files.next().unwrap()
}

fn cached_files(fixture: &Fixture) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(fixture.cache.path()).unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn concurrent_first_checks_leave_one_index_that_is_then_reused() {
    let fixture = Fixture::ios();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(summary(&fixture.verify(MISS)), CAUGHT));
        }
    });
    assert_eq!(cached_files(&fixture).count(), 3, "the index, its lock and the folder for drafts");
    let inode = || fs::metadata(index_file(&fixture)).unwrap().ino();
    let before = inode();
    fixture.verify(MISS);
    assert_eq!(inode(), before);
}

#[test]
fn damage_anywhere_is_rebuilt() {
    let fixture = Fixture::ios();
    fixture.verify(MISS);
    let path = index_file(&fixture);
    let sound = fs::read(&path).unwrap();
    for at in [0, 3, 5, 20, 4096, 8192, sound.len() / 2, sound.len() - 1] {
        let (mut flipped, mut overwritten) = (sound.clone(), sound.clone());
        flipped[at] ^= 0x41;
        overwritten[at..].fill(!sound[at]);
        for damaged in [&flipped, &overwritten, &sound[..at]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(summary(&fixture.verify(MISS)), CAUGHT, "at byte {at}");
            assert!(fs::read(&path).unwrap() == sound, "at byte {at}");
        }
    }
}

#[test]
fn a_name_that_is_damaged_in_the_index_blocks_no_snippet() {
    let fixture = Fixture::ios();
    assert!(fixture.verify("UILabel.new().text").ok);
    let path = index_file(&fixture);
    let mut bytes = fs::read(&path).unwrap();
    while let Some(at) = bytes.windows(4).position(|word| word == b"text") {
        bytes[at + 3] = b'u';
    }
    fs::write(&path, bytes).unwrap();
    let report = fixture.verify("UILabel.new().text");
    assert!(report.ok && report.checked, "{}", summary(&report));
}

#[test]
fn thousands_of_classes_are_all_found() {
    let classes: String =
        (0..3000).map(|n| format!("declare class UIKind{n} {{ static shared(): UIKind{n}; }}\n")).collect();
    let code: String = (0..3000).map(|n| format!("UIKind{n}.shared();")).collect();
    let report = Fixture::new(Sdk::Ios, &classes).verify(&(code + "UIKnid999"));
    assert_eq!(summary(&report), "error UIKnid999 >UIKind999");
}

#[test]
fn a_changed_or_different_folder_is_noticed() {
    let fixture = Fixture::ios();
    assert!(!fixture.verify(MISS).ok);
    let renamed = IOS.replace("text: string", "txet: string; other: string");

    let other = Fixture::new(Sdk::Ios, &renamed);
    assert!(verify(MISS, None, &other.package, fixture.cache.path()).unwrap().ok);
    assert!(!fixture.verify(MISS).ok);

    fs::write(fixture.folder.path().join("Kit.d.ts"), renamed).unwrap();
    assert!(fixture.verify(MISS).ok);
    fs::write(fixture.folder.path().join("More.d.ts"), "declare class UIMore {}").unwrap();
    assert!(fixture.verify("UIMore").ok);
}

#[test]
fn with_no_index_only_syntax_is_checked() {
    let mut absent = Fixture::ios();
    absent.package = Package { sdk: Sdk::Ios, folder: Some(absent.folder.path().join("absent")) };
    for (fixture, why) in [
        (absent, "cannot read"),
        (Fixture::new(Sdk::Ios, "declare class {{{"), "cannot parse"),
        (Fixture::new(Sdk::Ios, ""), "declares nothing"),
    ] {
        let report = fixture.verify(MISS);
        assert!(report.ok && !report.checked);
        assert!(
            report.notes[0].contains("not checked") && report.notes[0].contains(why),
            "{:?}",
            report.notes
        );
        assert!(!fixture.verify("const = 1").ok);
    }
}

#[test]
fn a_tarball_is_unpacked_only_if_its_checksum_matches() {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append_dir_all("package", Fixture::ios().folder.path()).unwrap();
    let tarball = archive.into_inner().unwrap().finish().unwrap();
    let folder = TempDir::new().unwrap();

    let refusal = Pin::of(Sdk::Ios).unpack(&tarball, folder.path()).unwrap_err();
    assert!(refusal.to_string().contains("not the pinned"));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    Pin { spec: "kit@1", sha256: sha256_hex(&tarball).leak() }.unpack(&tarball, folder.path()).unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("package/Kit.d.ts")).unwrap(), IOS);
}
