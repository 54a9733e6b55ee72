//! One perf event, and the ring that it writes to.

use std::io;

use perf_event::data::Record;
use perf_event::{Builder, ReadFormat};

use super::Inbox;
use super::event::Event;

pub struct Ring {
    pub ring: perf_event::Sampler,
    /// As far as the ring has been able to say.
    lost: u64,
}

impl Ring {
    pub fn open(mut builder: Builder, bytes: usize) -> io::Result<Ring> {
        builder.wakeup_watermark(bytes / 4);
        // Linux 6.0 can tell of losses that no later record has reported yet.
        let event =
            (builder.clone().read_format(ReadFormat::LOST).build()).or_else(|_| builder.build())?;
        let ring = event.sampled(bytes).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
        Ok(Ring { ring, lost: 0 })
    }

    pub fn drain(&mut self, inbox: &mut Inbox) {
        while let Some(raw) = self.ring.next_record() {
            if let Some(event) = Event::switch(&raw) {
                inbox.add(event);
                continue;
            }
            match raw.parse_record() {
                Ok(Record::Lost(lost)) => self.lost += lost.lost,
                Ok(Record::Throttle(_)) => inbox.throttles += 1,
                Ok(parsed) => {
                    if let Some(event) = Event::new(&raw, parsed) {
                        inbox.add(event);
                    }
                }
                Err(_) => match Event::exiting(&raw) {
                    Some(event) => inbox.add(event),
                    None => self.lost += 1,
                },
            }
        }
    }

    pub fn lost(&mut self) -> u64 {
        self.ring.read_full().ok().and_then(|counter| counter.lost()).unwrap_or(0).max(self.lost)
    }
}
