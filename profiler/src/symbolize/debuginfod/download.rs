//! One request to one server.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use ureq::tls::{RootCerts, TlsConfig};

use crate::profile::printable;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A server may have to unpack a package before it answers.
const SILENT_SECONDS: u64 = 90;
const MOST_BYTES: u64 = 16 << 30;

/// One of elfutils' variables that holds a limit. Zero stands for none.
pub fn limit(variable: &str) -> Result<Option<u64>> {
    let Some(text) = std::env::var_os(variable).filter(|it| !it.is_empty()) else {
        return Ok(None);
    };
    let number = text.to_str().and_then(|it| it.trim().parse::<u64>().ok());
    let number =
        number.with_context(|| format!("{variable} must be a whole number, not {text:?}"))?;
    Ok(Some(if number == 0 { u64::MAX } else { number }))
}

/// So many seconds, or as good as forever.
pub fn seconds(number: u64) -> Duration {
    Duration::from_secs(number.min(u32::MAX.into()))
}

#[derive(Clone)]
pub struct Client {
    agent: ureq::Agent,
    most_bytes: u64,
}

impl Client {
    pub fn new() -> Result<Client> {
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
        Ok(Client { agent: config.build().new_agent(), most_bytes })
    }

    /// Writes the answer to the file, and returns false if the server does not have it. With a
    /// label, a terminal shows the progress.
    pub fn get(&self, url: &str, time: Duration, label: Option<&str>, file: &File) -> Result<bool> {
        let bar = label.map_or_else(ProgressBar::hidden, |_| ProgressBar::no_length());
        let style = "  fetching {msg} {wide_bar} {bytes} of {total_bytes} ";
        bar.set_style(ProgressStyle::with_template(style)?);
        bar.set_message(printable(label.unwrap_or_default()));
        bar.enable_steady_tick(Duration::from_millis(200));
        let response = match self.agent.get(url).config().timeout_global(Some(time)).build().call()
        {
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            response => response?,
        };
        let stated = response.headers().get("x-debuginfod-size");
        let stated = stated.and_then(|size| size.to_str().ok()?.parse().ok());
        let length = stated.or(response.body().content_length());
        let too_large =
            format!("it is past the limit of {} bytes (DEBUGINFOD_MAXSIZE)", self.most_bytes);
        ensure!(length.unwrap_or(0) <= self.most_bytes, too_large);
        length.inspect(|&length| bar.set_length(length));
        let body = response.into_body().into_reader().take(self.most_bytes.saturating_add(1));
        ensure!(io::copy(&mut bar.wrap_read(body), &mut &*file)? <= self.most_bytes, too_large);
        Ok(true)
    }
}
