//! One request to one server.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use percent_encoding::percent_decode_str;
use ureq::tls::{RootCerts, TlsConfig};

use super::settings::{Header, limit};
use crate::profile::printable;
use crate::sys::open_regular;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A server may have to unpack a package before it answers.
const SILENT_SECONDS: u64 = 90;
const MOST_BYTES: u64 = 16 << 30;

/// So many seconds, or as good as forever.
pub fn seconds(number: u64) -> Duration {
    Duration::from_secs(number.min(u32::MAX.into()))
}

struct Answer {
    body: Box<dyn Read>,
    length: Option<u64>,
}

/// What a `file://` URL leads to, if it is there. `path` is the rest of the URL.
fn from_folder(path: &str) -> Result<Option<Answer>> {
    let path = path.strip_prefix("localhost").unwrap_or(path);
    ensure!(path.starts_with('/'), "file:// must be followed by an absolute path");
    let path = PathBuf::from(OsString::from_vec(percent_decode_str(path).collect()));
    let length = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        metadata => metadata?.len(),
    };
    Ok(Some(Answer { body: Box::new(open_regular(&path)?), length: Some(length) }))
}

#[derive(Clone)]
pub struct Client {
    headers: Vec<Header>,
    agent: ureq::Agent,
    most_bytes: u64,
}

impl Client {
    pub fn new(headers: Vec<Header>) -> Result<Client> {
        let silence = seconds(limit("DEBUGINFOD_TIMEOUT")?.unwrap_or(SILENT_SECONDS));
        #[allow(deprecated, reason = "the other provider brings in a large C library")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("arcprof/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(CONNECT_TIME.min(silence)))
            .timeout_connect(Some(CONNECT_TIME.min(silence)))
            .timeout_per_read(Some(silence));
        let most_bytes = limit("DEBUGINFOD_MAXSIZE")?.unwrap_or(MOST_BYTES);
        Ok(Client { headers, agent: config.build().new_agent(), most_bytes })
    }

    fn ask(&self, url: &str, time: Duration) -> Result<Option<Answer>> {
        let mut request = self.agent.get(url);
        for Header { name, value } in &self.headers {
            request = request.header(name, value);
        }
        let response = match request.config().timeout_global(Some(time)).build().call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(None),
            response => response?,
        };
        let stated = response.headers().get("x-debuginfod-size");
        let stated = stated.and_then(|size| size.to_str().ok()?.parse().ok());
        let length = stated.or(response.body().content_length());
        Ok(Some(Answer { body: Box::new(response.into_body().into_reader()), length }))
    }

    /// Writes the answer to the file, and returns false if the server does not have it. With a
    /// label, a terminal shows the progress.
    pub fn get(&self, url: &str, time: Duration, label: Option<&str>, file: &File) -> Result<bool> {
        let bar = label.map_or_else(ProgressBar::hidden, |_| ProgressBar::no_length());
        let style = "  fetching {msg} {wide_bar} {bytes} of {total_bytes} ";
        bar.set_style(ProgressStyle::with_template(style)?);
        bar.set_message(printable(label.unwrap_or_default()));
        bar.enable_steady_tick(Duration::from_millis(200));
        let answer = match url.strip_prefix("file://") {
            Some(path) => from_folder(path)?,
            None => self.ask(url, time)?,
        };
        let Some(Answer { body, length }) = answer else { return Ok(false) };
        let too_large =
            format!("it is past the limit of {} bytes (DEBUGINFOD_MAXSIZE)", self.most_bytes);
        ensure!(length.unwrap_or(0) <= self.most_bytes, too_large);
        length.inspect(|&length| bar.set_length(length));
        let body = body.take(self.most_bytes.saturating_add(1));
        ensure!(io::copy(&mut bar.wrap_read(body), &mut &*file)? <= self.most_bytes, too_large);
        Ok(true)
    }
}
