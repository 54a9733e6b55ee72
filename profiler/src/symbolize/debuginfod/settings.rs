//! elfutils' environment variables, read as it reads them.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use ureq::http::{HeaderName, HeaderValue};

const MOST_HEADER_BYTES: u64 = 64 << 10;

/// The servers of a list such as `DEBUGINFOD_URLS`.
#[derive(Debug, Default, PartialEq)]
pub struct Urls {
    pub usable: Vec<String>,
    /// A file from one of these may be used only once its signature has been checked, which arcprof can't do.
    pub enforcing: Vec<String>,
}

impl Urls {
    /// A policy such as `ima:enforcing` holds for the servers after it, up to the next policy.
    pub fn of(words: &[String]) -> Urls {
        let (mut urls, mut is_enforcing) = (Urls::default(), false);
        for word in words {
            match word.strip_prefix("ima:") {
                Some("enforcing") => is_enforcing = true,
                Some("ignore") => is_enforcing = false,
                Some(_) => {}
                None => {
                    let scheme = if word.contains("://") { "" } else { "http://" };
                    let list = if is_enforcing { &mut urls.enforcing } else { &mut urls.usable };
                    list.push(format!("{scheme}{word}"));
                }
            }
        }
        urls
    }
}

/// A variable that holds a limit. Zero or less stands for none.
pub fn limit(variable: &str) -> Result<Option<u64>> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let number = text.to_str().and_then(|text| text.trim().parse::<i128>().ok());
    let number =
        number.with_context(|| format!("{variable} must be a whole number, not {text:?}"))?;
    Ok(Some(u64::try_from(number).ok().filter(|&number| number > 0).unwrap_or(u64::MAX)))
}

#[derive(Clone)]
pub struct Header {
    pub name: HeaderName,
    pub value: HeaderValue,
}

/// A line that is no header is passed over.
fn headers_in(text: &str) -> Vec<Header> {
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let (name, mut value) = (name.parse().ok()?, value.trim().parse::<HeaderValue>().ok()?);
        value.set_sensitive(true);
        Some(Header { name, value })
    };
    text.lines().filter_map(header).collect()
}

/// The headers in `DEBUGINFOD_HEADERS_FILE`, which go with every request.
pub fn headers() -> Result<Vec<Header>> {
    let Some(path) = std::env::var_os("DEBUGINFOD_HEADERS_FILE").filter(|path| !path.is_empty())
    else {
        return Ok(Vec::new());
    };
    let read = || {
        let mut bytes = Vec::new();
        File::open(&path)?.take(MOST_HEADER_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MOST_HEADER_BYTES, "it is past the limit of 64 KiB");
        Ok(headers_in(&String::from_utf8_lossy(&bytes)))
    };
    read().with_context(|| format!("cannot read {} (DEBUGINFOD_HEADERS_FILE)", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_holds_until_the_next_and_a_bare_host_is_http() {
        let words = "a:8002 ima:enforcing https://b ima:unheard-of c ima:ignore file:///d";
        let urls = Urls::of(&Vec::from_iter(words.split(' ').map(String::from)));
        assert_eq!(urls.usable, ["http://a:8002", "file:///d"]);
        assert_eq!(urls.enforcing, ["https://b", "http://c"]);
    }

    #[test]
    fn blank_and_malformed_lines_are_no_headers() {
        let headers = headers_in("\nX-Token: a:b \r\nno colon\nbad name: x\n");
        let [Header { name, value }] = &headers[..] else { panic!("{} headers", headers.len()) };
        assert_eq!((name.as_str(), value.as_bytes()), ("x-token", &b"a:b"[..]));
    }
}
