//! A reader of a page or a picture, in Chromium and in Firefox.

mod chromium;
mod firefox;

use chromium::Chromium;
use firefox::Firefox;
use serde_json::Value;

use crate::support::{Folder, wait_until};

enum Mouse {
    Point,
    Press,
    Drag,
    Release,
}

trait Driver {
    fn navigate(&mut self, url: &str);
    fn evaluate(&mut self, expression: &str) -> Value;
    /// Sets the size of the part that shows the page.
    fn resize(&mut self, width: u32, height: u32);
    fn press(&mut self, key: &str, has_shift: bool);
    fn mouse(&mut self, action: Mouse, x: f64, y: f64);
    fn double_click(&mut self, x: f64, y: f64);
}

pub struct Browser {
    driver: Box<dyn Driver>,
    folder_url: String,
}

/// Shows a file of the folder at 1280x720 in each browser, for a user who prefers light colours.
pub fn in_browsers(folder: &Folder, file: &str, test: impl FnMut(&mut Browser)) {
    in_browsers_of_theme(folder, file, false, test);
}

/// An error in the page fails the test.
pub fn in_browsers_of_theme(
    folder: &Folder,
    file: &str,
    is_dark: bool,
    mut test: impl FnMut(&mut Browser),
) {
    let mut run = |name: &str, driver: Box<dyn Driver>| {
        println!("in {name}");
        let mut browser =
            Browser { driver, folder_url: format!("file://{}", folder.path("").display()) };
        browser.resize(1280, 720);
        browser.open(file);
        test(&mut browser);
        browser.expect_no_error();
    };
    run("Chromium", Box::new(Chromium::start(folder, is_dark)));
    run("Firefox", Box::new(Firefox::start(folder, is_dark)));
}

impl Browser {
    /// Loads a file afresh, as a new tab would. An address within it may follow its name.
    pub fn open(&mut self, file: &str) {
        self.expect_no_error();
        self.driver.navigate("about:blank");
        self.wait_for("location.href == 'about:blank'");
        self.driver.navigate(&format!("{}{file}", self.folder_url));
        self.wait_for(
            "location.protocol == 'file:' && document.readyState == 'complete'
                && !document.querySelector('[aria-busy=true]:has(#failure[hidden])')",
        );
        self.evaluate(
            "void addEventListener('error', it => document.documentElement.dataset.error = it.message)",
        );
        self.expect_no_error();
    }

    fn expect_no_error(&mut self) {
        assert_eq!(self.evaluate("document.documentElement?.dataset.error ?? ''"), "");
        assert_eq!(self.text("#failure"), "");
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        self.driver.evaluate(expression)
    }

    /// The value of an expression that can use the exports of the page's own modules.
    pub fn evaluate_with(&mut self, imports: &str, expression: &str) -> Value {
        let code =
            format!("{imports}; document.body.dataset.result = JSON.stringify({expression})");
        self.evaluate(&format!(
            "delete document.body.dataset.result, document.head.append(
                Object.assign(document.createElement('script'), {{type: 'module', text: {}}}))",
            Value::from(code)
        ));
        self.wait_for("'result' in document.body.dataset");
        serde_json::from_str(self.evaluate("document.body.dataset.result").as_str().unwrap())
            .unwrap()
    }

    #[track_caller]
    pub fn wait_for(&mut self, expression: &str) {
        wait_until(|| self.evaluate(expression) == true);
    }

    /// What follows the file's name in the address, once it has these words.
    #[track_caller]
    pub fn address_with(&mut self, words: &str) -> String {
        self.wait_for(&format!("location.hash.includes({words:?})"));
        self.evaluate("location.hash").as_str().unwrap().into()
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        self.driver.resize(width, height);
        self.wait_for(&format!("innerWidth == {width} && innerHeight == {height}"));
        self.wait_for_frame();
    }

    /// A page hears of a scroll or a new size only when it is next drawn.
    pub fn wait_for_frame(&mut self) {
        self.evaluate(
            "window.isDrawn = false,
             void requestAnimationFrame(() => setTimeout(() => window.isDrawn = true))",
        );
        self.wait_for("isDrawn");
    }

    /// The text of each element that is drawn, with single spaces between its words.
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let found = self.evaluate(&format!(
            "[...document.querySelectorAll({selector:?})].filter(it => it.checkVisibility())
                .map(function text(it) {{
                    const isWhole = !it.firstElementChild || it.matches('.named');
                    return isWhole ? it.textContent : [...it.childNodes].map(text).join(' ');
                }}).map(it => it.trim().replace(/\\s+/g, ' '))"
        ));
        serde_json::from_value(found).unwrap()
    }

    pub fn text(&mut self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// Presses keys, which are given by their names with spaces between, as in `f Shift+End`.
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let shifted = key.strip_prefix("Shift+");
            self.driver.press(shifted.unwrap_or(key), shifted.is_some());
        }
    }

    pub fn write(&mut self, text: &str) {
        text.chars().for_each(|character| self.driver.press(&character.to_string(), false));
    }

    /// Evaluates a function of the first element whose text starts so.
    pub fn ask(&mut self, selector: &str, start: &str, function: &str) -> Value {
        self.evaluate(&format!(
            "({function})([...document.querySelectorAll({selector:?})]
                .find(it => it.textContent.startsWith({start:?})))"
        ))
    }

    /// Where that element is: its left, its top, its width and its height.
    pub fn place(&mut self, selector: &str, start: &str) -> [f64; 4] {
        let function =
            "it => (({x, y, width, height}) => [x, y, width, height])(it.getBoundingClientRect())";
        serde_json::from_value(self.ask(selector, start, function)).unwrap()
    }

    /// Whether the reader sees the middle of that element, without scrolling.
    pub fn is_in_sight(&mut self, selector: &str, start: &str) -> bool {
        let [x, y, width, height] = self.place(selector, start);
        let (x, y) = (x + width / 2.0, y + height / 2.0);
        self.ask(
            selector,
            start,
            &format!("it => it.contains(document.elementFromPoint({x}, {y}))"),
        ) == true
    }

    /// Whether all of that element is on the screen, and all of its content inside it.
    pub fn is_whole(&mut self, selector: &str, start: &str) -> bool {
        let function = "it => {
            const {left, top, right, bottom, width} = it.getBoundingClientRect();
            return width > 0 && left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight
                && it.scrollWidth <= it.clientWidth + 1 && it.scrollHeight <= it.clientHeight + 1;
        }";
        self.ask(selector, start, function) == true
    }

    /// Scrolls to that element if need be, and gives a point near its start.
    fn aim(&mut self, selector: &str, start: &str) -> (f64, f64) {
        self.ask(selector, start, "it => it.scrollIntoView({block: 'nearest'})");
        self.wait_for_frame();
        let [x, y, width, height] = self.place(selector, start);
        (x + (width / 2.0).min(8.0), y + height / 2.0)
    }

    pub fn point_at(&mut self, selector: &str, start: &str) {
        let (x, y) = self.aim(selector, start);
        self.driver.mouse(Mouse::Point, x, y);
    }

    pub fn click(&mut self, selector: &str, start: &str) {
        let (x, y) = self.aim(selector, start);
        for action in [Mouse::Press, Mouse::Release] {
            self.driver.mouse(action, x, y);
        }
    }

    pub fn double_click(&mut self, selector: &str, start: &str) {
        let (x, y) = self.aim(selector, start);
        self.driver.double_click(x, y);
    }

    /// Presses the back button, and waits until the page has followed.
    pub fn back(&mut self) {
        self.evaluate(
            "delete document.documentElement.dataset.back,
             addEventListener('popstate', () => document.documentElement.dataset.back = '', {once: true}),
             history.back()",
        );
        self.wait_for("'back' in document.documentElement.dataset");
    }

    /// Drags across an element, between two shares of its width.
    pub fn drag(&mut self, selector: &str, from: f64, to: f64) {
        let [x, y, width, height] = self.place(selector, "");
        let path = [
            (Mouse::Press, from),
            (Mouse::Drag, from.midpoint(to)),
            (Mouse::Drag, to),
            (Mouse::Release, to),
        ];
        for (action, share) in path {
            self.driver.mouse(action, x + share * width, y + height / 2.0);
        }
    }
}
