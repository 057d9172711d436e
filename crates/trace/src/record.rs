//! One record's bytes: a kind, a length, and a postcard body.
//!
//! Released traces must open for ever, so a kind's number and the layout of its body never
//! change. New facts go into a new kind, which older readers skip, or after the end of a body,
//! where they are ignored.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{
    CoroutineAct, Definition, Event, EventKind, Found, Futex, KernelWait, Loss, Module, Ownership,
    Recording, Scheduler, Switch, Thread, ThreadId, Time,
};

const RECORDING: u32 = 1;
const THREAD: u32 = 2;
const MODULE: u32 = 3;
const LOCATION: u32 = 4;
const STACK: u32 = 5;
const FUTEX: u32 = 6;
const KERNEL_LOCK: u32 = 7;
const FIELD: u32 = 8;
const ORIGIN: u32 = 9;
const RESOURCE: u32 = 10;
const FORGOTTEN: u32 = 11;
const NAME: u32 = 12;
const ENDPOINT: u32 = 13;
const SWITCH: u32 = 32;
const WAKEUP: u32 = 33;
const BIRTH: u32 = 34;
const RENAME: u32 = 35;
const LOSS: u32 = 36;
const END: u32 = 37;
const FOUND: u32 = 38;
const DISMISSAL: u32 = 39;
const MIGRATION: u32 = 40;
const RUNTIME: u32 = 41;
const KERNEL_WAIT: u32 = 42;
const KERNEL_HOLD: u32 = 43;
const SAMPLE: u32 = 44;
const HOLD_TOTALS: u32 = 45;
const KERNEL_SPINS: u32 = 46;
const OWNERSHIP: u32 = 47;
const PULSE: u32 = 48;
const FILE_LOCKING: u32 = 49;
const TCP_DELAY: u32 = 50;
const OTHER_ENDS: u32 = 51;
const COROUTINE: u32 = 52;
const SAMPLING: u32 = 53;
const GAP_START: u32 = 54;
const GAP_END: u32 = 55;
const EXCHANGE: u32 = 56;
const BACKLOG: u32 = 57;
const COROUTINE_TIE: u32 = 58;

/// Builds a chunk's records.
#[derive(Default)]
pub struct Encoder {
    pub bytes: Vec<u8>,
    body: Vec<u8>,
}

impl Encoder {
    pub fn definition(&mut self, definition: &Definition) -> postcard::Result<()> {
        match definition {
            Definition::Recording(it) => {
                let follows_go = it.schedulers.contains(&Scheduler::Go);
                let added = (it.whole_processes, it.is_command, follows_go, it.recorder_pid);
                self.put(
                    RECORDING,
                    0,
                    &(
                        it,
                        added,
                        &it.skipped_hooks,
                        &it.unread,
                        it.has_virtual_threads,
                        &it.cgroups,
                        it.has_exchanges,
                        &it.schedulers,
                        it.own_percent,
                    ),
                )
            }
            Definition::Thread(id, thread) => self.put_thread(THREAD, 0, (*id, thread)),
            Definition::Resource(id, resource) => self.put(RESOURCE, 0, &(id, resource)),
            Definition::Module(id, module) => self.put(MODULE, 0, &(id, module, module.go)),
            Definition::Location(id, location) => self.put(LOCATION, 0, &(id, location)),
            Definition::Stack(id, stack) => self.put(STACK, 0, &(id, stack)),
            Definition::Futex(id, futex) => self.put(FUTEX, 0, &(id, futex, futex.unnamed)),
            Definition::KernelLock(id, lock) => self.put(KERNEL_LOCK, 0, &(id, lock)),
            Definition::Field(id, field) => self.put(FIELD, 0, &(id, field)),
            Definition::Name(id, name) => self.put(NAME, 0, &(id, name)),
            Definition::Endpoint(id, address) => self.put(ENDPOINT, 0, &(id, address)),
            Definition::Forgotten(forgotten) => self.put(FORGOTTEN, 0, forgotten),
            Definition::Origin(id, origin) => self.put(ORIGIN, 0, &(id, origin)),
        }
    }

    pub fn event(&mut self, delta: u64, what: &EventKind) -> postcard::Result<()> {
        match what {
            EventKind::Switch(switch) => {
                let (niceness, endless, resource) = switch
                    .departure
                    .map(|it| (it.niceness, it.endless, it.resource))
                    .unwrap_or_default();
                match (niceness, switch.after_throttling, endless, resource) {
                    (0, false, false, None) => self.put(SWITCH, delta, switch),
                    added => self.put(SWITCH, delta, &(switch, added)),
                }
            }
            EventKind::KernelSpins(spins) => self.put(KERNEL_SPINS, delta, spins),
            EventKind::Ownership(ownership) => {
                self.put(OWNERSHIP, delta, &(ownership, ownership.across_fork))
            }
            EventKind::FileLocking(locking) => self.put(FILE_LOCKING, delta, locking),
            EventKind::TcpDelay(delay) => self.put(TCP_DELAY, delta, delay),
            EventKind::OtherEnds(ends) => self.put(OTHER_ENDS, delta, ends),
            EventKind::Coroutine(id, act) => {
                use CoroutineAct::{RunsOn, Sleeps, Woken};
                let is_basic = matches!(act, Sleeps(_) | Woken(_) | RunsOn(_));
                self.put(if is_basic { COROUTINE } else { COROUTINE_TIE }, delta, &(id, act))
            }
            EventKind::Sampling(sampling) => self.put(SAMPLING, delta, sampling),
            EventKind::GapStart(id) => self.put(GAP_START, delta, id),
            EventKind::GapEnd(gap) => self.put(GAP_END, delta, gap),
            EventKind::Exchange(exchange) => self.put(EXCHANGE, delta, exchange),
            EventKind::Backlog(backlog) => self.put(BACKLOG, delta, backlog),
            EventKind::Pulse => self.put(PULSE, delta, &()),
            EventKind::Wakeup(wakeup) => self.put(WAKEUP, delta, wakeup),
            EventKind::Birth(birth) => self.put(BIRTH, delta, birth),
            EventKind::Rename(id, thread) => self.put_thread(RENAME, delta, (*id, thread)),
            EventKind::Loss(loss) => self.put(LOSS, delta, &(loss, loss.unhooked)),
            EventKind::End(end) => self.put(END, delta, end),
            EventKind::Found(found) => {
                let added = found.departure.map(|it| (it.endless, it.resource));
                self.put(FOUND, delta, &(found, added.unwrap_or_default()))
            }
            EventKind::Dismissal(id) => self.put(DISMISSAL, delta, id),
            EventKind::Migration(migration) => self.put(MIGRATION, delta, migration),
            EventKind::Runtime(id, ns) => self.put(RUNTIME, delta, &(id, ns)),
            EventKind::KernelWait(wait) => self.put(KERNEL_WAIT, delta, &(wait, wait.owner)),
            EventKind::KernelHold(hold) => self.put(KERNEL_HOLD, delta, hold),
            EventKind::Sample(sample) => self.put(SAMPLE, delta, sample),
            EventKind::HoldTotals(totals) => self.put(HOLD_TOTALS, delta, totals),
        }
    }

    fn put_thread(
        &mut self,
        kind: u32,
        delta: u64,
        (id, it): (ThreadId, &Thread),
    ) -> postcard::Result<()> {
        let added = (it.forked, &it.command, it.has_unseen_waits, it.runs_under, it.execs);
        self.put(kind, delta, &(id, it, added))
    }

    fn put(&mut self, kind: u32, delta: u64, body: &impl Serialize) -> postcard::Result<()> {
        self.body.clear();
        postcard::to_io(body, &mut self.body)?;
        postcard::to_io(&(delta, kind, self.body.len()), &mut self.bytes)?;
        self.bytes.extend_from_slice(&self.body);
        Ok(())
    }
}

pub enum Record {
    Definition(Definition),
    Event(Event),
    Unknown,
}

/// Decodes the record that starts `bytes`, advances `time`, and returns what follows it.
pub fn decode<'a>(bytes: &'a [u8], time: &mut Time) -> postcard::Result<(Record, &'a [u8])> {
    use postcard::from_bytes as parse;

    let ((delta, kind, body), rest): ((u64, u32, &[u8]), _) = postcard::take_from_bytes(bytes)?;
    time.0 = time.0.saturating_add(delta);
    let event = |what| Record::Event(Event { time: *time, what });
    let define = Record::Definition;
    let record = match kind {
        RECORDING => {
            let (recording, rest) = postcard::take_from_bytes(body)?;
            let (whole_processes, rest) = take_added(rest)?;
            let (is_command, rest) = take_added(rest)?;
            let (follows_go, rest) = take_added(rest)?;
            let (recorder_pid, rest) = take_added(rest)?;
            let ((skipped_hooks, unread, has_virtual_threads), rest) = take_added(rest)?;
            let (cgroups, rest) = take_added(rest)?;
            let (has_exchanges, rest) = take_added(rest)?;
            let (mut schedulers, rest): (Vec<_>, _) = take_added(rest)?;
            let (own_percent, _) = take_added(rest)?;
            schedulers.extend((follows_go && schedulers.is_empty()).then_some(Scheduler::Go));
            let recording = Recording {
                whole_processes,
                is_command,
                schedulers,
                recorder_pid,
                skipped_hooks,
                unread,
                has_virtual_threads,
                cgroups,
                has_exchanges,
                own_percent,
                ..recording
            };
            define(Definition::Recording(recording))
        }
        THREAD => parse_thread(body).map(|(id, it)| define(Definition::Thread(id, it)))?,
        RESOURCE => parse(body).map(|(id, it)| define(Definition::Resource(id, it)))?,
        MODULE => {
            let ((id, module), go) = parse_extended(body)?;
            define(Definition::Module(id, Module { go, ..module }))
        }
        NAME => parse(body).map(|(id, it)| define(Definition::Name(id, it)))?,
        ENDPOINT => parse(body).map(|(id, it)| define(Definition::Endpoint(id, it)))?,
        FORGOTTEN => define(Definition::Forgotten(parse(body)?)),
        FIELD => parse(body).map(|(id, it)| define(Definition::Field(id, it)))?,
        ORIGIN => parse(body).map(|(id, it)| define(Definition::Origin(id, it)))?,
        LOCATION => parse(body).map(|(id, it)| define(Definition::Location(id, it)))?,
        STACK => parse(body).map(|(id, it)| define(Definition::Stack(id, it)))?,
        FUTEX => {
            let ((id, futex), unnamed) = parse_extended(body)?;
            define(Definition::Futex(id, Futex { unnamed, ..futex }))
        }
        KERNEL_LOCK => parse(body).map(|(id, it)| define(Definition::KernelLock(id, it)))?,
        SWITCH => {
            let (mut switch, rest): (Switch, _) = postcard::take_from_bytes(body)?;
            let ((niceness, after_throttling), rest) = take_added(rest)?;
            let (endless, rest) = take_added(rest)?;
            let (resource, _) = take_added(rest)?;
            if let Some(departure) = &mut switch.departure {
                (departure.niceness, departure.endless, departure.resource) =
                    (niceness, endless, resource);
            }
            event(EventKind::Switch(Switch { after_throttling, ..switch }))
        }
        KERNEL_SPINS => event(EventKind::KernelSpins(parse(body)?)),
        OWNERSHIP => {
            let (ownership, across_fork) = parse_extended(body)?;
            event(EventKind::Ownership(Ownership { across_fork, ..ownership }))
        }
        FILE_LOCKING => event(EventKind::FileLocking(parse(body)?)),
        TCP_DELAY => event(EventKind::TcpDelay(parse(body)?)),
        OTHER_ENDS => event(EventKind::OtherEnds(parse(body)?)),
        COROUTINE | COROUTINE_TIE => {
            parse(body).map(|(id, act)| event(EventKind::Coroutine(id, act)))?
        }
        SAMPLING => event(EventKind::Sampling(parse(body)?)),
        GAP_START => event(EventKind::GapStart(parse(body)?)),
        GAP_END => event(EventKind::GapEnd(parse(body)?)),
        EXCHANGE => event(EventKind::Exchange(parse(body)?)),
        BACKLOG => event(EventKind::Backlog(parse(body)?)),
        PULSE => event(EventKind::Pulse),
        WAKEUP => event(EventKind::Wakeup(parse(body)?)),
        BIRTH => event(EventKind::Birth(parse(body)?)),
        RENAME => parse_thread(body).map(|(id, it)| event(EventKind::Rename(id, it)))?,
        LOSS => {
            let (loss, unhooked) = parse_extended(body)?;
            event(EventKind::Loss(Loss { unhooked, ..loss }))
        }
        END => event(EventKind::End(parse(body)?)),
        FOUND => {
            let (mut found, endless, resource): (Found, _, _) = parse_extended_twice(body)?;
            found
                .departure
                .iter_mut()
                .for_each(|it| (it.endless, it.resource) = (endless, resource));
            event(EventKind::Found(found))
        }
        DISMISSAL => event(EventKind::Dismissal(parse(body)?)),
        MIGRATION => event(EventKind::Migration(parse(body)?)),
        RUNTIME => parse(body).map(|(id, ns)| event(EventKind::Runtime(id, ns)))?,
        KERNEL_WAIT => {
            let (wait, owner) = parse_extended(body)?;
            event(EventKind::KernelWait(KernelWait { owner, ..wait }))
        }
        KERNEL_HOLD => event(EventKind::KernelHold(parse(body)?)),
        SAMPLE => event(EventKind::Sample(parse(body)?)),
        HOLD_TOTALS => event(EventKind::HoldTotals(parse(body)?)),
        _ => Record::Unknown,
    };
    Ok((record, rest))
}

fn parse_thread(body: &[u8]) -> postcard::Result<(ThreadId, Thread)> {
    let ((id, thread), rest) = postcard::take_from_bytes(body)?;
    let (forked, rest) = take_added(rest)?;
    let (command, rest) = take_added(rest)?;
    let (has_unseen_waits, rest) = take_added(rest)?;
    let (runs_under, rest) = take_added(rest)?;
    let (execs, _) = take_added(rest)?;
    Ok((id, Thread { forked, command, has_unseen_waits, runs_under, execs, ..thread }))
}

/// A body, and the fields after its end, which an older trace lacks.
fn parse_extended<T: DeserializeOwned, Added: DeserializeOwned + Default>(
    body: &[u8],
) -> postcard::Result<(T, Added)> {
    let (fields, rest) = postcard::take_from_bytes(body)?;
    Ok((fields, take_added(rest)?.0))
}

/// The same, where a later release has added more.
fn parse_extended_twice<
    T: DeserializeOwned,
    A: DeserializeOwned + Default,
    B: DeserializeOwned + Default,
>(
    body: &[u8],
) -> postcard::Result<(T, A, B)> {
    let (fields, rest) = postcard::take_from_bytes(body)?;
    let (first, rest) = take_added(rest)?;
    Ok((fields, first, take_added(rest)?.0))
}

fn take_added<Added: DeserializeOwned + Default>(rest: &[u8]) -> postcard::Result<(Added, &[u8])> {
    if rest.is_empty() { Ok((Added::default(), rest)) } else { postcard::take_from_bytes(rest) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Departure, Place, TaskState};

    fn decoded(encode: impl FnOnce(&mut Encoder) -> postcard::Result<()>) -> Record {
        let mut encoder = Encoder::default();
        encode(&mut encoder).unwrap();
        decode(&encoder.bytes, &mut Time(0)).unwrap().0
    }

    fn switch(niceness: i8, endless: bool) -> Switch {
        let asleep = Departure::new(TaskState::Sleeping, Place::default());
        let resource = endless.then_some(crate::ResourceId(7));
        let departure = Some(Departure { niceness, endless, resource, ..asleep });
        Switch { cpu: 0, prev: Some(ThreadId(1)), next: None, departure, after_throttling: false }
    }

    #[test]
    fn added_fields_come_back() {
        let found = Found { thread: ThreadId(1), cpu: 0, departure: switch(0, true).departure };
        for what in [
            EventKind::Switch(switch(0, true)),
            EventKind::Switch(switch(5, false)),
            EventKind::Found(found),
            EventKind::Loss(Loss { events: 3, unhooked: 2, ..Loss::default() }),
            EventKind::Rename(
                ThreadId(1),
                Thread { forked: true, command: Some("a b".into()), execs: 2, ..Thread::default() },
            ),
        ] {
            assert!(
                matches!(decoded(|to| to.event(0, &what)), Record::Event(it) if it.what == what)
            );
        }
        let skipped_hooks = vec![crate::SkippedHook { hook: "task_newtask".into(), times: 2 }];
        let whole = Definition::Recording(Recording {
            whole_processes: true,
            skipped_hooks,
            ..Recording::default()
        });
        assert!(
            matches!(decoded(|to| to.definition(&whole)), Record::Definition(it) if it == whole)
        );
    }

    #[test]
    fn a_switch_with_only_the_earlier_additions_is_read() {
        let record = decoded(|to| to.put(SWITCH, 0, &(switch(0, false), (5i8, false))));
        assert!(
            matches!(record, Record::Event(it) if it.what == EventKind::Switch(switch(5, false)))
        );
    }
}
