//! `simbroker watch`
//!
//! One thread asks the broker and another reads the keys, so neither a slow device tool nor a
//! terminal that has gone away can hold up the one that draws and quits.

mod screen;

use std::io::IsTerminal;
use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Context as _;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use self::screen::Screen;
use super::output::{Page, unwritable};
use super::{Context, output};
use crate::broker::{Broker, History, ListingLimit, Overview, Progress, Reporter};
use crate::error::{Code, Error, Result};
use crate::home::Home;
use crate::host;
use crate::host::Interrupt;
use crate::model::Timestamp;
use crate::store::{Filter, Store};

pub const HELP: &str = "\
Keys: q quits; the arrows, Page Up and Page Down scroll.

With --json it needs no terminal. It prints one line with the object of `list
--json` at the start, and another after each change.";

/// How soon a signal or a new window size is noticed.
const TICK: Duration = Duration::from_millis(100);
/// Time for the feed to kill a tool that it has started.
const PARTING: Duration = Duration::from_millis(500);
const PAGE_ROWS: isize = 10;

pub fn run(context: &Context) -> Result<()> {
    if context.out.json {
        return stream_json(context);
    }
    let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Code::Usage
            .because("watch draws on a terminal, and this is none")
            .hint("use `simbroker list`, or `simbroker watch --json` for a script"));
    }
    let (home, interrupt) = (Home::locate()?, context.interrupt.clone());
    interrupt.cancel_on_signals();
    let (sender, news) = mpsc::channel();
    let feed = {
        let (sender, interrupt) = (sender.clone(), interrupt.clone());
        thread::spawn(move || feed(&home, &interrupt, &sender))
    };

    let watched = on_full_screen(|terminal| {
        thread::spawn(move || forward_keys(&sender));
        show(terminal, &news, &interrupt)
    });
    interrupt.cancel();
    feed.thread().unpark();
    let began = Instant::now();
    while !feed.is_finished() && began.elapsed() < PARTING {
        thread::sleep(TICK / 10);
    }
    watched
}

/// Puts the terminal back however `work` ends. ratatui's own hook sees to a panic.
fn on_full_screen(work: impl FnOnce(&mut DefaultTerminal) -> Result<()>) -> Result<()> {
    let worked = ratatui::try_init().context("can't take over the terminal").map_err(Error::from).and_then(
        |terminal| {
            // Its destructor panics on a terminal that has hung up.
            let mut terminal = ManuallyDrop::new(terminal);
            let worked = work(&mut terminal);
            let _ = terminal.show_cursor();
            worked
        },
    );
    let _ = ratatui::try_restore();
    worked
}

fn forward_keys(sender: &Sender<News>) {
    while let Ok(event) = event::read() {
        if event.as_key_press_event().is_some_and(|key| sender.send(News::Key(key)).is_err()) {
            return;
        }
    }
}

fn show(terminal: &mut DefaultTerminal, news: &Receiver<News>, interrupt: &Interrupt) -> Result<()> {
    let mut screen = Screen::default();
    while !interrupt.is_cancelled() {
        terminal.draw(|frame| screen.draw(frame)).context("can't draw on the terminal")?;
        match news.recv_timeout(TICK) {
            Ok(News::Key(key)) => match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return Ok(()),
                KeyCode::Up | KeyCode::Char('k') => screen.scroll(-1),
                KeyCode::Down | KeyCode::Char('j') => screen.scroll(1),
                KeyCode::PageUp => screen.scroll(-PAGE_ROWS),
                KeyCode::PageDown => screen.scroll(PAGE_ROWS),
                _ => {}
            },
            Ok(News::Snapshot(snapshot)) => screen.update(*snapshot),
            Ok(News::Failure(error)) if screen.is_blank() => return Err(error),
            // A config that is being edited will be whole again in a moment.
            Ok(News::Failure(error)) => screen.warn(error.message),
            Ok(News::Warning(text)) => screen.warn(text),
            Err(_) => {}
        }
    }
    Err(Code::Interrupted.because("interrupted"))
}

/// How far back a snapshot's history goes.
pub const SPAN: Duration = Duration::from_hours(1);

pub enum News {
    Key(KeyEvent),
    Snapshot(Box<Update>),
    Warning(String),
    Failure(Error),
}

pub struct Update {
    pub overview: Overview,
    pub history: History,
    pub now: Timestamp,
    pub taken: Instant,
}

const PERIOD: Duration = Duration::from_secs(1);

fn feed(home: &Home, interrupt: &Interrupt, sender: &Sender<News>) {
    while !interrupt.is_cancelled() {
        let news = match look(home, interrupt, sender) {
            Ok(snapshot) => News::Snapshot(Box::new(snapshot)),
            Err(error) => News::Failure(error),
        };
        if interrupt.is_cancelled() || sender.send(news).is_err() {
            return;
        }
        std::thread::park_timeout(PERIOD);
    }
}

/// With a new broker each time, so that a warning is repeated for as long as it holds.
fn look(home: &Home, interrupt: &Interrupt, sender: &Sender<News>) -> Result<Update> {
    let broker = Broker::new(home.clone(), Store::open(home)?, Footer(sender.clone()), interrupt.clone());
    let overview = broker.overview(None, ListingLimit::Short)?;
    let now = broker.now();
    let history = broker.history(&Filter { since: Some(now - SPAN), ..Filter::default() })?;
    Ok(Update { overview, history, now, taken: Instant::now() })
}

struct Footer(Sender<News>);

impl Reporter for Footer {
    fn warn(&self, text: &str) {
        let _ = self.0.send(News::Warning(text.to_owned()));
    }

    fn progress(&self, _: &Progress) {}
}

const JSON_PERIOD: Duration = Duration::from_millis(500);

/// An error ends the stream. A reader that was told nothing would go on believing the last line.
fn stream_json(context: &Context) -> Result<()> {
    let broker = context.interruptible_broker()?;
    let render = |overview: &Overview| context.out.render(overview, |_| Page::default());
    let mut last_state = String::new();
    while !context.interrupt.is_cancelled() {
        let mut overview = broker.overview(None, ListingLimit::Short)?;
        let line = render(&overview)?;
        // This time is worked out from two clocks at each look, so its last digit wavers.
        for claim in &mut overview.claims {
            claim.idle_since = claim.idle_since.and(Some(Timestamp(0)));
        }
        let state = render(&overview)?;
        if state != last_state {
            match output::print(&line) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                printed => printed.map_err(|cause| unwritable(&cause))?,
            }
            last_state = state;
        }
        std::thread::sleep(JSON_PERIOD);
        if host::has_stdout_hung_up() {
            return Ok(());
        }
    }
    Err(Code::Interrupted.because("interrupted"))
}
