//! The thread that names frames and writes the trace.
//!
//! Reading debug information can take seconds and a disk can stall. Neither must keep the
//! collector from the rings, so it hands over orders and encoded events through a queue.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use holdup_stacks::{Namer, Order, Orders};
use holdup_trace::{EventBatch, Writer};

/// Chunks that can wait to be written: 64 MiB of events. Past that the rings fill, and count it.
const QUEUE_LENGTH: usize = 256;

pub struct TraceWriter {
    queue: SyncSender<(Vec<Order>, EventBatch)>,
    thread: JoinHandle<io::Result<File>>,
    submitted: u64,
    written: Arc<AtomicU64>,
}

impl TraceWriter {
    pub fn start(file: File, debug_dirs: Vec<PathBuf>) -> io::Result<Self> {
        let mut writer = Writer::new(file)?;
        let (queue, inbox) = sync_channel::<(Vec<Order>, EventBatch)>(QUEUE_LENGTH);
        let written = Arc::<AtomicU64>::default();
        let progress = written.clone();
        let thread = std::thread::Builder::new().name("holdup-writer".into()).spawn(move || {
            holdup_linux::run_in_background();
            let mut namer = Namer::new(debug_dirs);
            for (orders, events) in inbox {
                for order in orders {
                    namer.fulfil(order).try_for_each(|definition| writer.define(&definition))?;
                }
                writer.events(events)?;
                progress.fetch_add(1, Ordering::Release);
            }
            namer.revise().iter().try_for_each(|definition| writer.define(definition))?;
            writer.events(EventBatch::default())?;
            Ok(writer.into_inner())
        })?;
        Ok(Self { queue, thread, submitted: 0, written })
    }

    /// False if writing has failed. [`Self::finish`] says why.
    pub fn submit(&mut self, orders: &mut Orders, events: EventBatch) -> bool {
        self.submitted += 1;
        self.queue.send((orders.take(), events)).is_ok()
    }

    pub fn submitted(&self) -> u64 {
        self.submitted
    }

    /// How many of the batches that were submitted are in the file.
    pub fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    pub fn finish(self) -> io::Result<File> {
        drop(self.queue);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writing thread crashed")))
    }
}
