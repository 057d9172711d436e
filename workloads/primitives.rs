//! primitives mutex|read|write: the standard library's locks.

#[path = "crates/contend.rs"]
mod contend;

use std::sync::{Mutex, RwLock};

use contend::contend;

struct Store {
    stock: Mutex<u64>,
    prices: RwLock<u64>,
}

static STORE: Store = Store { stock: Mutex::new(0), prices: RwLock::new(0) };

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("read") => contend(|| STORE.prices.write(), || STORE.prices.read()),
        Some("write") => contend(|| STORE.prices.read(), || STORE.prices.write()),
        _ => contend(|| STORE.stock.lock(), || STORE.stock.lock()),
    }
}
