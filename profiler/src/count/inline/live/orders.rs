//! Making the segments from which a running process gets its stubs and its orders.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::super::counters::Room;
use super::super::stubs::OPEN_CALLS;
use super::{LiveStubs, Patient, Tenancy, Wish, report};
use crate::count::Log;
use crate::elf::Glibc;
use crate::instrument::abi::{PAGE, StubLayout, Timer};
use crate::instrument::bells::Wiring;
use crate::instrument::hooks;
use crate::instrument::live_abi::{MOST_FILES, Order, Orders, Row};
use crate::instrument::stubs::{Plan, Stubs};
use crate::replay::Cause;
use crate::sys::segment::{self, Segment};
use crate::sys::{self};
use crate::target::files::Code;
use crate::target::process::{self, Status};
use crate::target::running::Running;
use crate::target::space::{Mapping, segment_at, taken_addresses};

/// How many counters are kept for the call sites of plugins, and how many timers.
const SPARE_COUNTERS: usize = 1 << 16;
const SPARE_TIMERS: usize = 64;
/// How many orders an arena keeps for processes that have yet to read them.
const MOST_RECENT: usize = 64;

/// Who can map a segment.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Recipient {
    namespace: PathBuf,
    user: u32,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Identity {
    recipient: Recipient,
    key: u64,
    start: u64,
}

pub struct StubSegment {
    _segment: Segment,
    order: Order,
}

/// The stubs that a process is to have.
#[derive(Clone)]
pub struct Stock {
    header: Box<Orders>,
    orders: Vec<Order>,
    segments: Vec<Arc<StubSegment>>,
    /// What their mappings are known by.
    names: Vec<Code>,
    /// The key of each file that has calls to count.
    pub essential: Vec<(u64, Code)>,
    /// It has some of them from an earlier recording.
    pub has_old_stubs: bool,
}

/// Orders that a process can read.
pub struct Given {
    /// What goes into its slot.
    pub word: u64,
    bytes: Vec<u8>,
    recipient: Recipient,
    _segment: Segment,
    _stock: Stock,
}

impl Recipient {
    fn of(process: &Running) -> Result<Recipient> {
        let (_, user) = Status::of(process.tid)?.ids("Uid").context("it has ended")?;
        Ok(Recipient { namespace: segment::namespace(process.tid)?, user })
    }
}

/// The addresses that new stubs must keep clear of.
struct Site {
    taken: Vec<Range<u64>>,
    /// Where the kernel will put the process's next mappings, perhaps before its agent has come.
    frontier: Range<u64>,
    /// How many bytes more a limit on its address space leaves for us.
    allowance: u64,
}

impl Site {
    fn of(process: &Running) -> Result<Site> {
        const FRONTIER_BYTES: u64 = 1 << 44;
        /// An old loader is aligned to 2 MiB, which leaves holes inside it and above it.
        const ABOVE_LOADER: u64 = 4 << 20;
        let mut taken = taken_addresses(process.tid)?;
        taken.extend(process::reserved_addresses(process.tid).context("it has ended")?);
        let loader = process.space.mappings().find(|text| text.code.is_loader());
        let top = loader.and_then(Mapping::extent).map_or(0, |loader| loader.end + ABOVE_LOADER);
        let used = u64::from(Status::of(process.tid)?.number("VmSize")) << 10;
        let allowance = process::address_space_limit(process.tid).saturating_sub(used) / 4;
        Ok(Site { taken, frontier: top.saturating_sub(FRONTIER_BYTES)..top, allowance })
    }

    fn place(&mut self, stubs: &mut Stubs) -> Result<()> {
        let bytes = (stubs.bytes() + PAGE) as u64;
        self.allowance = self
            .allowance
            .checked_sub(bytes)
            .context("its limit on address space (ulimit -v) leaves too little room")?;
        let calm =
            stubs.free_place([&self.taken[..], std::slice::from_ref(&self.frontier)].concat());
        stubs.start = calm
            .or_else(|| stubs.free_place(self.taken.clone()))
            .context("no addresses near it are free")?;
        self.taken.push(stubs.start..stubs.start + stubs.bytes() as u64);
        Ok(())
    }
}

impl Tenancy {
    fn lay_out(&mut self, process: &Running, wishes: &[Wish], times_any: bool) -> StubLayout {
        let may_load = process.files().any(|code| code.imports(Glibc::Dlopen));
        let spare = SPARE_COUNTERS + usize::from(times_any) * SPARE_TIMERS * size_of::<Timer>() / 8;
        let room = Room { spare: if may_load { spare } else { 0 }, is_short: self.is_frugal };
        let plans = wishes.iter().filter_map(|wish| wish.plan.as_deref().ok());
        let open_calls = u32::from(times_any) * OPEN_CALLS[usize::from(self.is_frugal)];
        StubLayout { open_calls, ..self.counters.lay_out(plans, room) }
    }

    /// Makes the segment that tells a process to have this stock, and to take out these bells.
    pub fn give(
        &mut self,
        process: &Running,
        stock: &Stock,
        bells: &[Wiring],
    ) -> Result<Arc<Given>> {
        let mut header = stock.header.clone();
        header.bell_count = bells.len() as u32;
        header.bells.iter_mut().zip(bells).for_each(|(to, wiring)| *to = wiring.bell);
        let bytes = [bytemuck::bytes_of(&*header), bytemuck::cast_slice(&stock.orders)].concat();
        let recipient = Recipient::of(process)?;
        let known = self
            .recent
            .iter()
            .position(|given| given.bytes == bytes && given.recipient == recipient);
        let given = match known.and_then(|index| self.recent.remove(index)) {
            Some(given) => given,
            None => {
                let create = || Segment::create(bytes.len(), recipient.user, 0o400, &bytes);
                let segment = segment::beside(process.tid, create)
                    .context("cannot make shared memory for it")?;
                Arc::new(Given {
                    word: u64::from(segment.id) + 1,
                    bytes,
                    recipient,
                    _segment: segment,
                    _stock: stock.clone(),
                })
            }
        };
        self.recent.truncate(MOST_RECENT - 1);
        self.recent.push_front(Arc::clone(&given));
        Ok(given)
    }
}

impl LiveStubs {
    fn segment_for(
        &mut self,
        process: &Running,
        stubs: &Stubs,
        key: u64,
        stock: &mut Stock,
    ) -> Result<Order> {
        let identity = Identity { recipient: Recipient::of(process)?, key, start: stubs.start };
        let known = self.segments.get(&identity).and_then(std::sync::Weak::upgrade);
        let segment = match known {
            Some(segment) => segment,
            None => {
                let secret = sys::random()?;
                let fill = |bytes: &mut [u8]| {
                    stubs.write_segment(bytes, secret).map_err(std::io::Error::other)
                };
                let create = || Segment::of_stubs(stubs.bytes(), identity.recipient.user, fill);
                let segment = segment::beside(process.tid, create)
                    .context("cannot make shared memory for them")?;
                let order = Order {
                    key,
                    start: stubs.start,
                    secret,
                    segment: segment.id,
                    trailer_at: stubs.trailer_at() as u32,
                };
                stock.names.push(self.files.name_stubs(
                    &segment.name(),
                    segment.id.into(),
                    &stubs.name(),
                ));
                Arc::new(StubSegment { _segment: segment, order })
            }
        };
        self.segments.retain(|_, segment| segment.strong_count() > 0);
        self.segments.insert(identity, Arc::downgrade(&segment));
        stock.names.push(self.files.stubs(&stubs.name()));
        stock.segments.push(Arc::clone(&segment));
        Ok(segment.order)
    }

    fn order_for(
        &mut self,
        process: &Running,
        mut stubs: Stubs,
        rows: &[Row],
        site: &mut Site,
        stock: &mut Stock,
    ) -> Result<Order> {
        let key = stubs.key();
        let Some(row) = rows.iter().find(|row| row.key == key && row.trailer != 0) else {
            site.place(&mut stubs)?;
            return self.segment_for(process, &stubs, key, stock);
        };
        stubs.start = row.start;
        let (name, inode) = segment_at(process.tid, row.start)?.context("it has unmapped them")?;
        stock.names.push(self.files.name_stubs(&name, inode, &stubs.name()));
        stock.has_old_stubs = true;
        Ok(Order { key, start: row.start, ..bytemuck::Zeroable::zeroed() })
    }

    /// Makes ready the stubs for all the files that the process has now, and tells the model of each. If its agent
    /// then fails, the model hears of that too.
    pub fn stock(
        &mut self,
        patient: &Patient,
        tenancy: &mut Tenancy,
        lease: u64,
        log: &mut Log,
    ) -> Result<Stock> {
        let (process, rows) = (patient.process, patient.rows()?);
        let (mut wishes, mut site) = (self.wishes(process), Site::of(process)?);
        // Threads wake in glibc, whose bells must stay until all else is patched.
        wishes.sort_by_key(|wish| wish.text.code.has_runtime());
        let header = Orders {
            secret: tenancy.secret,
            lease,
            r_debug: hooks::r_debug(&process.space).unwrap_or(0),
            layout: tenancy.lay_out(process, &wishes, self.plans.time_any()),
            ..bytemuck::Zeroable::zeroed()
        };

        let mut stock = Stock {
            header: Box::new(header),
            orders: Default::default(),
            segments: Default::default(),
            names: Default::default(),
            essential: Default::default(),
            has_old_stubs: false,
        };
        for Wish { text, plan, is_essential } in wishes {
            let mut add = |text: &Mapping, plan: Arc<Plan>| {
                ensure!(
                    stock.orders.len() < MOST_FILES,
                    "a running process can have stubs for only {MOST_FILES} files"
                );
                if !plan.patches.is_empty() {
                    let claimed = tenancy.counters.claim(text, &plan);
                    let order = self.order_for(
                        process,
                        Stubs::new(text, plan, claimed)?,
                        &rows,
                        &mut site,
                        &mut stock,
                    )?;
                    stock.orders.push(order);
                    stock.essential.extend(is_essential.then(|| (order.key, text.code.clone())));
                }
                Ok(())
            };
            let outcome = plan.map_err(|Cause(why)| anyhow!(why)).and_then(|plan| add(&text, plan));
            if is_essential {
                report(process.pid, &text.code, outcome.map_err(Cause::of), log);
            }
        }
        stock.header.files = stock.orders.len() as u32;
        Ok(stock)
    }
}

impl Stock {
    pub fn is_empty(&self) -> bool {
        self.orders.is_empty()
    }
}
