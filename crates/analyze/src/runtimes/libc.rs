//! glibc and musl.

use holdup_trace::OwnerLayout::{self, GlibcMutex, GlibcRwlock, MutexWord};
use holdup_trace::{Frame, FutexOp, SIGNAL_RETURN};

use super::kind::LockKind::*;
use super::primitive::{Primitive, Word, plain};
use super::table::{NOTHING, Runtime, Sleep, starts};

const PRELOADED: &str = "libholdup-hold.so";
const GLIBC: [&str; 4] = ["libc.so.6", "libc-2", "libpthread.so.0", "libpthread-2"];
/// The call, and the futex under it.
const USUAL_DEPTH: usize = 2;
const JOIN: Primitive = Primitive { owners: &[OwnerLayout::Join], ..plain(Join) };

pub const LIBC: Runtime = Runtime {
    modules: &["libc.so", "libc-", "libpthread", "ld-", "libgcc_s", "[vdso]", PRELOADED],
    functions: &[
        "__",
        "pthread_",
        "futex_wa",
        "sem_wait",
        "sem_timedwait",
        "sem_post",
        SIGNAL_RETURN,
    ],
    primitives: &[
        ("pthread_mutex_", plain(Mutex)),
        ("lll_lock_wait", plain(Mutex)),
        ("mtx_lock", plain(Mutex)),
        ("mtx_timedlock", plain(Mutex)),
        ("__lockfile", plain(Mutex)),
        ("pthread_rwlock_rdlock", plain(ReadLock)),
        ("pthread_rwlock_timedrdlock", plain(ReadLock)),
        ("pthread_rwlock_clockrdlock", plain(ReadLock)),
        ("pthread_rwlock_wrlock", plain(WriteLock)),
        ("pthread_rwlock_timedwrlock", plain(WriteLock)),
        ("pthread_rwlock_clockwrlock", plain(WriteLock)),
        ("pthread_spin_lock", plain(Spinlock)),
        ("sem_wait", plain(Semaphore)),
        ("sem_timedwait", plain(Semaphore)),
        ("sem_clockwait", plain(Semaphore)),
        ("pthread_once", plain(Once)),
        ("pthread_cond_", plain(Condvar)),
        ("cnd_wait", plain(Condvar)),
        ("cnd_timedwait", plain(Condvar)),
        ("pthread_barrier_", plain(Barrier)),
        ("pthread_join", JOIN),
        ("pthread_timedjoin", JOIN),
        ("pthread_clockjoin", JOIN),
        ("thrd_join", JOIN),
    ],
    refine,
    wakes_one: &["signal", "sem_post", "unlock"],
    ..NOTHING
};

fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    let is_glibc = sleep.near.first().is_some_and(|it| starts(it.module_name(), &GLIBC))
        || sleep.is_near("__futex_abstimed")
        || sleep.is_near("lll_lock_wait");
    let is_musl = sleep.near.iter().any(|it| starts(it.function, &["__timedwait"]));
    let (op, expects_two) = sleep.call.map(|it| (it.op, it.expects_two)).unzip();
    // glibc waits for a condition with a bitset, and then retakes the mutex without.
    let is_glibcs_mutex_call = op == Some(FutexOp::Wait) && expects_two == Some(true);
    let is_pthread = ["pthread_mutex_", "pthread_cond_", "mtx_"].iter().any(|it| sleep.is_near(it));
    let mutex = Primitive { owners: &[GlibcMutex, MutexWord], ..plain(Mutex) };
    match primitive.kind {
        _ if op == Some(FutexOp::LockPi) => mutex,
        Condvar if is_glibcs_mutex_call && is_glibc && sleep.function.contains("cond") => mutex,
        Mutex if is_musl => Primitive { word: Word::After(4), owners: &[MutexWord], ..primitive },
        Mutex if is_pthread && !sleep.function.contains("::") => mutex,
        ReadLock | WriteLock if is_glibc && sleep.function.contains("pthread_") => {
            Primitive { word: Word::GlibcRwlock, owners: &[GlibcRwlock], ..primitive }
        }
        // A static program without names.
        Futex if is_glibcs_mutex_call && !is_glibc => {
            Primitive { owners: &[GlibcMutex], ..primitive }
        }
        _ => primitive,
    }
}

/// How many of the innermost frames are glibc's, beyond those that a wait has always had. Its newer
/// versions have more, for a call that can be cancelled.
pub fn surplus_depth(frames: &[Frame]) -> usize {
    let own = frames.iter().take_while(|it| starts(it.module_name(), &GLIBC));
    own.filter(|it| !it.inlined).count().saturating_sub(USUAL_DEPTH)
}

/// It is in the library that `--hold` adds.
pub fn is_preloaded(frame: &Frame) -> bool {
    frame.module_name() == Some(PRELOADED)
}
