//! What a futex belongs to, told from the frames above the call.

use holdup_trace::{Frame, FutexCall, FutexOp, StackId, Tables};
use rustc_hash::FxHashMap;

use super::LockKind::{self, *};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Primitive {
    pub kind: LockKind,
    pub word: Word,
    /// It wakes itself now and then to look at the lock, so a timeout does not end a wait.
    pub polls: bool,
    /// The runtime's own lock has this name, whoever takes it.
    pub name: Option<&'static str>,
}

/// How a futex word leads to its lock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Word {
    /// The lock starts this many bytes before it.
    After(u64),
    /// One of the two at 8 and 12 bytes in glibc's read/write lock.
    GlibcRwlock,
    /// One of the many in the variable that is the lock.
    InVariable,
    /// The same, but it only sees a handover through: its waker releases nothing.
    Handover,
    /// It is the thread's own, and says nothing of the lock.
    Parked,
}

pub(super) const fn plain(kind: LockKind) -> Primitive {
    Primitive { kind, word: Word::After(0), polls: false, name: None }
}

const fn parked(kind: LockKind) -> Primitive {
    Primitive { word: Word::Parked, ..plain(kind) }
}

const fn named(kind: LockKind, name: &'static str) -> Primitive {
    Primitive { name: Some(name), ..plain(kind) }
}

const MONITOR: Primitive = Primitive { polls: true, ..parked(Mutex) };
const ARENA: Primitive = named(Mutex, "malloc arena");
const GIL: Primitive =
    Primitive { kind: Mutex, word: Word::InVariable, polls: true, name: Some("GIL") };
pub(super) const PYTHON_LOCK: &str = "threading.Lock";
/// The variable that holds the GIL. The function that takes it has no symbol in a stock Python.
const PYTHON_STATE: &str = "_PyRuntime";

/// By a part of a function's name. The innermost frame that matches decides.
const PRIMITIVES: &[(&str, LockKind)] = &[
    ("pthread_mutex_", Mutex),
    ("lll_lock_wait", Mutex),
    ("mtx_lock", Mutex),
    ("mtx_timedlock", Mutex),
    ("__lockfile", Mutex),
    ("Mutex::lock_contended", Mutex),
    ("Mutex>::lock_contended", Mutex),
    ("Mutex::spin", Mutex),
    ("Mutex>::spin", Mutex),
    ("pthread_rwlock_rdlock", ReadLock),
    ("pthread_rwlock_timedrdlock", ReadLock),
    ("pthread_rwlock_clockrdlock", ReadLock),
    ("::read_contended", ReadLock),
    ("pthread_rwlock_wrlock", WriteLock),
    ("pthread_rwlock_timedwrlock", WriteLock),
    ("pthread_rwlock_clockwrlock", WriteLock),
    ("::write_contended", WriteLock),
    ("pthread_spin_lock", Spinlock),
    ("sem_wait", Semaphore),
    ("sem_timedwait", Semaphore),
    ("sem_clockwait", Semaphore),
    ("pthread_once", Once),
    ("call_once_slow", Once),
    ("__cxa_guard_acquire", Once),
    ("::Once::call", Once),
    ("::Once>::call", Once),
    ("pthread_cond_", Condvar),
    ("cnd_wait", Condvar),
    ("cnd_timedwait", Condvar),
    ("Condvar::wait", Condvar),
    ("Condvar>::wait", Condvar),
    ("thread::park", Condvar),
    ("Thread::park", Condvar),
    ("Thread>::park", Condvar),
    ("Parker::park", Condvar),
    ("Parker>::park", Condvar),
    ("_M_futex_wait_until", Condvar),
    ("__atomic_wait", Condvar),
    ("runtime.futex", Condvar),
    ("mpmc::", Condvar),
    ("crossbeam_channel::", Condvar),
    ("pthread_barrier_", Barrier),
    ("GOMP_barrier", Barrier),
    ("_barrier_wait_end", Barrier),
    ("pthread_join", Join),
    ("pthread_timedjoin", Join),
    ("pthread_clockjoin", Join),
    ("thrd_join", Join),
];

/// What is built on one of the above, and overrules it. The innermost frame that matches decides.
const BUILT_ON: &[(&str, Primitive)] = &[
    ("RawMutex::lock_slow", parked(Mutex)),
    ("RawMutex>::lock_slow", parked(Mutex)),
    ("::lock_shared_slow", parked(ReadLock)),
    ("::lock_upgradable_slow", parked(ReadLock)),
    ("::lock_exclusive_slow", parked(WriteLock)),
    ("::wait_for_readers", parked(WriteLock)),
    ("::call_once_slow", parked(Once)),
    ("::wait_until_internal", parked(Condvar)),
    ("ObjectMonitor::EnterI", MONITOR),
    ("ObjectMonitor::enter", MONITOR),
    ("ObjectMonitor::ReenterI", MONITOR),
    ("ObjectMonitor::reenter_internal", MONITOR),
    ("ObjectMonitor::wait", parked(Condvar)),
    ("Unsafe_Park", parked(Futex)),
    ("PyThread_acquire_lock", named(Semaphore, PYTHON_LOCK)),
    ("std::sync::barrier::", plain(Barrier)),
];

/// Java parks for locks and for everything else alike, and only its own frames tell which. A JIT
/// can name those as late as its exit. The first row that any frame matches decides.
const JAVA_PARKS: &[(&str, LockKind)] = &[
    ("$ConditionObject.await", Condvar),
    ("$ReadLock.", ReadLock),
    ("StampedLock.acquireRead", ReadLock),
    ("$WriteLock.", WriteLock),
    ("StampedLock.acquireWrite", WriteLock),
    ("concurrent.locks.ReentrantLock", Mutex),
    ("concurrent.Semaphore.", Semaphore),
    ("concurrent.CountDownLatch.", Barrier),
    ("concurrent.FutureTask.", Join),
    ("concurrent.CompletableFuture", Join),
    ("concurrent.ForkJoinPool.", Condvar),
    ("concurrent.SynchronousQueue", Condvar),
    ("concurrent.LinkedTransferQueue", Condvar),
];

const ALLOCATORS: [&str; 9] = [
    "malloc",
    "free",
    "cfree",
    "calloc",
    "realloc",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "malloc_trim",
];

/// A primitive is never further than this from its system call. A frame further out is a
/// caller, such as the `pthread_once` whose initialiser takes a lock of its own.
const MAX_DEPTH: usize = 6;
const GLIBC: [&str; 4] = ["libc.so.6", "libc-2", "libpthread.so.0", "libpthread-2"];

/// The operation, and whether it expected the word to be 2.
type How = (FutexOp, bool);

/// Remembers the answer for each stack.
#[derive(Default)]
pub(crate) struct Primitives {
    known: FxHashMap<(Option<StackId>, Option<How>), Primitive>,
}

impl Primitives {
    pub fn of(
        &mut self,
        call: Option<FutexCall>,
        stack: Option<StackId>,
        tables: &Tables,
    ) -> Primitive {
        let variable = call.and_then(|call| tables.futex(call.futex)?.variable.as_ref());
        if variable.is_some_and(|it| it.name == PYTHON_STATE) {
            return python_state(stack, tables);
        }
        let how = call.map(|call| (call.op, call.expects_two));
        *self.known.entry((stack, how)).or_insert_with(|| classify(how, &near(stack, tables)))
    }
}

/// A thread waits for the GIL with a timeout. Its other waits there are for a handover to end.
fn python_state(stack: Option<StackId>, tables: &Tables) -> Primitive {
    let is_timed = tables
        .frames(stack)
        .take(MAX_DEPTH)
        .any(|it| it.function.is_some_and(|it| it.contains("pthread_cond_timedwait")));
    if is_timed { GIL } else { Primitive { word: Word::Handover, ..GIL } }
}

fn near(stack: Option<StackId>, tables: &Tables) -> Vec<Frame<'_>> {
    let mut depth = 0;
    let is_near = |frame: &Frame| {
        depth += usize::from(!frame.inlined && !crate::sites::is_preloaded(frame));
        depth <= MAX_DEPTH
    };
    tables.frames(stack).take_while(is_near).collect()
}

fn innermost<'f, 'a, T: Copy>(
    frames: &'f [Frame<'a>],
    table: &[(&str, T)],
) -> Option<(T, &'f Frame<'a>)> {
    frames.iter().find_map(|frame| {
        let function = frame.function?;
        table.iter().find(|(part, _)| function.contains(part)).map(|(_, it)| (*it, frame))
    })
}

fn classify(how: Option<How>, frames: &[Frame]) -> Primitive {
    let is_in_glibc = |frame: &Frame| {
        frame.module_name().is_some_and(|it| GLIBC.iter().any(|name| it.starts_with(name)))
    };
    let has = |function| frames.iter().any(|it| it.function == Some(function));
    let is_glibc = frames.first().is_some_and(is_in_glibc)
        || frames.iter().any(|it| it.function.is_some_and(|it| it.starts_with("__futex_abstimed")));
    let is_musl = has("__timedwait") || has("__timedwait_cp");
    let (kind, function) = innermost(frames, PRIMITIVES)
        .map_or((Futex, ""), |(kind, it)| (kind, it.function.unwrap_or_default()));
    // glibc waits for the condition with a bitset, and then retakes the mutex without.
    let kind = match how {
        Some((FutexOp::LockPi, _)) => Mutex,
        Some((FutexOp::Wait, true)) if kind == Condvar && is_glibc && function.contains("cond") => {
            Mutex
        }
        _ => kind,
    };
    // What is built on a condition variable also takes its mutex, which is another lock.
    if let (Condvar | Semaphore | Futex | Once, Some((built, _))) =
        (kind, innermost(frames, BUILT_ON))
    {
        return built;
    }
    let allocates = || {
        let library = frames.iter().take_while(|it| it.module == frames[0].module);
        library
            .filter_map(|it| it.function)
            .any(|it| ALLOCATORS.contains(&it.trim_start_matches("__libc_")))
    };
    let word = match kind {
        Mutex | Futex if !function.contains("pthread_") && allocates() => return ARENA,
        ReadLock | WriteLock if is_glibc && function.contains("pthread_") => Word::GlibcRwlock,
        WriteLock if function.ends_with("write_contended") => Word::After(4),
        Mutex if is_musl => Word::After(4),
        _ => Word::After(0),
    };
    Primitive { word, ..plain(kind) }
}

/// What a thread that Java has parked waits for, if its frames have names.
pub(super) fn java_park(stack: StackId, tables: &Tables) -> Option<LockKind> {
    let functions: Vec<_> = tables.frames(Some(stack)).filter_map(|frame| frame.function).collect();
    let own = functions.iter().skip_while(|it| !it.contains("Unsafe_Park")).skip(1);
    let library: Vec<_> = own
        .take_while(|it| {
            it.contains("java.util.concurrent.")
                || it.contains("jdk.internal.")
                || **it == "Interpreter"
        })
        .collect();
    JAVA_PARKS
        .iter()
        .find(|(part, _)| library.iter().any(|it| it.contains(part)))
        .map(|(_, kind)| *kind)
}
