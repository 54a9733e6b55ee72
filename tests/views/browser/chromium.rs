//! Headless Chromium, driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{Driver, Mouse};
use crate::support::Folder;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --user-data-dir=chromium";

pub struct Chromium {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    sent: u32,
}

impl Chromium {
    /// An error in a page, or a request for anything outside it, fails the test.
    pub fn start(folder: &Folder, is_dark: bool) -> Chromium {
        let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
        let line = format!(
            "exec chromium {FLAGS} {sandbox} --remote-debugging-pipe 3<&0 4>&1 >chromium.log 2>&1"
        );
        let mut child =
            folder.command(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Chromium { child, replies, session: None, sent: 0 };
        let target =
            &browser.send("Target.createTarget", json!({"url": "about:blank"}))["targetId"];
        let attached =
            browser.send("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.send(&format!("{domain}.enable"), json!({}));
        }
        let theme = if is_dark { "dark" } else { "light" };
        let features = json!([{"name": "prefers-color-scheme", "value": theme}]);
        browser.send("Emulation.setEmulatedMedia", json!({"features": features}));
        browser
    }

    fn send(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            assert!(bytes.pop().is_some(), "chromium has ended: `cargo xtask test` installs it");
            let mut message: Value = serde_json::from_slice(&bytes).unwrap();
            let url = message["params"]["request"]["url"].as_str().unwrap_or("data:");
            let faults =
                ["Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening"];
            let is_fault = faults.iter().any(|fault| message["method"] == *fault);
            let is_local = url.starts_with("data:") || url.starts_with("file:");
            assert!(is_local && !is_fault && message["error"].is_null(), "{message:.2000}");
            if message["id"] == self.sent {
                return message["result"].take();
            }
        }
    }
}

impl Driver for Chromium {
    fn navigate(&mut self, url: &str) {
        self.send("Page.navigate", json!({"url": url}));
    }

    fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true});
        let mut reply = self.send("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send("Emulation.setDeviceMetricsOverride", size);
    }

    fn press(&mut self, key: &str, has_shift: bool) {
        let (code, text) = match key {
            "Enter" => (13, "\r"),
            "Tab" => (9, ""),
            "ArrowDown" => (40, ""),
            _ => (0, if key.len() == 1 { key } else { "" }),
        };
        let modifiers = if has_shift { 8 } else { 0 };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({
                "type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code,
                "modifiers": modifiers,
            });
            self.send("Input.dispatchKeyEvent", event);
        }
    }

    fn mouse(&mut self, action: Mouse, x: f64, y: f64) {
        let (kind, buttons) = match action {
            Mouse::Point => ("mouseMoved", 0),
            Mouse::Press => ("mousePressed", 1),
            Mouse::Drag => ("mouseMoved", 1),
            Mouse::Release => ("mouseReleased", 0),
        };
        let button = if matches!(action, Mouse::Point) { "none" } else { "left" };
        let event = json!({
            "type": kind, "x": x, "y": y, "button": button, "buttons": buttons, "clickCount": 1,
        });
        self.send("Input.dispatchMouseEvent", event);
    }

    fn double_click(&mut self, x: f64, y: f64) {
        for count in [1, 2] {
            for kind in ["mousePressed", "mouseReleased"] {
                let event =
                    json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
                self.send("Input.dispatchMouseEvent", event);
            }
        }
    }
}

impl Drop for Chromium {
    fn drop(&mut self) {
        // It ends, with all its processes, when its pipe is closed.
        let _ = self.child.wait();
    }
}
