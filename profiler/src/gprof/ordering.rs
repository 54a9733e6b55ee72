//! `-r` and `-R`: an order in which to link functions, or object files, so that those which call each other
//! most are close together.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use anyhow::{Context, Result, ensure};

use super::{Figures, Table};
use crate::analysis::propagate::Call;

/// A *hub* is called from many of the arcs that make up this share of all calls.
const BUSY_SHARE: f64 = 0.9;
/// At most one in so many of the functions that were called is a hub.
const FUNCTIONS_PER_HUB: usize = 80;
/// gprof takes no more hubs once it comes to a function with this many such arcs.
const TOO_FEW_ARCS: usize = 5;
/// The arcs past this share of all calls are rare, and wait until the others have had their way.
const COMMON_SHARE: f64 = 0.99;

/// Rows that are to follow each other.
#[derive(Default)]
struct Chain {
    rows: VecDeque<usize>,
    /// The position of the first. It goes down as rows are put in front.
    front: isize,
}

#[derive(Clone, Copy)]
struct Link {
    chain: usize,
    position: isize,
}

struct Order {
    listed: Vec<usize>,
    /// By row: it is listed already, or is kept for the end.
    is_settled: Vec<bool>,
    links: Vec<Option<Link>>,
    chains: Vec<Chain>,
}

/// Each arc, with the share of all their calls that it and the earlier ones have.
fn with_shares(arcs: &[Call]) -> impl Iterator<Item = (&Call, f64)> {
    let (all, mut so_far) = (arcs.iter().map(|arc| arc.count).sum::<u64>(), 0);
    arcs.iter().map(move |arc| {
        so_far += arc.count;
        (arc, so_far as f64 / all as f64)
    })
}

fn arcs_between_rows(figures: &Figures) -> Vec<Call> {
    figures.arcs.iter().map(|&(arc, _)| arc).filter(|arc| arc.caller != arc.callee).collect()
}

impl Order {
    fn new(is_settled: Vec<bool>) -> Order {
        Order {
            listed: Vec::new(),
            links: vec![None; is_settled.len()],
            is_settled,
            chains: Vec::new(),
        }
    }

    fn list(&mut self, row: usize) {
        self.is_settled[row] = true;
        self.listed.push(row);
    }

    fn is_open(&self, arc: &Call) -> bool {
        !self.is_settled[arc.caller] && !self.is_settled[arc.callee]
    }

    /// Puts the end of the arc that is in no chain at the nearer end of the other's. Fails if both are in one.
    fn join(&mut self, arc: &Call) -> bool {
        let (newcomer, link) = match (self.links[arc.caller], self.links[arc.callee]) {
            (Some(_), Some(_)) => return false,
            (Some(link), None) => (arc.callee, link),
            (None, Some(link)) => (arc.caller, link),
            (None, None) => {
                let link = Link { chain: self.chains.len(), position: 0 };
                self.chains.push(Chain { rows: [arc.callee].into(), front: 0 });
                self.links[arc.callee] = Some(link);
                (arc.caller, link)
            }
        };
        let chain = &mut self.chains[link.chain];
        let end = chain.front + chain.rows.len() as isize;
        let (ahead, behind) = (link.position - chain.front, end - 1 - link.position);
        // From the middle, a caller goes in front and a callee behind.
        let position = if ahead < behind || ahead == behind && newcomer == arc.caller {
            chain.rows.push_front(newcomer);
            chain.front -= 1;
            chain.front
        } else {
            chain.rows.push_back(newcomer);
            end
        };
        self.links[newcomer] = Some(Link { position, ..link });
        true
    }

    /// Lists the chain of each arc's caller.
    fn list_chains(&mut self, arcs: &[Call]) {
        for arc in arcs {
            if let Some(link) = self.links[arc.caller].filter(|_| self.is_open(arc)) {
                let chain = std::mem::take(&mut self.chains[link.chain]);
                chain.rows.into_iter().for_each(|row| self.list(row));
            }
        }
    }

    fn list_callers(&mut self, arcs: &[Call]) {
        for arc in arcs {
            if self.is_open(arc) {
                self.list(arc.caller);
            }
        }
    }

    /// Makes and lists chains by those of the common arcs that are wanted. Returns the wanted ones that made none.
    fn list_common(&mut self, arcs: &[Call], is_wanted: impl Fn(&Call) -> bool) -> Vec<Call> {
        let mut left = Vec::new();
        for (arc, share) in with_shares(arcs).filter(|(arc, _)| is_wanted(arc)) {
            if share > COMMON_SHARE || !self.is_open(arc) || !self.join(arc) {
                left.push(*arc);
            }
        }
        self.list_chains(arcs);
        left
    }

    /// Lists the hubs that have no arc to another. Those that have are ordered by those arcs.
    fn list_hubs(&mut self, hubs: &[usize], figures: &Figures) {
        hubs.iter().for_each(|&hub| self.is_settled[hub] = true);
        let mut inner = Vec::new();
        for &hub in hubs {
            let entry = &figures.entries[hub];
            for &index in entry.callees.iter().rev().chain(entry.callers.iter().rev()) {
                let (arc, _) = figures.arcs[index];
                if arc.caller != arc.callee
                    && self.is_settled[arc.caller]
                    && self.is_settled[arc.callee]
                {
                    (self.is_settled[arc.caller], self.is_settled[arc.callee]) = (false, false);
                    inner.push(arc);
                }
            }
        }
        self.listed.extend(hubs.iter().filter(|&&hub| self.is_settled[hub]));
        inner.sort_by_key(|arc| Reverse(arc.count));
        self.list_callers(&inner);
    }
}

/// `arcs` begin with the busiest.
fn hubs(arcs: &[Call], called: &[usize]) -> Vec<usize> {
    let mut busy_arcs = HashMap::<usize, usize>::new();
    for (arc, _) in with_shares(arcs).take_while(|&(_, share)| share <= BUSY_SHARE) {
        *busy_arcs.entry(arc.callee).or_default() += 1;
    }
    let arcs_into = |row: &usize| busy_arcs.get(row).copied().unwrap_or(0);
    let mut rows = called.to_vec();
    rows.sort_by_key(|row| Reverse(arcs_into(row)));
    rows.truncate(called.len() / FUNCTIONS_PER_HUB);
    rows.into_iter().take_while(|row| arcs_into(row) != TOO_FEW_ARCS).collect()
}

/// Each function's symbol, once: hubs, chains of common calls, chains of rare ones, and what was never called.
pub fn functions<'a>(table: &'a Table, figures: &Figures) -> Vec<&'a str> {
    let is_unused =
        Vec::from_iter(figures.entries[..table.rows.len()].iter().map(|entry| entry.calls == 0));
    let (unused, called): (Vec<_>, Vec<_>) = (0..is_unused.len()).partition(|&row| is_unused[row]);
    let mut arcs = arcs_between_rows(figures);
    arcs.sort_by_key(|arc| Reverse(arc.count));
    let mut order = Order::new(is_unused);

    let hubs = hubs(&arcs, &called);
    order.list_hubs(&hubs, figures);
    let hubs = HashSet::<usize>::from_iter(hubs);
    let rare =
        order.list_common(&arcs, |arc| !hubs.contains(&arc.caller) && !hubs.contains(&arc.callee));
    for arc in &rare {
        if order.is_open(arc) {
            order.join(arc);
        }
    }
    order.list_chains(&rare);
    order.list_callers(&rare);

    let mut seen = HashSet::new();
    let rows = order.listed.into_iter().chain(called).chain(unused).filter(|&row| seen.insert(row));
    rows.map(|row| &table.rows[row]).filter(|row| !row.is_line).map(|row| &*row.symbol).collect()
}

/// What `nm --extern-only --defined-only -v --print-file-name *.o` prints.
pub struct FileMap {
    /// By symbol: its file, if it is the first of that file's.
    symbols: HashMap<String, Option<String>>,
    files: BTreeSet<String>,
}

impl FileMap {
    pub fn parse(text: &str) -> Result<FileMap> {
        let mut map = FileMap { symbols: HashMap::new(), files: BTreeSet::new() };
        let mut last_file = "";
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            if line.trim().is_empty()
                || line.starts_with("No symbols in ")
                || line.ends_with(": no symbols")
            {
                continue;
            }
            let fields = line
                .split_once(':')
                .and_then(|(file, rest)| Some((file, rest.rsplit_once(' ')?.1)));
            let (file, symbol) = fields.with_context(|| {
                format!("line {number} is not `FILE:ADDRESS TYPE SYMBOL`\n  Make the map with `nm --extern-only --defined-only -v --print-file-name *.o`.")
            })?;
            let is_first = std::mem::replace(&mut last_file, file) != file;
            map.symbols.entry(symbol.into()).or_insert(is_first.then(|| file.into()));
            map.files.insert(file.into());
        }
        ensure!(!map.files.is_empty(), "it names no file");
        Ok(map)
    }

    /// Makes one row of each file's global functions, which has the file's name.
    pub fn join_rows(&self, table: &mut Table) {
        table.rows.retain_mut(|row| match self.symbols.get(&row.symbol) {
            None => true,
            Some(None) => false,
            Some(Some(file)) => {
                (row.symbol, row.is_file) = (file.clone(), true);
                true
            }
        });
    }

    /// Each file, once: chains of common calls, the others that have code, and the rest.
    pub fn order<'a>(&'a self, table: &'a Table, figures: &Figures) -> Vec<&'a str> {
        let is_file = |row: usize| table.rows[row].is_file;
        let mut order = Order::new(vec![false; table.rows.len()]);
        order.list_common(&arcs_between_rows(figures), |arc| {
            is_file(arc.caller) && is_file(arc.callee)
        });
        let rows =
            order.listed.into_iter().chain((0..table.rows.len()).filter(|&row| is_file(row)));
        let names = rows.map(|row| &table.rows[row].symbol).chain(&self.files);
        let mut seen = HashSet::new();
        names.map(String::as_str).filter(|&name| seen.insert(name)).collect()
    }
}
