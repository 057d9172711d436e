//! A `std::sync::Mutex` held across a sleep.

use std::sync::Mutex;
use std::thread::{scope, sleep};
use std::time::Duration;

static TILL: Mutex<()> = Mutex::new(());

#[inline(never)]
fn count_cash() {
    let _guard = TILL.lock();
    sleep(Duration::from_millis(5));
}

fn main() {
    let work = || {
        for _ in 0..20 {
            count_cash();
            sleep(Duration::from_millis(1));
        }
    };
    scope(|threads| {
        threads.spawn(work);
        work();
    });
}
