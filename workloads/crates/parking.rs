//! parking mutex|read|write: the locks of the parking_lot crate.

mod contend;

use contend::contend;
use parking_lot::{Mutex, RwLock};

fn main() {
    let (stock, prices) = (Mutex::new(0), RwLock::new(0));
    match std::env::args().nth(1).as_deref() {
        Some("read") => contend(|| prices.write(), || prices.read()),
        Some("write") => contend(|| prices.read(), || prices.write()),
        _ => contend(|| stock.lock(), || stock.lock()),
    }
}
