//! The control socket: a line of JSON each way.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::Daemon;
use super::config::{DEFAULT_SOCKET, FOLDER_LINK};
use super::status::Status;
use crate::sys::OrLog;

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Command {
    /// Say what the daemon is counting, and what it has lost
    Status,
    /// End the interval now, and print the profiles that were written
    Snapshot,
    /// Read the configuration again
    Reload,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Status(Box<Status>),
    Written(Vec<String>),
    Reloaded(bool),
    Error(String),
}

/// Its name is removed when it is dropped.
pub struct Socket {
    listener: UnixListener,
    path: PathBuf,
    has_link: bool,
}

impl Socket {
    pub fn bind(path: &Path) -> Result<Socket> {
        let bind = || {
            path.parent().map(fs::create_dir_all).transpose()?;
            if let Ok(old) = path.symlink_metadata() {
                ensure!(old.file_type().is_socket(), "another file is in its place");
                ensure!(net::UnixStream::connect(path).is_err(), "another daemon listens there");
                fs::remove_file(path)?;
            }
            // Linux gives the name the socket's own mode, so there is no moment in which it is open.
            let socket = tokio::net::UnixSocket::new_stream()?;
            fs::set_permissions(crate::sys::path_of(&socket), Permissions::from_mode(0o600))?;
            socket.bind(path)?;
            Ok(Socket { listener: socket.listen(16)?, path: path.into(), has_link: false })
        };
        bind().map_err(|error: anyhow::Error| {
            anyhow!(
                "cannot listen on {}: {error:#}\n  Choose another place with --socket.",
                path.display()
            )
        })
    }

    /// If this is the machine's own daemon, lets a report that is given no file find its folder.
    pub fn advertise(&mut self, folder: &Path) {
        if self.path == Path::new(DEFAULT_SOCKET) {
            let _ = fs::remove_file(FOLDER_LINK);
            let link = |folder| std::os::unix::fs::symlink(folder, FOLDER_LINK);
            self.has_link =
                folder.canonicalize().and_then(link).or_log("link to the folder").is_some();
        }
    }

    pub async fn serve(&self, daemon: Arc<Daemon>) {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(answer(stream, Arc::clone(&daemon)))),
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.has_link {
            let _ = fs::remove_file(FOLDER_LINK);
        }
        let _ = fs::remove_file(&self.path);
    }
}

async fn obey(stream: &mut UnixStream, daemon: &Daemon) -> Result<Answer> {
    let (user, mut line) = (stream.peer_cred()?.uid(), String::new());
    let mut reader = BufReader::new(stream.take(100));
    tokio::time::timeout(Duration::from_secs(5), reader.read_line(&mut line)).await??;
    ensure!(
        user == 0 || user == nix::unistd::geteuid().as_raw(),
        "permission denied\n  Run arcprof ctl with sudo."
    );
    Ok(match serde_json::from_str(&line).context("the daemon knows no such command")? {
        Command::Status => Answer::Status(Box::new(daemon.status().await?)),
        Command::Snapshot => Answer::Written(
            daemon.snapshot().await?.iter().map(|path| path.display().to_string()).collect(),
        ),
        Command::Reload => daemon.reload().await.map(|()| Answer::Reloaded(true))?,
    })
}

async fn answer(mut stream: UnixStream, daemon: Arc<Daemon>) -> io::Result<()> {
    let answer = obey(&mut stream, &daemon)
        .await
        .unwrap_or_else(|error| Answer::Error(format!("{error:#}")));
    stream.write_all((serde_json::to_string(&answer)? + "\n").as_bytes()).await
}

pub fn ask(path: &Path, command: Command) -> Result<Answer> {
    let mut stream = net::UnixStream::connect(path).map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "Run arcprof ctl with sudo.",
            _ => "Start `arcprof daemon`, or name its socket with --socket.",
        };
        anyhow!("cannot reach a daemon at {}: {error}\n  {remedy}", path.display())
    })?;
    stream.set_read_timeout(Some(Duration::from_secs(120)))?;
    stream.write_all((serde_json::to_string(&command)? + "\n").as_bytes())?;
    let mut answers = serde_json::Deserializer::from_reader(io::BufReader::new(stream)).into_iter();
    answers.next().context("the daemon hung up")?.context("the daemon gave no answer")
}
