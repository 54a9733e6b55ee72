//! Headless Firefox, driven by its Marionette protocol on a port that it chooses on the loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Child;

use serde_json::{Value, json};

use super::{Driver, Mouse};
use crate::support::{Folder, wait_until};

/// Marionette itself turns off updates and telemetry. Without names, nothing else finds a server.
const PREFERENCES: &str = r#"
    user_pref("marionette.port", 0);
    user_pref("network.dns.disabled", true);
    user_pref("network.trr.mode", 5);
    user_pref("network.proxy.type", 0);
    user_pref("network.connectivity-service.enabled", false);
    user_pref("network.captive-portal-service.enabled", false);
    user_pref("dom.ipc.processPrelaunch.enabled", false);
    user_pref("browser.newtabpage.enabled", false);
    user_pref("toolkit.storage.synchronous", 0);
"#;

/// Ends the browser, whose other processes then end too.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Firefox {
    stream: BufReader<TcpStream>,
    sent: u32,
    _process: Process,
}

impl Firefox {
    pub fn start(folder: &Folder, is_dark: bool) -> Firefox {
        folder.run("firefox-esr --version && rm -rf firefox && mkdir firefox");
        let theme = u8::from(!is_dark);
        let theme =
            format!(r#"user_pref("layout.css.prefers-color-scheme.content-override", {theme});"#);
        folder.write("firefox/user.js", PREFERENCES.to_owned() + &theme);
        let line = "HOME=$PWD/firefox MOZ_CRASHREPORTER_DISABLE=1 exec firefox-esr --headless \
                    --marionette --no-remote --profile firefox >firefox.log 2>&1";
        let process = Process(folder.command(line).spawn().unwrap());
        let port = || {
            let text = std::fs::read_to_string(folder.path("firefox/MarionetteActivePort"));
            text.ok()?.trim().parse::<u16>().ok()
        };
        wait_until(|| port().is_some());
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port().unwrap())).unwrap();
        let mut browser = Firefox { stream: BufReader::new(stream), sent: 0, _process: process };
        // It speaks first.
        browser.receive();
        browser
            .send("WebDriver:NewSession", json!({"unhandledPromptBehavior": "dismiss and notify"}));
        browser
    }

    /// A message is its length, a colon, and JSON.
    fn receive(&mut self) -> Value {
        let mut length = Vec::new();
        self.stream.read_until(b':', &mut length).unwrap();
        assert!(length.pop().is_some(), "firefox has ended");
        let mut message = vec![0; String::from_utf8(length).unwrap().parse().unwrap()];
        self.stream.read_exact(&mut message).unwrap();
        serde_json::from_slice(&message).unwrap()
    }

    fn send(&mut self, command: &str, params: Value) -> Value {
        self.sent += 1;
        let request = json!([0, self.sent, command, params]).to_string();
        self.stream.get_mut().write_all(format!("{}:{request}", request.len()).as_bytes()).unwrap();
        let mut reply = self.receive();
        assert!(reply[1] == self.sent && reply[2].is_null(), "{request}: {reply}");
        reply[3].take()
    }

    fn act(&mut self, kind: &str, actions: Value) {
        let source = json!({"type": kind, "id": kind, "actions": actions});
        self.send("WebDriver:PerformActions", json!({"actions": [source]}));
    }
}

impl Driver for Firefox {
    fn navigate(&mut self, url: &str) {
        self.send("WebDriver:Navigate", json!({"url": url}));
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"script": format!("return ({expression});"), "args": []});
        self.send("WebDriver:ExecuteScript", params)["value"].take()
    }

    fn resize(&mut self, width: u32, height: u32) {
        let frame = self.evaluate("[outerWidth - innerWidth, outerHeight - innerHeight]");
        let [across, down]: [u32; 2] = serde_json::from_value(frame).unwrap();
        self.send(
            "WebDriver:SetWindowRect",
            json!({"width": width + across, "height": height + down}),
        );
    }

    fn press(&mut self, key: &str, has_shift: bool) {
        let value = match key {
            "Tab" => "\u{e004}",
            "Enter" => "\u{e006}",
            "Escape" => "\u{e00c}",
            "End" => "\u{e010}",
            "Home" => "\u{e011}",
            "ArrowLeft" => "\u{e012}",
            "ArrowUp" => "\u{e013}",
            "ArrowRight" => "\u{e014}",
            "ArrowDown" => "\u{e015}",
            character => character,
        };
        let keys = has_shift.then_some("\u{e008}").into_iter().chain([value]);
        let down = keys.clone().map(|key| json!({"type": "keyDown", "value": key}));
        let up = keys.rev().map(|key| json!({"type": "keyUp", "value": key}));
        self.act("key", down.chain(up).collect());
    }

    fn mouse(&mut self, action: Mouse, x: f64, y: f64) {
        let there = json!({"type": "pointerMove", "x": x.round(), "y": y.round(), "duration": 0});
        let actions = match action {
            Mouse::Press => json!([there, {"type": "pointerDown", "button": 0}]),
            Mouse::Point | Mouse::Drag => json!([there]),
            Mouse::Release => json!([{"type": "pointerUp", "button": 0}]),
        };
        self.act("pointer", actions);
    }

    fn double_click(&mut self, x: f64, y: f64) {
        self.mouse(Mouse::Point, x, y);
        let [down, up] =
            ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        self.act("pointer", json!([down, up, down, up]));
    }
}
