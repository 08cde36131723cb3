//! Getting the host app, from a local server that stands in for its releases.

use std::fs;
use std::io::{BufRead, BufReader, Cursor, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};
use zip::ZipWriter;
use zip::write::SimpleFileOptions;

use crate::support::sandbox::Sandbox;
use crate::support::{Mac, Running, assert_has};

struct Mirror {
    port: u16,
    asked_for: Arc<Mutex<Vec<String>>>,
}

impl Mirror {
    /// It publishes the checksum of `summed`.
    fn of(archive: Vec<u8>, summed: &[u8]) -> Self {
        let checksum = format!("{:x}  sdkrunhost-ios.zip\n", Sha256::digest(summed));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mirror = Self { port: listener.local_addr().unwrap().port(), asked_for: Arc::default() };
        let asked_for = Arc::clone(&mirror.asked_for);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let path = head[0].split(' ').nth(1).unwrap();
                asked_for.lock().unwrap().push(path.to_owned());
                let (status, body) = match path {
                    "/v0.1.0/sdkrunhost-ios.zip" => ("200 OK", &archive[..]),
                    "/v0.1.0/sdkrunhost-ios.zip.sha256" => ("200 OK", checksum.as_bytes()),
                    _ => ("404 Not Found", &[][..]),
                };
                write!(client, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
                client.write_all(body).unwrap();
            }
        });
        mirror
    }

    fn command(&self, mac: &Mac, folder: &str) -> Command {
        let mut command = mac.sandbox_command("ios --json");
        let url = format!("http://127.0.0.1:{}/{folder}", self.port);
        command.env_remove("SDKRUN_HOST_APP").env("SIMBROKER_HOST_MIRROR", url);
        command
    }
}

fn archive_of(file: &str) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    archive.start_file(file, SimpleFileOptions::default()).unwrap();
    archive.write_all(b"released").unwrap();
    archive.finish().unwrap().into_inner()
}

#[test]
fn the_release_is_downloaded_once_for_all_sandboxes() {
    let (mac, udids) = Mac::with_iphones(3);
    mac.borrow("curl");
    let archive = archive_of("sdkrunhost.app/Info.plist");
    let mirror = Mirror::of(archive.clone(), &archive);
    let starts = [(); 2]
        .map(|()| mirror.command(&mac, ""))
        .map(|mut command| std::thread::spawn(move || Sandbox::start(&mut command)));
    let _at_once = starts.map(|start| start.join().unwrap());
    let _later = Sandbox::start(&mut mirror.command(&mac, ""));
    assert_eq!(mirror.asked_for.lock().unwrap().len(), 2, "the archive and its checksum");
    for udid in udids {
        assert_eq!(fs::read_to_string(mac.file(&format!("installed-{udid}"))).unwrap(), "released");
    }
}

#[test]
fn a_bad_download_is_neither_installed_nor_kept() {
    let (mac, _) = Mac::with_iphones(1);
    mac.borrow("curl");
    let (good, other) = (archive_of("sdkrunhost.app/Info.plist"), archive_of("other.app/Info.plist"));
    for (mirror, folder, expected) in [
        (Mirror::of(good.clone(), b"something else"), "", "published checksum"),
        (Mirror::of(good.clone(), &good), "elsewhere", "404"),
        (Mirror::of(b"text".to_vec(), b"text"), "", "can't unpack"),
        (Mirror::of(other.clone(), &other), "", "holds no sdkrunhost.app"),
    ] {
        let ran = Running::start(&mut mirror.command(&mac, folder)).finish();
        assert_has(&ran.error("device"), &[expected, "SDKRUN_HOST_APP"]);
    }
    assert_eq!(
        mac.logged("call xcrun simctl install").len() + mac.sql("SELECT 1 FROM active_claims").len(),
        0
    );
    Sandbox::start(&mut Mirror::of(good.clone(), &good).command(&mac, ""));
}
