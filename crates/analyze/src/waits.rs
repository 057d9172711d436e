//! Every run and wait, one by one, named as the summary of an earlier pass names them.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use holdup_trace::{Event, Frame, Place, StackId, Tables, ThreadId, Time};
use rustc_hash::FxHashMap;

use crate::locks::{LockKind, Site, Spot, State};
use crate::summary::Summary;
use crate::threads::add;
use crate::why::{Blame, Follower};
use crate::{Absence, Cause, Causes, Ending, Observer, Run, Scope, Wake, sites};

pub enum Span {
    Run(Run),
    Wait(Wait),
}

/// One absence from the CPU.
#[derive(Clone, Copy)]
pub struct Wait {
    pub absence: Absence,
    /// Its place in the [`Catalog`].
    pub kind: usize,
    /// The thread had been woken in vain, and slept again for the same lock.
    pub continues: bool,
    /// Who is to blame for the largest part of a wait for a lock.
    pub blame: Option<Blame>,
}

impl Wait {
    /// 0 if the thread was waiting when the recording began, or is new.
    pub fn switches(&self) -> u64 {
        self.absence.exit.filter(|it| it.is_counted()).map_or(0, |it| it.departure.weight())
    }

    /// Blocked and then runnable. `None` if the thread exited, or its return was lost.
    pub fn parts_ns(&self) -> Option<(u64, u64)> {
        let (absence, ready) = (&self.absence, self.absence.ready());
        absence.off_ns().map(|_| (ready.since(absence.start), absence.end.since(ready)))
    }
}

/// What waits have in common that are at one stack, for one thing.
pub struct WaitKind<'a> {
    pub site: Site,
    /// `None` for a new thread that waits for its first run.
    pub cause: Option<Cause>,
    /// Also a condition variable, a barrier or a join.
    pub lock: Option<(Rc<str>, LockKind)>,
    /// It waits for work: most such waiting is in no harmful chain.
    pub idle: bool,
    pub spot: Option<Spot<'a>>,
}

impl WaitKind<'_> {
    pub fn cause_name(&self) -> &'static str {
        self.cause.map_or("start", Cause::name)
    }

    /// The lock, if it is contended for.
    pub fn lock_name(&self) -> Option<&str> {
        self.lock.as_ref().filter(|_| self.cause == Some(Cause::Lock)).map(|it| &*it.0)
    }

    /// "lock ledger_lock", "sleep".
    pub fn label(&self) -> String {
        match self.lock_name() {
            Some(name) if name.starts_with("lock@") => name.into(),
            Some(name) => format!("lock {name}"),
            None => self.cause_name().into(),
        }
    }
}

/// The last is the lock's class.
type KindKey = (Site, Option<Cause>, Option<Rc<str>>);

pub struct Catalog<'a> {
    /// Of the whole trace, so that a thread has one name.
    pub tables: &'a Tables,
    pub summary: &'a Summary<'a>,
    pub kinds: Vec<WaitKind<'a>>,
    numbers: FxHashMap<KindKey, usize>,
    /// Where threads wait for an event and mostly do or suffer harm by it.
    in_the_way: BTreeSet<Spot<'a>>,
}

impl<'a> Catalog<'a> {
    fn new(summary: &'a Summary<'a>, tables: &'a Tables) -> Self {
        // For each spot: the harm that runs through it, and all its sleeping.
        let (mut sums, mut by_stack) = (BTreeMap::<_, [u64; 2]>::new(), FxHashMap::default());
        for chain in summary.chains.iter().filter(|chain| chain.harmful) {
            let spots = chain
                .steps
                .iter()
                .filter(|it| it.state == State::Blocked)
                .filter_map(|it| own_spot(&it.stack));
            spots.for_each(|spot| add(&mut sums.entry(spot).or_default()[0], chain.lost_ns));
        }
        for (shape, (_, blocked_ns)) in &summary.tally.shapes {
            add(by_stack.entry(shape.place.user_stack).or_default(), *blocked_ns);
        }
        for (stack, ns) in by_stack {
            sites::spot(stack, tables)
                .and_then(|it| sums.get_mut(&it))
                .into_iter()
                .for_each(|it| add(&mut it[1], ns));
        }
        let in_the_way =
            sums.into_iter().filter(|(_, [harm, all])| *harm >= all / 2).map(|it| it.0).collect();
        Self { tables, summary, kinds: Vec::new(), numbers: FxHashMap::default(), in_the_way }
    }

    /// Innermost first. A thread without a user side keeps its kernel frames.
    pub fn frames(&self, kind: usize, with_kernel: bool) -> Vec<Frame<'a>> {
        let (kernel, user) = self.kinds[kind].site;
        self.tables.site(kernel.filter(|_| with_kernel || user.is_none()), user)
    }

    pub fn spot(&self, stack: Option<StackId>) -> Option<Spot<'a>> {
        self.summary.naming.wrappers.spot(&self.tables.site(None, stack))
    }

    fn number(&mut self, site: Site, cause: Option<Cause>, instance: Option<usize>) -> usize {
        let naming = &self.summary.naming;
        let instance = instance.or_else(|| naming.kernel_sites.get(&site).copied());
        let lock =
            instance.and_then(|it| naming.names.get(&it)).map(|it| (it.class.clone(), it.kind));
        let key = (site, cause, lock.as_ref().map(|it| it.0.clone()));
        if let Some(&number) = self.numbers.get(&key) {
            return number;
        }
        let is_harm = cause.is_none_or(Cause::is_harmful);
        let idle = !is_harm
            && own_spot(&self.tables.site(None, site.1))
                .is_none_or(|it| !self.in_the_way.contains(&it));
        self.kinds.push(WaitKind {
            site,
            cause,
            lock,
            idle,
            spot: self.spot(site.1).or(self.spot(site.0)),
        });
        *self.numbers.entry(key).or_insert(self.kinds.len() - 1)
    }
}

fn own_spot<'a>(frames: &[Frame<'a>]) -> Option<Spot<'a>> {
    sites::spot_of(&frames[frames.iter().take_while(|it| it.kernel).count()..])
}

/// The second pass. Its scope must be the first's, so that it numbers the locks alike.
pub struct Waits<'a> {
    pub catalog: Catalog<'a>,
    /// Those that have ended, for the caller to take. Each thread's are in order.
    pub ended: Vec<Span>,
    follower: Follower,
    causes: Causes,
}

impl<'a> Waits<'a> {
    pub fn new(summary: &'a Summary<'a>, tables: &'a Tables) -> Self {
        let (ended, follower) = Default::default();
        Self {
            catalog: Catalog::new(summary, tables),
            ended,
            follower,
            causes: Causes::new(&summary.naming),
        }
    }
}

impl Observer for Waits<'_> {
    fn saw(&mut self, event: &Event, scope: &Scope, tables: &Tables) {
        self.follower.saw(event, scope, tables);
    }

    fn ran(&mut self, run: &Run) {
        self.follower.ran(run);
        self.ended.extend((run.selected && run.end > run.start).then_some(Span::Run(*run)));
    }

    fn left(&mut self, absence: &Absence, tables: &Tables) {
        self.follower.left(absence, tables);
    }

    fn woken(&mut self, wake: &Wake, sleeper: Option<&Absence>, tables: &Tables) {
        self.follower.woken(wake, sleeper, tables);
    }

    fn returned(&mut self, absence: &Absence, tables: &Tables) {
        let thread = absence.thread;
        let sleep = self.follower.sleep_of(thread);
        self.follower.returned(absence, tables);
        let is_in_scope =
            absence.end > absence.start || absence.exit.is_some_and(|it| it.is_counted());
        if !absence.selected || thread == ThreadId::IDLE || !is_in_scope {
            return;
        }
        let place = absence.departure().map_or(Place::default(), |it| it.place);
        let cause = absence.departure().map(|it| self.causes.of(thread, it, self.catalog.tables));
        // A waiter that is preempted between two tries is still waiting for its lock.
        let is_contended = |instance| {
            self.catalog.summary.naming.names.get(&instance).is_some_and(|it| it.contention)
        };
        let cause = if sleep.is_some_and(|it| is_contended(it.instance)) {
            Some(Cause::Lock)
        } else {
            cause
        };
        let has_holder =
            cause == Some(Cause::Lock) && matches!(absence.ending, Ending::Arrived { .. });
        self.ended.push(Span::Wait(Wait {
            absence: *absence,
            kind: self.catalog.number(
                (place.kernel_stack, place.user_stack),
                cause,
                sleep.map(|it| it.instance),
            ),
            continues: sleep.is_some_and(|it| it.since < absence.start),
            blame: has_holder.then(|| self.follower.blame(absence)).flatten(),
        }));
    }

    fn blinded(&mut self, until: Time) {
        self.follower.blinded(until);
    }
}

/// Waits of one kind in one thread.
#[derive(Clone, Copy, Default)]
pub struct Pile {
    pub switches: u64,
    pub blocked_ns: u64,
    pub runnable_ns: u64,
}

impl Pile {
    pub fn add(&mut self, other: Self) {
        add(&mut self.switches, other.switches);
        add(&mut self.blocked_ns, other.blocked_ns);
        add(&mut self.runnable_ns, other.runnable_ns);
    }

    pub fn ns(&self) -> u64 {
        self.blocked_ns.saturating_add(self.runnable_ns)
    }
}

/// By thread, and by kind of wait.
#[derive(Default)]
pub struct Piles(FxHashMap<(ThreadId, usize), Pile>);

impl Piles {
    pub fn take(&mut self, span: &Span) {
        let Span::Wait(wait) = span else { return };
        let (blocked_ns, runnable_ns) = wait.parts_ns().unwrap_or_default();
        let pile = Pile { switches: wait.switches(), blocked_ns, runnable_ns };
        self.0.entry((wait.absence.thread, wait.kind)).or_default().add(pile);
    }

    pub fn sorted(&self) -> Vec<(ThreadId, usize, Pile)> {
        let mut all: Vec<_> =
            self.0.iter().map(|(&(thread, kind), &pile)| (thread, kind, pile)).collect();
        all.sort_by_key(|it| (it.0, it.1));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::story::{MS, Story};

    #[test]
    fn a_wait_blames_the_long_hold_and_not_the_quick_one_that_ended_it() {
        let mut story = Story::default();
        story.runs(1).runs(2).runs(3).runs(4).waits(4, "work", "pthread_cond_wait < pool");
        story.waits(2, "ledger", "pthread_mutex_lock < quick").waits(
            3,
            "ledger",
            "pthread_mutex_lock < post",
        );
        story.sleeps(1, "usleep < rebuild").at(100 * MS).timer_wakes(1).runs(1);
        story.releases(1, 2, "ledger", "pthread_mutex_unlock < rebuild").runs(2);
        story
            .at(101 * MS)
            .releases(2, 3, "ledger", "pthread_mutex_unlock < quick")
            .runs(3)
            .at(200 * MS)
            .ends();
        let summary = story.summary();
        let waits = story.play(Waits::new(&summary, &story.tables)).0;
        let of = |thread| {
            let mut all = waits
                .ended
                .iter()
                .filter_map(|it| if let Span::Wait(it) = it { Some(it) } else { None });
            all.find(|it| it.absence.thread == ThreadId(thread)).unwrap()
        };
        let Some(Blame::Held { thread, site, ns }) = of(3).blame else { unreachable!() };
        let function = waits.catalog.spot(Some(site)).unwrap().frame.function;
        assert_eq!((thread, function, ns), (Some(ThreadId(1)), Some("rebuild"), 100 * MS));
        let kinds = [1, 3, 4].map(|thread| &waits.catalog.kinds[of(thread).kind]);
        assert_eq!(
            kinds.map(|it| (it.lock_name(), it.idle)),
            [(None, false), (Some("ledger"), false), (None, true)]
        );
    }
}
