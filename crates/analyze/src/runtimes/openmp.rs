//! GCC's and LLVM's OpenMP. Their threads wait for each other at barriers, and seldom at a lock.

use super::kind::LockKind::*;
use super::primitive::{Primitive, named, plain};
use super::table::{NOTHING, Runtime, Sleep, starts};

const MODULES: &[&str] = &["libgomp", "libomp", "libiomp"];
const FUNCTIONS: &[&str] = &["GOMP_", "gomp_", "omp_set_", "omp_unset_", "__kmp"];
const LOCKS: [&str; 5] = ["critical", "atomic", "_lock", "mutex", "ordered"];

const BARRIER: Primitive = named(
    Barrier,
    "OpenMP barrier",
    "share the work out evenly (schedule(dynamic)), or set OMP_WAIT_POLICY=passive to spare the CPUs",
);

pub const OPENMP: Runtime =
    Runtime { modules: MODULES, functions: FUNCTIONS, files: &["/libgomp/"], refine, ..NOTHING };

/// Its inner functions have no names where it is stripped, so the call into it decides.
fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    let own = (sleep.library.iter())
        .filter(|it| starts(it.module_name(), MODULES) || starts(it.function, FUNCTIONS));
    let is_lock = |name: &str| LOCKS.iter().any(|it| name.contains(it));
    match primitive.kind {
        Futex | Condvar if own.clone().filter_map(|it| it.function).any(is_lock) => plain(Mutex),
        Futex | Condvar if own.clone().count() > 0 => BARRIER,
        _ => primitive,
    }
}
