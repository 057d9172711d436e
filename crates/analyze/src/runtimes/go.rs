//! Go, whose threads sleep on a futex only for want of a goroutine to run.

use super::kind::LockKind::*;
use super::primitive::{Primitive, plain};
use super::table::{NOTHING, Runtime, Sign, Sleep, unseen};

pub const GO: Runtime = Runtime {
    primitives: &[("runtime.futex", plain(Condvar))],
    refine,
    unseen: &[(
        unseen("Go", "goroutines", "`go tool pprof` on its mutex and block profiles"),
        &[Sign::Go, Sign::Function("runtime.futex")],
    )],
    ..NOTHING
};

/// A stripped program has no names.
fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    let module = sleep.near.first().and_then(|it| it.module);
    let is_go = || sleep.tables.modules().any(|it| it.go && Some(&*it.path) == module);
    if primitive.kind == Futex && is_go() { plain(Condvar) } else { primitive }
}
