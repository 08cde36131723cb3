//! A program on a terminal of its own, and what that terminal shows.

use std::io::{Read, Write};
use std::process::{Child, Command};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::termios::{LocalFlags, tcgetattr};
use pty_process::Size;
use pty_process::blocking::Pty;

use super::until;

/// Killed when dropped.
pub struct Screen {
    child: Child,
    /// None once it has hung up.
    pty: Option<Pty>,
    emulator: vt100::Parser,
}

impl Screen {
    /// On 24 rows of 80 columns.
    pub fn start(command: Command) -> Self {
        Self::with_rows(command, 24)
    }

    pub fn with_rows(command: Command, rows: u16) -> Self {
        let (pty, far_end) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(rows, 80)).unwrap();
        fcntl(&pty, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let child = pty_process::blocking::Command::from(command).spawn(far_end).unwrap();
        let mut emulator = vt100::Parser::default();
        emulator.screen_mut().set_size(rows.try_into().unwrap(), 80.try_into().unwrap());
        Self { child, pty: Some(pty), emulator }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn text(&mut self) -> String {
        let mut bytes = Vec::new();
        // It ends in an error, once there is nothing more to read for now.
        let _ = self.pty.as_mut().map(|pty| pty.read_to_end(&mut bytes));
        self.emulator.process(&bytes);
        self.emulator.screen().contents()
    }

    /// Each row of the screen, also where a long line has run on into the next.
    pub fn rows(&self) -> Vec<String> {
        self.emulator.screen().rows(0, self.emulator.screen().size().1.get()).collect()
    }

    /// Waits for a line that has all of `parts`, and gives it.
    #[track_caller]
    pub fn line_with(&mut self, parts: &[&str]) -> String {
        let mut found = None;
        until(&format!("the screen shows {parts:?}"), || {
            found = self
                .text()
                .lines()
                .find(|line| parts.iter().all(|part| line.contains(part)))
                .map(String::from);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn has_colour(&self) -> bool {
        let shown = self.emulator.screen();
        let (rows, columns) = shown.size();
        (0..rows.get())
            .flat_map(|row| (0..columns.get()).filter_map(move |column| shown.cell(row, column)))
            .any(|cell| cell.fgcolor() != vt100::Color::Default)
    }

    pub fn press(&mut self, keys: &str) {
        self.pty.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        self.emulator.screen_mut().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        self.pty.as_ref().unwrap().resize(Size::new(rows, columns)).unwrap();
    }

    pub fn hang_up(&mut self) {
        self.pty = None;
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> Option<i32> {
        until("the program exits", || {
            self.text();
            self.child.try_wait().unwrap().is_some()
        });
        self.text();
        self.child.wait().unwrap().code()
    }

    /// Whether it is as a shell expects to find it.
    pub fn is_restored(&self) -> bool {
        let modes = tcgetattr(self.pty.as_ref().unwrap()).unwrap().local_flags;
        let shown = self.emulator.screen();
        modes.contains(LocalFlags::ECHO | LocalFlags::ICANON)
            && !shown.alternate_screen()
            && !shown.hide_cursor()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.hang_up();
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
