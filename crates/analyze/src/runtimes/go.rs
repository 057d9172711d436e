//! Go, whose threads sleep on a futex only for want of a goroutine to run.

use holdup_trace::{Frame, Tables};

use super::kind::LockKind::*;
use super::primitive::{Primitive, plain};
use super::table::{NOTHING, Runtime, Sign, Sleep, unseen};

pub const GO: Runtime = Runtime {
    primitives: &[("runtime.futex", plain(Condvar))],
    refine,
    helpers: &["runtime.sysmon", "runtime.runqgrab", "runtime.osyield"],
    unseen: &[(
        unseen("Go", "goroutines", "`go tool pprof` on its mutex and block profiles"),
        &[Sign::Go, Sign::Function("runtime.futex")],
    )],
    ..NOTHING
};

/// A stripped program has no names.
pub fn is_go(frames: &[Frame], tables: &Tables) -> bool {
    let module = frames.first().and_then(|it| it.module);
    tables.modules().any(|it| it.go && Some(&*it.path) == module)
}

fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    if primitive.kind == Futex && is_go(sleep.near, sleep.tables) {
        plain(Condvar)
    } else {
        primitive
    }
}
