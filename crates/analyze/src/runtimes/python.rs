//! CPython.

use holdup_trace::Frame;

use super::kind::LockKind::*;
use super::primitive::{Primitive, Word, named, parked, plain};
use super::table::{NOTHING, Runtime, Sign, Sleep, starts, unseen};

const GIL: Primitive = Primitive {
    word: Word::InVariable,
    polls: true,
    ..named(
        Mutex,
        "GIL",
        "run the computing in several processes, or in native code that releases the GIL",
    )
};

pub const PYTHON: Runtime = Runtime {
    functions: &["_PySemaphore_", "_PyParkingLot_", "_PyMutex_", "lock_PyThread_"],
    built_on: &[
        // From 3.13 on, each waiter has a semaphore on its stack.
        ("_PyParkingLot_Park", parked(Semaphore)),
        ("_PySemaphore_Wait", parked(Semaphore)),
        ("PyThread_acquire_lock", Primitive { name: Some("threading.Lock"), ..plain(Semaphore) }),
    ],
    refine,
    unseen: &[(
        unseen("asyncio", "async tasks", "`python -m asyncio pstree` (3.14) or aiomonitor"),
        &[Sign::Module("_asyncio.")],
    )],
    ..NOTHING
};

/// The function that takes the GIL has no symbol in a stock Python, but the variable has. A thread
/// waits for the GIL with a timeout. Its other waits there are for a handover to end.
fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    let variable = sleep.call.and_then(|call| sleep.tables.futex(call.futex)?.variable.as_ref());
    match variable.is_some_and(|it| it.name == "_PyRuntime") {
        true if sleep.is_near("pthread_cond_timedwait") => GIL,
        true => Primitive { word: Word::Handover, ..GIL },
        false if is_in_queue(sleep.frames) && primitive.kind == Semaphore => plain(Condvar),
        false => primitive,
    }
}

/// The interpreter's nameless inner functions tell a user nothing.
pub fn is_interpreter(module: Option<&str>) -> bool {
    starts(module, &["python", "libpython"])
}

/// `queue.SimpleQueue`, which thread pools take their jobs from, is built on a lock.
pub fn is_in_queue(frames: &[Frame]) -> bool {
    let mut own = frames.iter().take_while(|it| !starts(it.function, &["_PyEval_"]));
    own.any(|it| starts(it.module_name(), &["_queue."]) || starts(it.function, &["_queue_Simple"]))
}
