//! What a terminal shows.

use super::*;

/// A tmux server of the test's own, with one shell command in it.
struct Screen<'a>(&'a Folder);

impl<'a> Screen<'a> {
    fn open(folder: &'a Folder, line: &str) -> Screen<'a> {
        needs_to_attach();
        let line = format!("trap : INT; {line}; echo status $?; read end");
        folder.run(&format!("tmux -u -f /dev/null -S tmux new-session -d -x 100 -y 30 '{line}'"));
        Screen(folder)
    }

    /// Waits until the text on it passes.
    #[track_caller]
    fn shows(&self, passes: impl Fn(&str) -> bool) {
        let mut text = String::new();
        let look = || {
            text = self.0.run("tmux -S tmux capture-pane -p").out;
            passes(&text)
        };
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| wait_until(look)));
        assert!(waited.is_ok(), "the screen stayed at:\n{text}");
    }

    fn press(&self, keys: &str) {
        self.0.run(&format!("tmux -S tmux send-keys {keys}"));
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.0.attempt("tmux -S tmux kill-server");
    }
}

fn first_function(screen: &str) -> &str {
    let row = screen.lines().skip_while(|line| !line.contains("module")).nth(1);
    row.and_then(|row| row.split_whitespace().nth(3)).unwrap_or_default()
}

#[test]
fn top_sorts_searches_and_shows_callers() {
    let folder = with_puppet("");
    folder.run("objcopy --redefine-sym \"steps=$(printf 'steps\\033[2J')\" puppet");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let screen = Screen::open(&folder, &format!("arcprof top --interval 200ms -p {}", puppet.pid));
    screen.shows(|text| text.contains("calls/s"));
    puppet.obey("call 5000; spin 30");
    screen.press("a");
    screen.shows(|text| first_function(text) == "burn" && text.contains("exact (inline)"));
    screen.press("c");
    screen.shows(|text| first_function(text) == "step" && text.contains("Callers of step (1)"));
    screen.press("/ S T E P S Enter");
    screen.shows(|text| first_function(text) == "steps\\u{1b}[2J" && !text.contains("burn"));
    screen.press("Escape");
    screen.shows(|text| text.contains("burn"));
    screen.press("Down");
    screen.shows(|text| text.contains("Callers of") && !text.contains("Callers of step (1)"));
    screen.press("q");
    screen.shows(|text| text.contains("status 0") && !text.contains("calls/s"));
    assert!(puppet.is_untouched());
}

#[test]
fn top_shows_the_percentiles_of_a_timed_function() {
    needs_root();
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let line = format!("arcprof top --interval 200ms --latency burn -p {}", puppet.pid);
    let screen = Screen::open(&folder, &line);
    screen.shows(|text| text.contains("calls/s, exact") || text.contains("calls not counted"));
    puppet.obey("spin 5");
    screen.press("a");
    screen.shows(|text| {
        let row = text.lines().skip_while(|line| !line.contains("median")).nth(1).unwrap_or("");
        let [_, median, "ms", .., "burn"] = Vec::from_iter(row.split_whitespace())[..] else {
            return false;
        };
        median.parse::<f64>().unwrap() >= 49.0
    });
}

#[test]
fn top_keeps_the_figures_of_a_process_that_has_ended() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let screen = Screen::open(&folder, &format!("arcprof top -p {}", puppet.pid));
    screen.shows(|text| text.contains("calls/s"));
    puppet.obey("spin 10");
    assert_says(&folder.attempt(&format!("arcprof top -p {}", puppet.pid)).err, "needs a terminal");
    drop(puppet);
    screen.shows(|text| text.contains("ENDED") && first_function(text) == "burn");
}

#[test]
fn top_lets_go_when_its_terminal_is_closed() {
    let folder = with_puppet("");
    let mut puppet = Puppet::start(&folder, "./puppet");
    let screen = Screen::open(&folder, &format!("arcprof top -p {}", puppet.pid));
    screen.shows(|text| text.contains("calls/s"));
    assert!(!puppet.is_untouched());
    drop(screen);
    wait_until(|| puppet.is_untouched());
}

#[test]
fn a_timed_recording_shows_progress_on_a_terminal_alone() {
    needs_to_attach();
    let folder = with_puppet("");
    let puppet = Puppet::start(&folder, "./puppet");
    let ran =
        folder.run(&format!("arcprof record -o run.arcprof --duration 300ms -p {}", puppet.pid));
    assert!(ran.err.contains("recording puppet") && !ran.err.contains("left"), "{}", ran.err);
    assert!(folder.report("run.arcprof").json["runs"][0]["wall_seconds"].as_f64().unwrap() >= 0.3);

    let screen = Screen::open(&folder, &format!("arcprof record --duration 10m -p {}", puppet.pid));
    screen.shows(|text| text.contains("%, 9m 5"));
    screen.press("C-c");
    screen.shows(|text| text.contains("Next:") && text.contains("status 0"));
}
