//! Every number that a judgement rests on, and every limit on memory, with its reason.

const US: u64 = 1000;
const MS: u64 = 1000 * US;

// What is one wait.

/// A waiter that loses the race is asleep again within this much running, spinning included.
pub const RETRY_NS: u64 = 100 * US;
/// One that tries a file lock again makes several system calls on the way, or is interpreted.
pub const FILE_RETRY_NS: u64 = 2 * MS;
/// One call wakes all waiters for a signal, each within this time of the last.
pub const BROADCAST_NS: u64 = 100 * US;
/// A primitive is within this many calls of its system call, unless all between are a library's.
pub const PRIMITIVE_DEPTH: usize = 6;
/// An allocator that is linked in takes its lock within this many frames of `malloc`.
pub const ALLOCATOR_DEPTH: usize = 24;

// What is a lock, where names do not say. A share is one part in so many.

/// The share of a word's releases that come from its own waiters. Slow holders seldom wait.
pub const WAITERS_SHARE: u64 = 10;
/// The same among threads with a word each. It is higher, as a pool's workers wake each other too.
pub const PEERS_SHARE: u64 = 3;
/// Woken threads that leave the rest of the queue asleep, as a share of those that pass it on.
/// A fair lock has none. One that can be snatched has some, since others do the waking then.
pub const FAIR_DEFAULTS_SHARE: u64 = 10;
pub const SNATCHED_DEFAULTS_SHARE: u64 = 2;
/// The share of waits that find a queue, and have a new waker. Partners who take turns have none.
pub const CROWD_SHARE: u64 = 10;
/// Rust's mutexes and condition variables sleep alike, and a condition's counter passes 2 once.
pub const MUTEX_SLEEPS: u64 = 3;
/// A sleep this long marks a phase in a thread's work, and a wait this long is a stall.
pub const LONG_SLEEP_NS: u64 = 20 * MS;
/// A thread that does not sleep reaches a lock this soon after it is taken. Python switches in 5.
pub const REACH_NS: u64 = 10 * MS;
/// Stalls that begin just as another thread starts a phase: the odds against chance, in bits, that
/// one must have to count, and that all must have together.
pub const BITS_OF_A_COINCIDENCE: u32 = 2;
pub const BITS_OF_ALL_COINCIDENCES: u32 = 5;

// What is spinning.

/// A sample this close to a sleep is of the way into or out of it.
pub const NEAR_SLEEP_NS: u64 = 15 * US;
/// So is any in a briefer run than this, which the sample itself has stretched.
pub const BRIEF_RUN_NS: u64 = 100 * US;
/// A spin loop's instructions are this close together.
pub const LOOP_BYTES: u64 = 24;
/// Nameless code this close together is taken for one function.
pub const NAMELESS_FUNCTION_BYTES: u64 = 64;
/// Fewer samples of spinning, among the locks of one kind and function, are chance.
pub const MIN_SPINS: u64 = 3;
/// Every busy mutex has some futex calls that fail. Under this share of its sleep, they are no storm.
pub const MIN_SPIN_SHARE: u64 = 5;

// What is a class of locks.

/// A guard's constructor calls a method that calls a function, and so on.
pub const MAX_WRAPPERS: usize = 5;
/// With this many waits for each of its locks, a group has had the chance to show all its sites.
pub const WAITS_TO_SETTLE: u64 = 4;
/// A futex word lies this close after the start of its lock.
pub const LOCK_BYTES: u64 = 56;

// What names a wait's object.

/// One of the objects at a site stands for all if it has this percentage of their waiting.
pub const MAIN_OBJECT_PERCENT: u64 = 90;
pub const MAX_WORST_OBJECTS: usize = 5;
/// With more than this in one folder or at one site, they go by the name of their group.
pub const FEW_OBJECTS: usize = 8;

// What is an idle site, and a request.

/// A thread that has waited in a function is a peer for this many wakeups that it gives there.
pub const PEER_CREDIT: u8 = 8;
/// A poll that has timed out this often, and has never had an event, is a sleep.
pub const TIMEOUTS_OF_A_SLEEP: u64 = 3;
/// A client that paces itself makes at most this many calls between two sleeps.
pub const CALLS_A_ROUND: u64 = 20;
/// Waits for data that are this brief may be for replies.
pub const QUICK_REPLY_NS: u64 = 2 * MS;
/// This many waits for data to each wait for a connection or a job may be a loop of their own.
pub const INNER_LOOP: u64 = 4;
/// A thread that is starting up waits no more often than this at one site, as for its settings.
pub const PRELUDE_WAITS: u64 = 8;
/// Whether briefer waits are idle makes no difference to speak of.
pub const UNSURE_NS: u64 = 5 * MS;
/// A loop is within this many working frames of its thread's start.
pub const SHALLOW: usize = 2;
/// A wait this many working frames deeper than a sibling's is in a turn, though no turn was seen.
pub const STUCK_DEPTH: usize = 4;
/// This many threads that end after one connection show a thread for each.
pub const MIN_SPAWNED: usize = 10;
/// Fewer turns that a pipe or another role began are no stream of requests.
pub const MIN_TURNS: u64 = 20;
/// A role that is given this share of another's requests serves them too.
pub const HANDED_SHARE: u64 = 10;
pub const MAX_HANDOFFS: usize = 4;
/// A pool has several holders at once: at least this often, and at this share of its releases.
pub const MIN_OVERLAPS: u64 = 3;
pub const OVERLAPS_SHARE: u64 = 20;
/// With fewer visits, a new plan is cheap enough to make for each new one.
pub const FEW_VISITS: usize = 200;
/// A pass that has misjudged this share of the waits is run again.
pub const MISLED_SHARE: u64 = 500;
/// Fewer samples say little of where many short runs were.
pub const MIN_SAMPLES: u64 = 10;
/// Running this long has a sample as often as not.
pub const SAMPLED_RUN_NS: u64 = 5 * MS;
/// Running this long without one was the hypervisor's.
pub const UNSAMPLED_RUN_NS: u64 = 20 * MS;
/// A function stands for the samples if it has this percentage of them.
pub const COMMON_PERCENT: u64 = 75;
/// The functions that name a stretch of running.
pub const TRAIL: usize = 3;

// Which request a call is for.

/// A loop gives a connection that has come free to the next call within this time.
pub const REUSE_NS: u64 = 2 * MS;
/// So many of the requests that a thread has just read are looked at for a call's name.
pub const MAX_SEARCHED: usize = 32;

// What is harmful, idle or hung.

/// Waits for a signal that average this long, and a large share of the recording, are for the end of
/// a whole job.
pub const WHOLE_JOB_NS: u64 = 100 * MS;
/// An idle thread spends less than this share of its life on anything but waiting for an event.
pub const IDLE_SHARE: u64 = 50;
/// A thread that has not slept for this long, and for half of the recording, is told of.
pub const BUSY_NS: u64 = 250 * MS;
/// Another thread than its owner can release a mutex, so a shorter wait is no sign of a hang.
pub const PATIENCE_NS: u64 = 250 * MS;
/// A wait that is this many times as long as any that ended is no longer just a long hold.
pub const STUCK_FACTOR: u64 = 2;
/// All threads of a process that is killed are woken within this time.
pub const KILL_NS: u64 = 1000 * MS;

// What is a finding.

/// A source must take this share of some jobs' time.
pub const LARGE_SHARE: f64 = 0.25;
/// What has less than this share is not worth a word.
pub const SMALL_SHARE: f64 = 0.05;
/// Any program loses this much now and then, as when it first runs some code.
pub const LEAST_LOSS_NS: u64 = 50 * MS;
/// A user feels a single delay from this long on. A busy machine's time slices are briefer.
pub const STALL_NS: u64 = 10 * MS;
/// Requests' stalls count from this much in all, if that is so many times the usual request.
pub const LEAST_STALLS_NS: u64 = 2 * STALL_NS;
pub const LONE_FACTOR: u64 = 100;
/// A usual job that takes this long is slow, unless `--slow` says otherwise.
pub const SLOW_NS: u64 = 50 * MS;
/// A job's own work sets it apart if that takes this many times as long as the usual job.
pub const RARE_FACTOR: u64 = 10;
/// A request that makes one call so many times could make it once for all.
pub const MANY_CALLS: u64 = 24;
/// Starting a program takes up to this long, so a briefer step of a command is no loss.
pub const LEAST_STEP_NS: u64 = 250 * MS;
/// Threads that are woken more often than this are at work. Runtimes' timers are slower.
pub const BRIEFEST_HEARTBEAT_NS: u64 = 10 * MS;

/// What stalls must come to, as shares of the recording's duration, where there are no requests to
/// tell the slowest of.
pub struct Noise {
    /// For the goroutines that serve requests.
    pub handlers: f64,
    /// For work that nobody is known to wait for.
    pub background: f64,
}

pub const NOISE: Noise = Noise { handlers: 0.01, background: 0.1 };

/// The threads that are running or runnable: at most in a step that runs alone, and at least in the
/// rest of a command that could do more at once.
pub const SINGLE_READY: f64 = 1.3;
pub const SEVERAL_READY: f64 = 1.5;
/// Long work is bound to be preempted. That is the fault only if it adds this many times as much.
pub const MAX_STRETCH: u64 = 3;

// What a finding is called, and what the reports fold away. None of these admits one.

/// A pattern is named if it has this share of a lock's waiting. Two at most can.
pub const PATTERN_SHARE: f64 = 0.35;
/// A convoy is so many threads taking so many turns.
pub const CONVOY_THREADS: usize = 3;
pub const CONVOY_WAITS: u64 = 40;
/// Nice values this far apart give one thread three times the other's CPU time.
pub const INVERSION: i16 = 5;
/// One part in so many is a trifle: of the worst turn's loss, of the running, or of the duration.
pub const TRIFLE_SHARE: u64 = 100;
/// A kernel spinlock that costs less than this, or a trifle of the duration, is not worth a row.
pub const SLIGHT_SPINS_NS: u64 = MS;
/// Under a budget, a critical path is refused if more than one part in so many is unknown.
pub const VAGUE_PATH_SHARE: u64 = 10;

// What is a wakeup for nothing.

/// Going to sleep and coming back takes about half of this.
pub const FUTILE_NS: u64 = 40 * US;
/// An interrupt can make a round look longer than that. Work takes longer still.
pub const WORK_NS: u64 = 5 * FUTILE_NS;
/// A longer sleep is a timer's job, and costs next to nothing.
pub const MAX_POLL_NS: u64 = 20 * MS;
/// One call wakes a herd, so its caller runs no more than this between two of them.
pub const SAME_CALL_NS: u64 = 20 * US;
/// A herd has at least this many before the member that is counted.
pub const HERD: usize = 2;
/// The share of wakeups at a site that are a herd's. A quick client wakes threads in a row at times.
pub const HERD_SHARE: u64 = 3;
/// Fewer in all, or in a second, cost nothing to speak of.
pub const MIN_FUTILE: u64 = 300;
pub const MIN_FUTILE_A_SECOND: u64 = 200;
/// What a switch is taken to cost, its wakeup included.
pub const SWITCH_NS: u64 = 2 * US;
/// Switching is worth telling of from so many in all, at twice so many a second.
pub const MANY_SWITCHES: u64 = 5000;
/// A thread that sleeps once in this time is not pacing its work, whatever it then does.
pub const FRANTIC_NS: u64 = 250 * US;
/// Slower, it is polling if it finds work this often after rounds of none. A thread that only
/// paces itself has rounds that are all alike.
pub const MIN_REWARDS: u64 = 5;

/// The futile rounds of polling to each that finds work.
pub struct Rounds {
    pub fewest: u64,
    pub most: u64,
    /// The same where the work showed by more than the time that it took.
    pub most_if_sure: u64,
}

pub const ROUNDS_A_REWARD: Rounds = Rounds { fewest: 3, most: 15, most_if_sure: 200 };

// What `diff` takes for noise: less than this in a second, this in all, or this percentage.

pub const NOISE_NS_PER_S: u64 = 10 * MS;
pub const NOISE_NS: u64 = 10 * MS;
pub const NOISE_PERCENT: f64 = 10.0;
/// The same for the mean or median request, and for the 99th percentile: a time, and a percentage.
pub const REQUEST_NOISE: [(u64, u64); 2] = [(100 * US, 25), (10 * MS, 33)];

// Limits, which keep memory from growing with the events.

/// Locks that are told apart, without and with a name. Each takes some kilobytes.
pub const MAX_NAMELESS_LOCKS: usize = 50_000;
pub const MAX_LOCKS: usize = 60_000;
/// The entries of a track that are exact.
pub const MAX_RECENT: usize = 192;
/// The chains that a merged stretch keeps. The rest of it is unknown.
pub const MAX_PARTS: usize = 32;
/// A wait with more parts than this loses their order, bar those over twice the mean of so many.
pub const MAX_ORDERED: usize = 8;
/// The most waits that one stands for. Only a damaged trace has more.
pub const MAX_WEIGHT: u32 = 1024;
/// What a sample is worth when the lightest parts are dropped.
pub const SAMPLE_NS: u64 = MS;
/// A longer chain keeps its first steps and its root.
pub const MAX_STEPS: u8 = 12;
/// Past the first, chains that differ only in their later threads are one. Past the second, new
/// ones end in unknown.
pub const MAX_EXACT_NODES: usize = 1 << 19;
pub const MAX_NODES: usize = 1 << 20;
/// The longest single waits that are listed.
pub const MAX_STALLS: usize = 10;
/// Of a role's turns: those that are kept of each doubling of the duration, and of the slowest,
/// usually and at most.
pub const MAX_SAMPLED_TURNS: usize = 256;
pub const MAX_SLOWEST: usize = 20;
pub const MAX_LISTED_TURNS: usize = 1000;
/// Of one request: the legs of its way, the chains in each, and the kinds of its calls.
pub const MAX_LEGS: usize = 128;
/// Of one request's waterfall: the stretches in each tier, and the tiers.
pub const MAX_STOPS: usize = 5000;
pub const MAX_TIERS: usize = 8;
/// Of one thread: the requests that it has read and not acted on, and its long stints in a row.
pub const MAX_READY: usize = 4096;
pub const MAX_STINTS: usize = 64;
/// Of one process: the latest calls that no request is known to have made.
pub const MAX_ORPHANS: usize = 64;
/// The most requests and calls that lead from a client to one of them.
pub const MAX_ANCESTORS: usize = 64;
/// The summary of a command that is one process has no critical path past so many switches.
pub const MAX_WALKED_SWITCHES: u64 = 1 << 20;
/// The places in a role's turns that are looked into for findings.
pub const MAX_DELAYS: usize = 16;
/// How far events are held back to place a return to a CPU that the kernel did not report. An alarm
/// can be late by as much. Of a longer run, its waiters learn only what samples show.
pub const LOOKAHEAD_NS: u64 = 250 * MS;
pub const LOOKAHEAD_EVENTS: usize = 50_000;
/// An alarm that knows this many steps and chains starts afresh.
pub const MAX_ALARM_ENTRIES: usize = 100_000;
/// A trail sums up its latest pieces when it has this many.
pub const MAX_LOOSE_PIECES: u32 = 4096;
/// A timeline shows the critical path in about this many stretches at most.
pub const MAX_MARKS: u64 = 20_000;
/// The processes on it whose removal is played through.
pub const MAX_SAVINGS: usize = 10;

/// A call that is on a stack more often than this is a recursion, whose depth makes no other site.
pub const RECURSION: usize = 12;

// Coroutines.

/// A pool's own function is among so many frames above the runtime's.
pub const POOL_DEPTH: usize = 3;
/// A thread's wakeup is taken for the cause of a coroutine's that follows within this time.
pub const RELAY_NS: u64 = 2 * MS;
/// So many that have each waited so long are a pile, if few such waits end.
pub const PILE_SIZE: usize = 10;
pub const PILED_NS: u64 = 500 * MS;
pub const PILE_FACTOR: usize = 4;
/// A goroutine may receive from a timer. Most of those are shorter than this.
pub const LONG_TIMEOUT_NS: u64 = 30_000 * MS;
/// Of one coroutine, those whose end it awaits. Of all, the calls that no request has claimed yet.
pub const MAX_CHILDREN: usize = 256;
pub const MAX_ERRANDS: usize = 1 << 16;
/// On the timeline.
pub const MAX_COROUTINE_LANES: usize = 200;
