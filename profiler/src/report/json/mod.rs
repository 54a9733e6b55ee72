//! The report as JSON. Fields may be added, and none is ever changed.

pub(super) mod measures;
mod when;

use std::collections::BTreeMap;
use std::io::{self, Write};

use measures::{Fields, MeasureRow, RegionRow};
use rustc_hash::FxHashMap;
use serde::Serialize;
use when::{LatencyRow, SliceRow, seconds, timeline};
pub(super) use when::{Percentiles, WindowRow};

use super::View;
use crate::analysis::latency::Latency;
use crate::analysis::{FunctionTotals, Metric, Selection, Split, Totals};
use crate::profile::{Module, Profile, Run, signal_name};

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    #[serde(flatten)]
    whole: Body<'a>,
    runs: Vec<RunRow<'a>>,
    window: Option<WindowRow>,
    timeline: Option<Vec<SliceRow>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parts: Option<Vec<Part<'a>>>,
}

#[derive(Serialize)]
struct Part<'a> {
    pid: Option<u32>,
    tid: Option<u32>,
    name: &'a str,
    command: &'a [String],
    #[serde(flatten)]
    body: Body<'a>,
}

#[derive(Serialize)]
struct Body<'a> {
    cpu_seconds: f64,
    wait_seconds: Option<f64>,
    preempted_seconds: Option<f64>,
    overhead_seconds: f64,
    unsampled_seconds: f64,
    hidden_seconds: f64,
    paused_seconds: f64,
    system_seconds: f64,
    truncated_seconds: f64,
    samples: u64,
    calls: Option<u64>,
    calls_exact: bool,
    #[serde(flatten)]
    amounts: Fields,
    measures: Vec<MeasureRow<'a>>,
    regions: Vec<RegionRow>,
    estimated: bool,
    lost: Lost,
    notes: Vec<String>,
    functions: Vec<FunctionRow<'a>>,
    arcs: Vec<ArcRow<'a>>,
    threads: Vec<ThreadRow<'a>>,
}

#[derive(Serialize)]
struct Lost {
    samples: u64,
    calls: u64,
    throttles: u64,
}

#[derive(Serialize)]
struct FunctionRow<'a> {
    id: u32,
    name: &'a str,
    symbol: &'a str,
    aliases: Vec<&'a str>,
    module: &'a str,
    build_id: &'a str,
    address: u64,
    inlined: bool,
    calls: Option<u64>,
    #[serde(flatten)]
    amounts: Fields,
    self_seconds: f64,
    self_error_seconds: f64,
    total_seconds: f64,
    user_seconds: f64,
    system_seconds: f64,
    self_user_seconds: f64,
    self_system_seconds: f64,
    wait_seconds: Option<f64>,
    self_wait_seconds: Option<f64>,
    preempted_seconds: Option<f64>,
    latency: Option<Box<LatencyRow>>,
}

#[derive(Serialize)]
struct ArcRow<'a> {
    caller: &'a str,
    callee: &'a str,
    caller_id: u32,
    callee_id: u32,
    calls: Option<u64>,
    seconds: f64,
}

#[derive(Serialize)]
struct ThreadRow<'a> {
    pid: u32,
    tid: u32,
    name: &'a str,
    process: &'a str,
    command: &'a [String],
    cgroup: Option<&'a str>,
    unit: Option<&'a str>,
    container: Option<&'a str>,
    parent_pid: Option<u32>,
    host: &'a str,
    cpu_seconds: f64,
    wait_seconds: Option<f64>,
    preempted_seconds: Option<f64>,
    calls: Option<u64>,
    #[serde(flatten)]
    amounts: Fields,
}

#[derive(Serialize)]
struct RunRow<'a> {
    command: &'a [String],
    host: &'a str,
    started_unix_seconds: f64,
    wall_seconds: f64,
    engines: &'a [String],
    frequency: u32,
    sampler: Option<&'a str>,
    exit_status: Option<u32>,
    signal: Option<String>,
    counted_only: &'a [String],
    slice_seconds: Option<f64>,
    has_waits: bool,
    timed: &'a [String],
    regions: &'a [String],
    conditions: BTreeMap<&'a str, &'a str>,
    estimated: bool,
}

impl<'a> RunRow<'a> {
    fn new(run: &'a Run) -> Self {
        RunRow {
            command: &run.command,
            host: &run.host,
            started_unix_seconds: run.started_unix_ns as f64 / 1e9,
            wall_seconds: run.wall_ns as f64 / 1e9,
            engines: &run.engines,
            frequency: run.frequency,
            sampler: run.sampler(),
            exit_status: run.exit_status,
            signal: run.signal.map(signal_name),
            counted_only: &run.chosen,
            slice_seconds: (run.slice_ns > 0).then(|| seconds(run.slice_ns)),
            has_waits: run.has_waits,
            timed: &run.timed,
            regions: &run.regions,
            conditions: run.conditions.iter().map(|row| (&*row.name, &*row.value)).collect(),
            estimated: run.estimated,
        }
    }
}

impl<'a> Body<'a> {
    fn new(
        profile: &'a Profile,
        build_ids: &'a [String],
        part: &Selection,
        totals: Totals,
    ) -> Self {
        let latencies = FxHashMap::from_iter(
            Latency::of(profile, part).into_iter().map(|latency| (latency.id, latency)),
        );
        let if_measured = |seconds: f64| totals.waited.map(|_| seconds);
        let functions = totals.functions.iter().map(|row| {
            let function = &profile[row.id];
            let user = |all: f64, waited: f64, system: f64| {
                (all - totals.metric.sum(system, waited)).max(0.0)
            };
            FunctionRow {
                id: row.id.0,
                name: &function.name,
                symbol: &function.symbol,
                aliases: function.aliases.iter().map(|alias| &*alias.symbol).collect(),
                module: profile[function.module].name(),
                build_id: &build_ids[function.module.index()],
                address: function.start.0,
                inlined: function.inlined,
                calls: row.calls,
                amounts: measures::of_function(profile, &totals, row.id),
                self_seconds: row.self_cost,
                self_error_seconds: row.self_error_seconds,
                total_seconds: row.total_cost,
                user_seconds: user(
                    row.total_cost,
                    row.total_waited.seconds,
                    row.total_system_seconds,
                ),
                system_seconds: row.total_system_seconds,
                self_user_seconds: user(
                    row.self_cost,
                    row.self_waited.seconds,
                    row.self_system_seconds,
                ),
                self_system_seconds: row.self_system_seconds,
                wait_seconds: if_measured(row.total_waited.seconds),
                self_wait_seconds: if_measured(row.self_waited.seconds),
                preempted_seconds: if_measured(row.total_waited.preempted_seconds),
                latency: latencies
                    .get(&row.id)
                    .map(|latency| LatencyRow::of(profile, latency, row.calls).into()),
            }
        });
        let arcs = totals.arcs.iter().map(|row| ArcRow {
            caller: &profile[row.caller].name,
            callee: &profile[row.callee].name,
            caller_id: row.caller.0,
            callee_id: row.callee.0,
            calls: row.calls,
            seconds: row.cost,
        });
        let threads = totals.threads.iter().filter(|row| profile[row.id].tid != 0).map(|row| {
            let thread = &profile[row.id];
            let process = &profile[thread.process];
            ThreadRow {
                pid: process.pid,
                tid: thread.tid,
                name: &thread.name,
                process: &process.name,
                command: &process.command,
                cgroup: process.service().cgroup(),
                unit: process.service().unit(),
                container: process.service().container(),
                host: &profile[process.run].host,
                parent_pid: Some(process.parent_pid).filter(|&pid| pid != 0),
                cpu_seconds: row.cpu_seconds,
                wait_seconds: row.waited.map(|waited| waited.seconds),
                preempted_seconds: row.waited.map(|waited| waited.preempted_seconds),
                calls: row.calls,
                amounts: measures::fields(profile, "", |index| row.amounts[index]),
            }
        });
        let lost = totals.losses(profile);
        Body {
            cpu_seconds: totals.cpu_seconds,
            wait_seconds: totals.waited.map(|waited| waited.seconds),
            preempted_seconds: totals.waited.map(|waited| waited.preempted_seconds),
            overhead_seconds: totals.overhead_seconds,
            unsampled_seconds: totals.unsampled_seconds,
            hidden_seconds: totals.hidden_cost,
            paused_seconds: totals.paused_seconds,
            system_seconds: totals.system_seconds,
            truncated_seconds: totals.truncated_seconds,
            samples: totals.samples,
            calls: totals.calls,
            calls_exact: totals.is_exact(profile),
            amounts: measures::of_whole(profile, &totals),
            measures: measures::declared(profile, &totals),
            regions: measures::region_rows(profile, part, &totals),
            estimated: totals.is_estimated,
            lost: Lost { samples: lost.samples, calls: lost.calls, throttles: lost.throttles },
            functions: functions.collect(),
            arcs: arcs.collect(),
            threads: threads.collect(),
            notes: totals.notes,
        }
    }
}

/// No field changes its meaning with the metric, which only puts the functions in order.
fn totals_of(view: &View, part: &Selection) -> Totals {
    let mut totals = view.totals_of(&Selection { metric: Metric::Cpu, ..part.clone() });
    let own = |row: &FunctionTotals| match part.metric.measure() {
        Some(id) => {
            totals.measures[id.index()].of(view.profile, row.id).map_or(-1.0, |own| own as f64)
        }
        None => part.metric.sum(row.self_cost, row.self_waited.seconds),
    };
    totals.functions.sort_by(|a, b| own(b).total_cmp(&own(a)));
    totals
}

pub fn write(out: &mut dyn Write, view: &View) -> io::Result<()> {
    let (profile, totals) = (view.profile, totals_of(view, &view.selection));
    let build_ids = &Vec::from_iter(profile.modules.iter().map(Module::build));
    let parts = |by| {
        let part = |(head, part)| {
            let totals = totals_of(view, &part);
            let thread: &crate::profile::Thread = &profile[head];
            let process = &profile[thread.process];
            let body = Body::new(profile, build_ids, &part, totals);
            if let Some(name) = Split::service_of(by, process) {
                return Part { pid: None, tid: None, name, command: &[], body };
            }
            let tid = (by == Split::Thread).then_some(thread.tid);
            let name = if tid.is_some() { &thread.name } else { &process.name };
            Part { pid: Some(process.pid), tid, name, command: &process.command, body }
        };
        view.selection.split(profile, by).map(part).collect()
    };
    let report = Report {
        schema: 1,
        runs: totals.runs.iter().map(|&id| RunRow::new(&profile[id])).collect(),
        window: view.selection.window.as_ref().map(WindowRow::of),
        timeline: timeline(view, &totals),
        whole: Body::new(profile, build_ids, &view.selection, totals),
        parts: view.split.map(parts),
    };
    pretty(out, &report)
}

pub(super) fn pretty(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
