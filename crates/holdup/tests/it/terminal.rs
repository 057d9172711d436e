//! `top` and the reports, in a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use nix::pty::{Winsize, openpty};
use nix::sys::signal::Signal;
use nix::sys::termios::{Termios, tcgetattr};

use crate::support::{Bench, HOLDUP, Json, Running, wait_until};
use crate::workloads::workload;

struct Terminal {
    keys: File,
    line: File,
    settings: Termios,
    /// What it shows, and all that it was sent.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    shell: Running,
}

impl Terminal {
    fn run(bench: &Bench, script: &str, rows: u16, columns: u16) -> Self {
        let pty =
            openpty(&Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }, None)
                .unwrap();
        let (keys, line) = (File::from(pty.master), File::from(pty.slave));
        // Whatever started the tests may ignore Ctrl-C or a hangup.
        let line_up = ["--default-signal", "setsid", "--ctty", "bash", "-c", script];
        let mut command = bench.command("env", &line_up);
        command.env("TERM", "xterm").env_remove("NO_COLOR").env_remove("PAGER").env_remove("LESS");
        let copy = || line.try_clone().unwrap();
        let settings = tcgetattr(&line).unwrap();
        let shell = Running(command.stdin(copy()).stdout(copy()).stderr(copy()).spawn().unwrap());
        let seen = Arc::new(Mutex::new((vt100::Parser::new(rows, columns, 0), Vec::new())));
        let (mut output, shared) = (keys.try_clone().unwrap(), seen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                let (parser, all) = &mut *shared.lock().unwrap();
                parser.process(&bytes[..length]);
                all.extend(&bytes[..length]);
            }
        });
        Self { keys, line, settings, seen, shell }
    }

    fn screen(&self) -> vt100::Screen {
        self.seen.lock().unwrap().0.screen().clone()
    }

    fn sent(&self) -> String {
        String::from_utf8_lossy(&self.seen.lock().unwrap().1).into()
    }

    #[track_caller]
    fn awaits(&self, condition: impl Fn(&str) -> bool) -> String {
        let mut shown = String::new();
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wait_until(|| {
                shown = self.screen().contents();
                condition(&shown)
            })
        }));
        assert!(waited.is_ok(), "{shown}");
        shown
    }

    #[track_caller]
    fn after(&mut self, keys: &str, text: &str) -> String {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self.awaits(|shown| shown.contains(text))
    }

    fn resize(&self, rows: u16, columns: u16) {
        self.seen.lock().unwrap().0.screen_mut().set_size(rows, columns);
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the call reads one `winsize`.
        let result =
            unsafe { nix::libc::ioctl(self.keys.as_raw_fd(), nix::libc::TIOCSWINSZ, &size) };
        assert_eq!(result, 0);
    }

    /// Returns the exit status.
    #[track_caller]
    fn ends_as_found(&mut self) -> Option<i32> {
        wait_until(|| self.shell.0.try_wait().unwrap().is_some());
        self.line.write_all(b"<end>").unwrap();
        self.awaits(|shown| shown.contains("<end>"));
        assert!(!self.screen().alternate_screen() && !self.screen().hide_cursor());
        assert_eq!(tcgetattr(&self.line).unwrap().local_flags, self.settings.local_flags);
        self.shell.0.wait().unwrap().code()
    }
}

#[test]
fn top_sorts_filters_pauses_and_follows_a_resize() {
    let bench = Bench::new();
    let ledger = bench.start(&workload("ledger.c"), &["100000"]);
    let mut top =
        Terminal::run(&bench, &format!("exec $HOLDUP top -p {} -I 200ms", ledger.pid()), 30, 100);
    let row = |shown: &str, name: &str| {
        shown.lines().position(|line| line.starts_with(name) && !line.contains("cost"))
    };
    let shown = top.awaits(|shown| {
        shown.contains("rebuild_index") && row(shown, "Mutex audit_lock").is_some()
    });
    assert!(row(&shown, "Mutex ledger_lock") < row(&shown, "Mutex audit_lock"));
    let shown = top.after("s", "▾waits");
    assert!(row(&shown, "Mutex ledger_lock") > row(&shown, "Mutex audit_lock"), "{shown}");
    top.awaits(|shown| shown.contains("write_audit"));
    let shown = top.after("/LEDGER_\r", "(Esc clears)");
    assert!(
        row(&shown, "Mutex audit_lock").is_none() && row(&shown, "Mutex ledger_lock").is_some()
    );
    top.after("\x1b", "write_audit");
    top.after("2", "▾held up");
    let paused = top.after("3p", "PAUSED");
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert_eq!(top.screen().contents().lines().next(), paused.lines().next());
    for (rows, columns) in [(3, 8), (14, 70)] {
        top.resize(rows, columns);
        top.awaits(|shown| {
            shown.lines().nth(usize::from(rows) - 1).is_some_and(|it| it.starts_with("q quit"))
        });
    }
    top.after("q", "");
    assert_eq!(top.ends_as_found(), Some(0));
}

#[test]
fn top_restores_the_terminal_on_every_exit() {
    let bench = Bench::new();
    for ending in ["ctrl-c", "sigterm", "sighup", "target", "duration", "command"] {
        let ledger = bench.start(&workload("ledger.c"), &["100000"]);
        let target = match ending {
            "duration" => format!("-p {} -d 1", ledger.pid()),
            "command" => format!("bash -c '{} 100000; exit'", workload("ledger.c")),
            _ => format!("-p {}", ledger.pid()),
        };
        let mut top =
            Terminal::run(&bench, &format!("exec $HOLDUP top -I 200ms {target}"), 30, 100);
        top.after("", "ledger_lock");
        match ending {
            "ctrl-c" | "command" => drop(top.after("\x03", "")),
            "sigterm" => top.shell.signal(Signal::SIGTERM),
            "sighup" => top.shell.signal(Signal::SIGHUP),
            "target" => drop(ledger),
            _ => {}
        }
        assert_eq!(
            top.ends_as_found(),
            Some(if ending == "command" { 130 } else { 0 }),
            "{ending}"
        );
    }
    // A terminal that is closed. Only `script` has its other end.
    let ledger = bench.start(&workload("ledger.c"), &["100000"]);
    let line = format!(
        "stty rows 30 cols 100; echo $$ > pid; TERM=xterm exec $HOLDUP top -I 200ms -p {}",
        ledger.pid()
    );
    let window = bench.start("script", &["-qfc", &line, "shown"]);
    let read = |file: &str| std::fs::read_to_string(bench.path(file)).unwrap_or_default();
    wait_until(|| read("shown").contains("ledger_lock"));
    drop(window);
    wait_until(|| std::fs::read_link(format!("/proc/{}/exe", read("pid").trim())).is_err());

    let mut top = Terminal::run(&bench, "$HOLDUP top -p 999999999", 30, 100);
    assert_eq!(top.ends_as_found(), Some(1));
}

#[test]
fn without_a_terminal_top_reports_each_interval() {
    let bench = Bench::new();
    let reports = bench
        .holdup(&["top", "-I", "300ms", "--json", &workload("stall.c"), "900", "900"])
        .ok()
        .lines();
    let stalled = reports.iter().filter(|it| {
        it["findings"][0]["title"].as_str().is_some_and(|it| it.contains("sleep under a lock"))
    });
    assert!(reports.len() >= 4 && (1..=2).contains(&stalled.count()), "{reports:?}");
    let end = |it: &serde_json::Value| it.number("start_ns") + it.number("duration_ns");
    assert!(reports.windows(2).all(|pair| end(&pair[0]) == pair[1].number("start_ns")));
    assert!(reports[..4].iter().all(|it| it["threads"].as_array().unwrap().len() == 5));
}

#[test]
fn reports_fit_and_are_coloured_and_paged_only_on_a_terminal() {
    let bench = Bench::new();
    let mut terminal = Terminal::run(
        &bench,
        &format!("$HOLDUP --hold -- {} 700 >/dev/null", workload("ledger.c")),
        50,
        80,
    );
    assert_eq!(terminal.ends_as_found(), Some(0));
    assert!(
        terminal.sent().contains("holdup: recording, ")
            && terminal.sent().contains("\x1b[1mMutex ledger_lock")
    );
    assert!(
        terminal.screen().contents().trim_start().starts_with("ledger: "),
        "{}",
        terminal.screen().contents()
    );

    let all = "exec 2>/dev/null; for it in summary why lock report 'sched latency' 'diff holdup.trace holdup.trace'; do NO_COLOR=1 $HOLDUP $it --no-pager; done";
    let mut terminal = Terminal::run(&bench, all, 20, 70);
    assert_eq!(terminal.ends_as_found(), Some(0));
    let sent = terminal.sent();
    assert!(
        !sent.contains('\x1b') && sent.lines().all(|line| line.chars().count() <= 70),
        "{sent}"
    );
    assert!(!bench.holdup(&["lock"]).ok().stdout.contains('\x1b'));

    let mut terminal = Terminal::run(&bench, "$HOLDUP script", 20, 100);
    terminal.awaits(|shown| shown.trim_end().ends_with("\n:"));
    terminal.after("q", "");
    assert_eq!(terminal.ends_as_found(), Some(0));
}

#[test]
fn completions_and_the_man_page_know_every_command() {
    let bench = Bench::new();
    let complete = "source <($HOLDUP completions BASH); COMP_WORDS=(holdup ftrace --slo) COMP_CWORD=2; _holdup holdup --slo ftrace; echo $COMPREPLY";
    bench.shell(complete).ok().prints("--slowest");
    bench.holdup(&["completions", "zsh"]).ok().prints("#compdef holdup");
    let page = bench.shell(&format!("{HOLDUP} man | groff -Kutf8 -man -ww -Tutf8 -P-cbou")).ok();
    assert_eq!(page.stderr, "");
    page.prints("holdup sched timehist").prints("--trigger").prints("EXIT STATUS");
}
