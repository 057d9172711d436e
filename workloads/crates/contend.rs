//! What the Rust workloads share: one slow holder and two quick takers of a lock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

#[inline(never)]
fn slow<Guard>(take: impl Fn() -> Guard) {
    let _guard = take();
    sleep(Duration::from_millis(20));
}

#[inline(never)]
fn quick<Guard>(take: impl Fn() -> Guard) -> Duration {
    let before = Instant::now();
    let _guard = take();
    before.elapsed()
}

/// Prints the takers' waiting.
pub fn contend<A, B>(hold: impl Fn() -> A, take: impl Fn() -> B + Sync) {
    let (done, wait_ns) = (AtomicBool::new(false), AtomicU64::new(0));
    let work = || {
        while !done.load(Relaxed) {
            wait_ns.fetch_add(quick(&take).as_nanos() as u64, Relaxed);
            sleep(Duration::from_millis(1));
        }
    };
    scope(|threads| {
        threads.spawn(work);
        threads.spawn(work);
        for _ in 0..14 {
            slow(&hold);
            sleep(Duration::from_millis(2));
        }
        done.store(true, Relaxed);
    });
    println!("{{\"wait_ns\": {}}}", wait_ns.into_inner());
}
