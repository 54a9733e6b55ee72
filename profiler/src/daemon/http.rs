//! The HTTP listener: profiles for pprof and its scrapers, and metrics for Prometheus.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Daemon;
use super::filter::User;
use crate::export::pprof;

const MOST_SECONDS: u64 = 3600;
/// Each scrape keeps what is recorded while it lasts.
static SCRAPES: Semaphore = Semaphore::const_new(16);

type Refusal = (StatusCode, String);

#[derive(serde::Deserialize)]
struct Parameters {
    seconds: Option<u64>,
}

pub async fn serve(listener: TcpListener, daemon: Arc<Daemon>) -> std::io::Result<()> {
    let routes =
        Router::new().route("/debug/pprof/profile", get(profile)).route("/metrics", get(metrics));
    axum::serve(
        listener,
        routes.with_state(daemon).into_make_service_with_connect_info::<SocketAddr>(),
    )
    .await
}

fn failed(error: anyhow::Error) -> Refusal {
    (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n"))
}

async fn metrics(State(daemon): State<Arc<Daemon>>) -> Result<impl IntoResponse, Refusal> {
    Ok((
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4")],
        daemon.metrics().await.map_err(failed)?,
    ))
}

/// A peer on another machine is for the firewall to judge. One on this machine has a user.
fn may_read(peer: SocketAddr, port: u16, readers: &[User]) -> bool {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let is_ours =
        peer.ip().to_canonical().is_loopback() || std::net::UdpSocket::bind((peer.ip(), 0)).is_ok();
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    // A socket that its process has closed shows as root's, and has no inode.
    let theirs = sockets.find(|socket| {
        plain(socket.local_address) == plain(peer)
            && socket.remote_address.port() == port
            && socket.inode != 0
    });
    theirs.map_or(!is_ours, |socket| socket.uid == 0 || readers.contains(&User(socket.uid)))
}

async fn profile(
    State(daemon): State<Arc<Daemon>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(Parameters { seconds }): Query<Parameters>,
) -> Result<impl IntoResponse, Refusal> {
    let refuse = |status, why: &str| (status, format!("{why}\n"));
    if !may_read(peer, daemon.port, &daemon.config.borrow().readers) {
        return Err(refuse(
            StatusCode::FORBIDDEN,
            "Only root, and the users named by the daemon's --reader, may fetch profiles.",
        ));
    }
    let seconds =
        Some(seconds.unwrap_or(30)).filter(|seconds| (1..=MOST_SECONDS).contains(seconds));
    let seconds = seconds
        .ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "`seconds` must be from 1 to 3600."))?;
    let _turn = SCRAPES.try_acquire().map_err(|_| {
        refuse(StatusCode::TOO_MANY_REQUESTS, "Too many profiles are being fetched.")
    })?;
    let profile = daemon.record(Duration::from_secs(seconds)).await.map_err(failed)?;
    let bytes = tokio::task::spawn_blocking(move || pprof::encode_scrape(&profile))
        .await
        .map_err(|error| failed(error.into()))?;
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], bytes))
}
