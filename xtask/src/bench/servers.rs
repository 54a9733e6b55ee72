//! PostgreSQL and Redis, with their clients.

use arcprof_testkit::{AS_NOBODY, Folder, Talk};

use crate::system::Package;

const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
pub const TOOLS: [Package; 2] = [
    ("postgresql-15", "/usr/lib/postgresql/15/bin/postgres"),
    ("redis-tools", "/usr/bin/redis-benchmark"),
];
pub const PGBENCH: &str = "in/pgbench -h $PWD -U bench";
pub const REDIS_BENCHMARK: &str = "in/redis-benchmark -s redis";

/// Starts PostgreSQL and Redis through `wrapper`. They are copies in the folder `in`, so that a daemon can match those alone.
pub fn start(folder: &Folder, wrapper: &str) -> [Talk; 2] {
    folder.run(&format!(
        "mkdir -p in && cp {POSTGRES}/postgres {POSTGRES}/pgbench /usr/bin/redis-benchmark in &&
         cp /usr/bin/redis-check-rdb in/redis-server && {AS_NOBODY} {POSTGRES}/initdb -A trust -U bench data"
    ));
    let mut servers = [
        &format!("{AS_NOBODY} in/postgres -D data -k $PWD -h '' -c fsync=off 2>&1"),
        "in/redis-server --port 0 --unixsocket redis --save ''",
    ]
    .map(|line| Talk::start(folder, &format!("{wrapper} {line}")));
    servers[0].hear_until("ready to accept");
    servers[1].hear_until("to accept connections");
    folder.run(&format!("{PGBENCH} -i -s 5 postgres"));
    servers
}

/// The requests in a second, and the milliseconds of the slowest, when Redis is asked to set values.
pub fn ask_redis(folder: &Folder, client: &str, requests: u32) -> [f64; 2] {
    let table = folder.run(&format!("{client} -t set -n {requests} --csv")).out;
    let row = table.lines().last().unwrap_or_default();
    let figures = Vec::from_iter(row.split(['"', ',']).flat_map(str::parse::<f64>));
    let [rate, .., slowest] = figures[..] else { panic!("redis-benchmark printed {table:?}") };
    [rate, slowest]
}

/// The transactions in a second.
pub fn ask_postgres(folder: &Folder, options: &str) -> f64 {
    let text = folder.run(&format!("{PGBENCH} {options} postgres")).out;
    let rate = text.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    rate.expect("pgbench prints a rate")
}
