//! The places in Go's runtime where a goroutine stops or is let go on.
//!
//! Each is a `call`. The kernel carries that out itself when a probe is on it, which is several
//! times as quick as stepping over another instruction. It is also past every fast path, and past
//! the stack check that would run a function's start twice.

use std::ops::Range;

use super::tables::{GoFrame, GoTables};
use crate::Module;
use crate::x86::calls::direct_calls;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    /// For a mutex, a wait group or their like.
    Semaphore,
    Send,
    Receive,
    Select,
    Timer,
    Condition,
    Network,
}

/// Each can be followed without the later ones, which a server passes more often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Locks,
    Channels,
    Network,
}

impl Wait {
    pub fn tier(self) -> Option<Tier> {
        CALLERS.iter().find(|it| it.2 == Deed::Sleeps(self)).map(|it| it.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    /// The operand is what the current goroutine waits on, if that has an address.
    Sleeps(Wait),
    /// The operand of these two is another goroutine.
    Wakes,
    Runs,
}

/// Where it is at the call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operand {
    InRax,
    AtRax,
    /// The first that a closure has captured, which is the call's argument on the stack.
    InClosure,
    /// The goroutine whose saved registers the call's argument on the stack points to.
    AroundSaved,
    /// So far above the stack pointer, where the calling function keeps its first argument.
    OnStack(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Hook {
    /// As the file numbers it.
    pub call: u64,
    pub tier: Tier,
    pub deed: Deed,
    pub operand: Operand,
}

/// In the order of attaching. Within a tier what ends a wait comes first, so that none is seen
/// without its end.
const CALLERS: [(Tier, &str, Deed); 15] = [
    (Tier::Locks, "runtime.semrelease1", Deed::Wakes),
    (Tier::Locks, "runtime.semacquire1", Deed::Sleeps(Wait::Semaphore)),
    (Tier::Channels, "runtime.send", Deed::Wakes),
    (Tier::Channels, "runtime.recv", Deed::Wakes),
    (Tier::Channels, "runtime.closechan", Deed::Wakes),
    (Tier::Channels, "runtime.goroutineReady", Deed::Wakes),
    (Tier::Channels, "runtime.chansend", Deed::Sleeps(Wait::Send)),
    (Tier::Channels, "runtime.chanrecv", Deed::Sleeps(Wait::Receive)),
    (Tier::Channels, "runtime.selectgo", Deed::Sleeps(Wait::Select)),
    (Tier::Channels, "time.Sleep", Deed::Sleeps(Wait::Timer)),
    (Tier::Network, "sync.runtime_notifyListNotifyOne", Deed::Wakes),
    (Tier::Network, "sync.runtime_notifyListNotifyAll", Deed::Wakes),
    (Tier::Network, "runtime.execute", Deed::Runs),
    (Tier::Network, "sync.runtime_notifyListWait", Deed::Sleeps(Wait::Condition)),
    (Tier::Network, "runtime.netpollblock", Deed::Sleeps(Wait::Network)),
];

/// `None` if the runtime is not laid out as expected.
pub fn hooks(module: &Module) -> Option<Vec<Hook>> {
    let tables = module.go_tables()?;
    let (functions, mut hooks) = (tables.find(&CALLERS.map(|it| it.1)), Vec::new());
    for ((tier, _, deed), ranges) in CALLERS.into_iter().zip(&functions) {
        let calls = ranges.iter().flat_map(|it: &Range<u64>| direct_calls(module, it.clone()));
        let before = hooks.len();
        hooks.extend(calls.filter_map(|(call, target)| {
            Some(Hook { call, tier, deed, operand: operand(deed, call, target, tables)? })
        }));
        // The linker leaves out what a program never calls.
        (ranges.is_empty() || hooks.len() > before).then_some(())?;
    }
    hooks.iter().any(|it| it.deed == Deed::Sleeps(Wait::Semaphore)).then_some(hooks)
}

/// `None` if it is some other call.
fn operand(deed: Deed, call: u64, target: u64, tables: &GoTables) -> Option<Operand> {
    let innermost = |address| tables.symbols(address)?.into_iter().next()?.function;
    match (deed, &*tables.symbols(target)?.pop()?.function?, tables.frame(call)?) {
        (Deed::Sleeps(_), "runtime.gopark" | "runtime.goparkunlock", GoFrame::Bytes(bytes)) => {
            Some(Operand::OnStack(bytes))
        }
        (Deed::Wakes, "runtime.goready", _) => Some(Operand::InRax),
        (Deed::Runs, "runtime.gogo", _) => Some(Operand::AroundSaved),
        (Deed::Wakes, "runtime.readyWithTime", _) => Some(Operand::AtRax),
        (Deed::Wakes, "runtime.systemstack", _) => {
            (innermost(call)? == "runtime.goready").then_some(Operand::InClosure)
        }
        _ => None,
    }
}
