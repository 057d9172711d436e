//! Go, whose threads sleep on a futex only for want of a goroutine to run. Its goroutines' own
//! waits are recorded as if they were on futexes.

use holdup_trace::{Frame, Language, Tables};

use super::cause::Cause;
use super::kind::LockKind::{self, *};
use super::primitive::{Primitive, Word, parked, plain};
use super::table::{NOTHING, Names, Runtime, Sign, Sleep, starts, unseen};

pub const GO: Runtime = Runtime {
    primitives: &[("runtime.futex", plain(Condvar))],
    refine,
    helpers: &["runtime.sysmon", "runtime.runqgrab", "runtime.osyield"],
    unseen: &[(
        unseen("Go", "goroutines", "`go tool pprof` on its mutex and block profiles"),
        &[Sign::UnfollowedGo],
    )],
    ..NOTHING
};

/// The standard library's packages, each with those below it.
#[rustfmt::skip]
const STANDARD: Names = &[
    "archive", "bufio", "bytes", "cmp", "compress", "container", "context", "crypto", "database",
    "debug", "embed", "encoding", "errors", "expvar", "flag", "fmt", "go", "hash", "html", "image",
    "index", "internal", "io", "iter", "log", "maps", "math", "mime", "net", "os", "path", "plugin",
    "reflect", "regexp", "runtime", "slices", "sort", "strconv", "strings", "sync", "syscall",
    "testing", "text", "time", "unicode", "unique", "vendor", "weak",
];

/// Those that a wait is made of.
const WAITING: Names = &["runtime.", "sync.", "internal/"];

const fn after(kind: LockKind, bytes: u64) -> Primitive {
    Primitive { word: Word::After(bytes), ..plain(kind) }
}

/// The first row decides whose every part is in some frame of the wait. A writer takes the mutex
/// that a read/write lock starts with, and then waits for the readers.
const WAITS: &[(Names, Primitive)] = &[
    (&["runtime.chansend"], plain(Channel)),
    (&["runtime.chanrecv"], after(Channel, 8)),
    (&["runtime.selectgo"], parked(Channel)),
    (&["notifyListWait"], plain(Condvar)),
    (&["(*RWMutex).RLock"], after(ReadLock, 12)),
    (&["(*RWMutex).Lock", "(*Mutex).lockSlow"], after(WriteLock, 4)),
    (&["(*RWMutex).Lock"], after(WriteLock, 8)),
    (&["(*Once).doSlow", "(*Mutex).lockSlow"], after(Once, 4)),
    (&["(*Mutex).lockSlow"], after(Mutex, 4)),
    (&["(*FD).writeLock"], plain(Mutex)),
    (&["(*WaitGroup).Wait"], plain(Join)),
];

/// Whatever is called from these, a request waits for.
const HANDLERS: Names = &[
    "net/http.serverHandler.ServeHTTP",
    "http2serverConn).runHandler",
    "http2.(*serverConn).runHandler",
    "grpc.(*Server).processUnaryRPC",
];

/// A stripped program has no names.
pub fn is_go(frames: &[Frame], tables: &Tables) -> bool {
    let module = frames.first().and_then(|it| it.module);
    tables.modules().any(|it| it.go && Some(&*it.path) == module)
}

fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    if !is_go(sleep.near, sleep.tables) {
        return primitive;
    }
    let own = sleep.frames.iter().take_while(|it| is_waiting(it)).filter_map(|it| it.function);
    let has = |part: &&str| own.clone().any(|it| it.contains(part));
    WAITS.iter().find(|it| it.0.iter().all(has)).map_or(plain(Condvar), |it| it.1)
}

/// Of a goroutine's wait that is on no word.
pub fn cause(innermost: &Frame) -> Option<Cause> {
    match innermost.function? {
        "time.Sleep" => Some(Cause::Sleep),
        "runtime.netpollblock" => Some(Cause::Socket),
        _ => None,
    }
}

pub fn is_waiting(frame: &Frame) -> bool {
    starts(frame.function, WAITING)
}

pub fn serves_request(frames: &[Frame]) -> bool {
    frames
        .iter()
        .filter_map(|it| it.function)
        .any(|name| HANDLERS.iter().any(|it| name.ends_with(it)))
}

/// A function in assembly can be in no package.
pub fn is_standard(frame: &Frame) -> bool {
    let path = frame.function.unwrap_or_default().split(['(', '[']).next().unwrap_or_default();
    let first = path.split_once('/').or(path.split_once('.'));
    frame.language == Language::Go && first.is_none_or(|it| STANDARD.contains(&it.0))
}
