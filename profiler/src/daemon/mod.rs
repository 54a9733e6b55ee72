//! The daemon: every matching process on the machine, one interval after another.
//!
//! The exec gate's thread holds execs and the recorder's follows processes. The tasks here tell the
//! recorder when to cut, and make, serve and write the profiles.

mod arrivals;
mod config;
pub mod control;
mod exec_gate;
mod filter;
mod http;
mod loaders;
mod marks;
mod metrics;
mod recorder;
mod retention;
mod skipped;
mod status;
mod store;
pub mod trial;
mod watchdog;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use config::Config;
pub use config::{DEFAULT_SOCKET, Settings, usual_folder};
use control::Socket;
use exec_gate::ExecGate;
use nix::sys::signal::{SigSet, Signal};
use recorder::{Drafts, Overview, Recorder, Request};
use sd_notify::NotifyState;
pub use status::Status;
use store::Store;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, oneshot, watch};
use tokio::task::spawn_blocking;
use tracing::{debug, error, info, warn};

use crate::profile::{Merger, Profile, Run};
use crate::recording::Draft;
use crate::symbolize::{Completer, Lines, Servers, worth_fetching};
use crate::sys::{self, OrLog};

/// What each cut adds to.
struct Books {
    debuginfod: Option<Arc<Servers>>,
    store: Store,
    status: Status,
    /// The HTTP requests that are under way.
    scrapes: Vec<UnboundedSender<Arc<Profile>>>,
}

pub struct Daemon {
    settings: Settings,
    file: Option<PathBuf>,
    config: watch::Sender<Config>,
    recorder: mpsc::Sender<Request>,
    /// Held through a cut, so that cuts are booked in order.
    books: Arc<Mutex<Books>>,
    /// As of the last cut, for those who must not wait for the next.
    status: watch::Sender<Status>,
    started: Instant,
    port: u16,
}

impl Books {
    fn enter(&mut self, mut drafts: Drafts, source_lines: bool) {
        Draft::name_kernel_once(drafts.iter_mut().map(|(_, draft)| draft).collect(), source_lines);
        let mut profiles = Vec::new();
        for (program, draft) in drafts {
            let with_pg = draft.built_with_pg();
            // Neither a file that breaks a parser nor absurd counts may cost another program its profile.
            let finish = || {
                let profile =
                    draft.finish(&mut if source_lines { Lines::default() } else { Lines::none() });
                let Some(servers) = self.debuginfod.clone() else { return Some(profile) };
                let wants =
                    profile.validate().map(|()| worth_fetching(&profile, source_lines)).ok()?;
                Some(Completer::new(Vec::new(), Some(servers)).complete(profile, &wants).ok()?.0)
            };
            let profile =
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(finish)).ok().flatten();
            match profile.filter(|profile| profile.validate().is_ok()) {
                Some(profile) => profiles.push((program, profile, with_pg)),
                None => self.give_up(&program),
            }
        }
        self.status.add(profiles.iter().map(|(_, profile, _)| profile));
        for (program, profile, with_pg) in profiles {
            if !self.scrapes.is_empty() {
                let shared = Arc::new(profile.clone());
                self.scrapes.iter().for_each(|scrape| drop(scrape.send(Arc::clone(&shared))));
            }
            if self.store.add(program.clone(), profile, with_pg).is_err() {
                self.give_up(&program);
            }
        }
    }

    fn give_up(&mut self, program: &str) {
        warn!(?program, "its counts or its file are damaged, so a profile is dropped");
        self.status.incomplete_profiles += 1;
    }

    fn flush(&mut self) -> Result<Vec<PathBuf>> {
        let (written, failure) = self.store.flush();
        written.iter().for_each(|path| debug!(?path, "wrote"));
        let status = &mut self.status;
        let message = failure.as_ref().map(|error| format!("{error:#}"));
        match &message {
            same if *same == status.write_error => {}
            Some(message) => error!("{message}; the counts are kept for the next attempt"),
            None => info!("profiles can be written again"),
        }
        status.written_profiles += written.len() as u64;
        status.write_failures += u64::from(failure.is_some());
        (status.pending_profiles, status.write_error) = (self.store.pending() as u64, message);
        failure.map_or(Ok(written), Err)
    }
}

impl Daemon {
    /// Has the recorder cut, books its drafts, and does `then` before any other cut.
    async fn cut<T: Send + 'static>(
        &self,
        request: impl FnOnce(oneshot::Sender<Result<Drafts>>) -> Request,
        then: impl FnOnce(&mut Books) -> T + Send + 'static,
    ) -> Result<T> {
        let mut books = Arc::clone(&self.books).lock_owned().await;
        let (reply, drafts) = oneshot::channel();
        // If this fails, so does the wait for the drafts.
        let _ = self.recorder.send(request(reply));
        let (source_lines, status) = (self.config.borrow().fixed.source_lines, self.status.clone());
        // This runs to its end even if the client that asked has gone, or the drafts would be lost.
        let book = move || {
            books.enter(
                drafts.blocking_recv().context("the recorder's thread has ended")??,
                source_lines,
            );
            let result = then(&mut books);
            books.scrapes.retain(|scrape| !scrape.is_closed());
            books.status.scrapes = books.scrapes.len() as u64;
            status.send_replace(books.status.clone());
            sys::memory::give_back_free();
            Ok(result)
        };
        spawn_blocking(book).await?
    }

    async fn snapshot(&self) -> Result<Vec<PathBuf>> {
        self.cut(Request::Cut, Books::flush).await?
    }

    /// All that the processes do in the coming time. It goes into the interval's files as well.
    async fn record(&self, duration: Duration) -> Result<Profile> {
        let (scrape, mut profiles) = unbounded_channel();
        self.cut(Request::Cut, |books| books.scrapes.push(scrape)).await?;
        tokio::time::sleep(duration).await;
        let profiles: Vec<_> = self
            .cut(Request::Cut, move |_| std::iter::from_fn(|| profiles.try_recv().ok()).collect())
            .await?;
        if profiles.is_empty() {
            let wall_ns = duration.as_nanos() as u64;
            let frequency = self.config.borrow().method.frequency;
            return Ok(Profile {
                runs: vec![Run { wall_ns, frequency, ..Run::default() }],
                ..Profile::default()
            });
        }
        let add_up = move || {
            let mut sum = Merger::default();
            profiles.into_iter().for_each(|profile| sum.add(Arc::unwrap_or_clone(profile)));
            sum.finish()
        };
        spawn_blocking(add_up).await?
    }

    async fn status(&self) -> Result<Status> {
        let Overview { census, skipped } = recorder::ask(&self.recorder, Request::Census).await?;
        let config = self.config.borrow();
        Ok(Status {
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            output_dir: config.fixed.output_dir.display().to_string(),
            engine: config.fixed.engine.name(),
            interval_seconds: config.interval.as_secs_f64(),
            programs: config.method.programs.name().into(),
            frequency: config.method.frequency,
            profiled_processes: census.profiled as u64,
            skipped_programs: skipped,
            processes: census.counted as u64,
            inline_processes: census.inline as u64,
            ..self.status.borrow().clone()
        })
    }

    /// In Prometheus's text format.
    async fn metrics(&self) -> Result<String> {
        let own = self.status().await?.metrics();
        Ok(own + &recorder::ask(&self.recorder, Request::Series).await?.to_string())
    }

    async fn reload(&self) -> Result<()> {
        let config = self.settings.resolve(self.file.as_deref())?;
        ensure!(
            config.fixed == self.config.borrow().fixed,
            "output-dir, socket, engine, source-lines, debuginfod and listen can't change \
             while the daemon runs\n  Restart it."
        );
        let (next, retention) = (Box::new(config.clone()), config.retention);
        self.cut(
            |reply| Request::Reload(next, reply),
            move |books| books.store.retention = retention,
        )
        .await?;
        self.config.send_replace(config);
        info!("reloaded");
        Ok(())
    }

    /// Ends one interval after another. Returns only if the recorder has failed.
    async fn rotate(&self) -> Result<()> {
        let (mut changes, mut began) = (self.config.subscribe(), tokio::time::Instant::now());
        loop {
            let end = began + changes.borrow_and_update().interval;
            if tokio::time::timeout_at(end, changes.changed()).await.is_err() {
                began = tokio::time::Instant::now();
                self.cut(Request::Cut, |books| drop(books.flush())).await?;
            }
        }
    }

    /// Runs until it is told to stop.
    async fn serve(
        self: &Arc<Self>,
        socket: &Socket,
        listener: Option<std::net::TcpListener>,
    ) -> Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let mut hangup = signal(SignalKind::hangup())?;
        let reload = async {
            while hangup.recv().await.is_some() {
                if let Err(error) = self.reload().await {
                    error!(error = ?format!("{error:#}"), "the old settings stay");
                }
            }
        };
        if let Some(listener) = listener {
            info!("listening on http://{}", listener.local_addr()?);
            tokio::spawn(http::serve(listener.try_into()?, Arc::clone(self)));
        }
        let Status { profiled_processes, processes, .. } = self.status().await?;
        info!(processes = profiled_processes, counted = processes, "ready");
        sd_notify::notify(&[NotifyState::Ready]).or_log("tell systemd");
        tokio::select! {
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            () = reload => Ok(()),
            () = socket.serve(Arc::clone(self)) => Ok(()),
            failure = self.rotate() => failure,
        }
    }
}

pub fn run(settings: Settings, file: Option<PathBuf>) -> Result<()> {
    let config = settings.resolve(file.as_deref())?;
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the daemon needs root\n  Run it with sudo, or profile one program: arcprof record"
    );
    sys::memory::survive_truncation()?;
    // Programs would wait at the gate for as long as Ctrl-Z had us stopped.
    SigSet::from_iter([Signal::SIGTSTP, Signal::SIGTTOU]).thread_block()?;
    let (requests, inbox) = mpsc::channel();
    let gate = ExecGate::start(requests.clone())?;
    let store = Store::open(&config.fixed.output_dir, config.retention)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut socket = runtime.block_on(async { Socket::bind(&config.fixed.socket) })?;
    socket.advertise(&config.fixed.output_dir);
    let bind = |address| {
        std::net::TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
    };
    let listener = config.fixed.listen.map(bind).transpose()?;
    listener.iter().try_for_each(|listener| listener.set_nonblocking(true))?;

    for pattern in config.filter.patterns.iter().filter(|pattern| !pattern.folder.exists()) {
        warn!(folder = ?pattern.folder, "a folder of `match` does not exist yet");
    }
    let recorder = Recorder::open(&config, gate, requests.clone())?;
    let recorder =
        std::thread::Builder::new().name("recorder".into()).spawn(move || recorder.run(&inbox))?;
    let urls = Some(config.fixed.debuginfod.clone()).filter(|urls| !urls.is_empty());
    let debuginfod = urls.map(Servers::in_background).transpose()?.map(Arc::new);
    let daemon = Arc::new(Daemon {
        settings,
        file,
        config: watch::Sender::new(config),
        recorder: requests,
        books: Arc::new(Mutex::new(Books {
            debuginfod,
            store,
            status: Status::default(),
            scrapes: Vec::new(),
        })),
        status: watch::Sender::default(),
        started: Instant::now(),
        port: listener
            .as_ref()
            .and_then(|listener| listener.local_addr().ok())
            .map_or(0, |address| address.port()),
    });
    runtime.block_on(async {
        let served = daemon.serve(&socket, listener).await;
        sd_notify::notify(&[NotifyState::Stopping]).or_log("tell systemd");
        let written = daemon.cut(Request::Stop, Books::flush).await;
        let _ = recorder.join();
        served.and(written?.context("the last counts are lost"))?;
        info!("stopped");
        Ok(())
    })
}
