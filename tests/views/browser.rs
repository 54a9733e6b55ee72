//! Headless Chromium, driven over its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{Folder, wait_until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --user-data-dir=chromium";

pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    sent: u32,
}

impl Browser {
    /// Shows a file of the folder. From then on, an error in the page or a request for anything
    /// outside it fails the test.
    pub fn open(folder: &Folder, file: &str) -> Browser {
        let sandbox = if nix::unistd::geteuid().is_root() { "--no-sandbox" } else { "" };
        let line = format!(
            "exec chromium {FLAGS} {sandbox} --remote-debugging-pipe 3<&0 4>&1 >chromium.log 2>&1"
        );
        let mut child =
            folder.command(&line).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Browser { child, replies, session: None, sent: 0 };
        let target =
            &browser.send("Target.createTarget", json!({"url": "about:blank"}))["targetId"];
        let attached =
            browser.send("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        for domain in ["Runtime", "Log", "Network", "Page"] {
            browser.send(&format!("{domain}.enable"), json!({}));
        }
        let screen = json!({"width": 1440, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        browser.send("Emulation.setDeviceMetricsOverride", screen);
        browser.send(
            "Page.navigate",
            json!({"url": format!("file://{}", folder.path(file).display())}),
        );
        browser.wait_for("location.protocol == 'file:' && document.readyState == 'complete'");
        browser
    }

    pub fn send(&mut self, method: &str, params: Value) -> Value {
        self.sent += 1;
        let mut request = json!({"id": self.sent, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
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
            assert!(is_local && !is_fault && message["error"].is_null(), "{message}");
            if message["id"] == self.sent {
                return message["result"].take();
            }
        }
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply =
            self.send("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply}");
        reply["result"]["value"].take()
    }

    #[track_caller]
    pub fn wait_for(&mut self, expression: &str) {
        wait_until(|| self.evaluate(expression) == true);
    }

    /// The text of each element that is visible, with single spaces between its words.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let found = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility())
                .map(it => (it.innerText ?? it.textContent).trim().replace(/\\s+/g, ' '))"
        ));
        serde_json::from_value(found).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Presses keys, which are given by their names with spaces between.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Enter" => (13, "\r"),
                "Tab" => (9, ""),
                "ArrowDown" => (40, ""),
                _ => (0, if key.len() == 1 { key } else { "" }),
            };
            for kind in ["keyDown", "keyUp"] {
                let event =
                    json!({"type": kind, "key": key, "text": text, "windowsVirtualKeyCode": code});
                self.send("Input.dispatchKeyEvent", event);
            }
        }
    }

    /// Where the first element is whose text starts so.
    pub fn place(&mut self, selector: &str, start: &str) -> [f64; 4] {
        let place = self.evaluate(&format!(
            "(({{x, y, width, height}}) => [x, y, width, height])(
                [...document.querySelectorAll({selector:?})]
                    .find(it => it.textContent.startsWith({start:?})).getBoundingClientRect())"
        ));
        serde_json::from_value(place).unwrap()
    }

    pub fn click(&mut self, selector: &str, start: &str) {
        let [x, y, _, height] = self.place(selector, start);
        for kind in ["mousePressed", "mouseReleased"] {
            let (x, y) = (x + 3.0, y + height / 2.0);
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.send("Input.dispatchMouseEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // It ends, with all its processes, when its pipe is closed.
        let _ = self.child.wait();
    }
}
