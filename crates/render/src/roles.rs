//! Phrases about roles and their turns.

use holdup_analyze::locks::{Spot, State};
use holdup_analyze::slow::{Gain, Part, Reason, Role};
use holdup_analyze::units::{count, counted, duration, percent};
use holdup_analyze::why::{Chain, Root};
use holdup_analyze::{Cause, Object, bare};

const MAX_PLACES: usize = 3;
const MAX_TRAIL_BYTES: usize = 60;

/// "9,120 turns in serve: median 400 µs, 99% within 480 ms, longest 1.01 s".
pub fn figures(role: &Role) -> String {
    let [median, p99, longest] = [role.median_ns, role.p99_ns, role.max_ns].map(duration);
    let turns = counted(role.turns, "turn");
    format!("{turns} in {}: median {median}, 99% within {p99}, longest {longest}", role.name)
}

/// In a second.
pub fn rate(turns: u64, duration_ns: u64) -> String {
    per_second(turns as f64 * 1e9 / duration_ns.max(1) as f64)
}

pub fn per_second(rate: f64) -> String {
    if rate < 9.95 { format!("{rate:.1}") } else { count(rate.round() as u64) }
}

/// "asleep in renew_token".
pub fn doing(part: &Part) -> String {
    let callee = part.call.map(|it| it.whom().to_owned()).unwrap_or_default();
    let deed = |state| activity((state, part.cause), part.object.as_ref(), &part.trail);
    let others_deed = || deed(if part.cause.is_some() { State::Blocked } else { State::Running });
    let what = match (&part.reason, part.state) {
        (Some(Reason::BusyWorkers), _) => "queued for a free worker".into(),
        (Some(Reason::LongRequest(name)), _) => {
            format!(
                "queued behind {}, {}",
                name.as_deref().unwrap_or("another request"),
                others_deed()
            )
        }
        (Some(Reason::BackgroundWork), _) => format!("queued behind other work, {}", others_deed()),
        (Some(Reason::Client), _) => "waiting for the rest of the request".into(),
        (Some(Reason::Call), _) => format!("calling {callee}"),
        (Some(Reason::Connection), _) => format!("queued for a connection to {callee}"),
        (None, State::Queued) => "not yet read".into(),
        (None, State::Awaiting) => {
            let between = part.between().map(|it| format!(", {it}")).unwrap_or_default();
            format!("awaiting something that is not seen{between}")
        }
        (None, State::Unknown) => "not known".into(),
        (None, state) => deed(state),
    };
    if part.in_callee { format!("in {callee}: {what}") } else { what }
}

/// The largest first. Running in several functions is one part, and so is all of a call. Where one
/// of those has most of it, the words and the time are that one's.
fn coarse(parts: &[Part]) -> Vec<(String, u64)> {
    let total = |parts: &[&Part]| parts.iter().fold(0, |all: u64, it| all.saturating_add(it.ns));
    let is_queueing = |part: &Part| part.reason == Some(Reason::Connection);
    let mut groups = Vec::<Vec<&Part>>::new();
    for part in parts {
        let is_alike = |other: &Part| match (part.call, other.call) {
            (None, None) => (part.state, other.state) == (State::Running, State::Running),
            // Waiting for a connection is no part of the call.
            _ if is_queueing(part) != is_queueing(other) => false,
            (one, other) => one.map(|it| it.peer) == other.map(|it| it.peer),
        };
        match groups.iter_mut().find(|it| is_alike(it[0])) {
            Some(group) => group.push(part),
            None => groups.push(vec![part]),
        }
    }
    let briefly = |part: &Part| {
        let mut brief = part.clone();
        while brief.trail.len() > 1 && brief.trail.join(" > ").len() > MAX_TRAIL_BYTES {
            brief.trail.pop();
        }
        doing(&brief)
    };
    let words = |group: &Vec<&Part>| match (group[0], total(group)) {
        (first, ns) if first.ns > ns / 2 => {
            let words = briefly(first);
            let alike = Vec::from_iter(group.iter().copied().filter(|it| briefly(it) == words));
            (words, total(&alike))
        }
        (Part { call: Some(callee), .. }, ns) => (format!("calling {}", callee.whom()), ns),
        (_, ns) => ("running".into(), ns),
    };
    groups.sort_by_key(|it| std::cmp::Reverse(total(it)));
    groups.iter().map(words).collect()
}

pub fn mostly(parts: &[Part]) -> Option<String> {
    coarse(parts).into_iter().next().map(|(words, _)| words)
}

pub(crate) fn activity(
    (state, cause): (State, Option<Cause>),
    object: Option<&Object>,
    trail: &[String],
) -> String {
    let name = object.and_then(|it| {
        if it.outside_name().is_some() { it.telling_name() } else { it.name.as_deref() }
    });
    let what = match (state, cause, name) {
        (State::Running, ..) => "running".into(),
        (State::Runnable, ..) => "waiting for a CPU".into(),
        (_, _, Some(name)) => format!("waiting for {name}"),
        (_, Some(Cause::Sleep), _) => "asleep".into(),
        (_, Some(Cause::Stopped), _) => "stopped".into(),
        (_, Some(Cause::Disk), _) => "waiting for the disk".into(),
        (_, Some(Cause::PageFault), _) => "waiting for memory".into(),
        (_, Some(cause @ (Cause::Socket | Cause::Pipe | Cause::Child | Cause::Lock)), _) => {
            format!("waiting for a {}", cause.name())
        }
        _ => "waiting".into(),
    };
    if trail.is_empty() { what } else { format!("{what} in {}", trail.join(" > ")) }
}

/// The line that names the call which a part serves, if the part is not that call itself.
pub fn purpose(part: &Part) -> Option<String> {
    let call = part.call.filter(|_| part.in_callee || part.reason.is_some())?;
    Some(format!("for {}", call.name?))
}

/// The further lines under a part: its chain, and the worst of its objects.
pub fn details(part: &Part) -> Vec<String> {
    let chain = part.chain.iter().filter(|it| part.cause.is_some() && adds(it));
    let worst = crate::words::worst(part.object.as_ref()).map(|it| format!("worst: {it}"));
    chain.flat_map(|it| it.clauses.clone()).chain(worst).collect()
}

/// Whether a part's chain says more than the part does.
pub fn adds(chain: &Chain) -> bool {
    chain.steps.len() > 1
        || matches!(chain.root, Root::Outside | Root::DelayedAck | Root::Retransmission)
}

/// "a median of 1 ms, 99% within 2 ms, at most 3 ms", if that is known.
pub fn without(gain: &Gain) -> Option<String> {
    let [median, p99, longest] = [gain.median_ns?, gain.p99_ns?, gain.max_ns?].map(duration);
    Some(format!("an estimated median of {median}, 99% within {p99}, longest {longest}"))
}

/// Where the time of some jobs goes.
pub fn average(noun: &str, mean_ns: u64, parts: &[Part]) -> Option<String> {
    let main = coarse(parts).into_iter().take(2).filter(|&(_, ns)| ns >= mean_ns / 10);
    let main = Vec::from_iter(main.map(|(words, ns)| format!("{} {words}", percent(ns, mean_ns))));
    (!main.is_empty())
        .then(|| format!("The average {noun} takes {}: {}.", duration(mean_ns), main.join(", ")))
}

fn place(spot: Option<Spot>) -> String {
    match spot.map(|it| (it.frame, it.call.map(bare))) {
        Some((frame, Some(call)))
            if frame.function.is_none() || holdup_analyze::is_opaque(&frame) =>
        {
            call.into()
        }
        Some((frame, Some(call))) => format!("{} > {call}", bare(&frame.label())),
        Some((frame, None)) => {
            frame.function.or(frame.module_name()).map_or_else(|| frame.label(), Into::into)
        }
        None => "a place without a stack".into(),
    }
}

/// What was taken for waiting for work.
pub fn idle<'r, 'a: 'r>(roles: impl IntoIterator<Item = &'r Role<'a>>) -> Option<String> {
    let roles = Vec::from_iter(roles);
    let mut places = Vec::<(String, u64)>::new();
    for (role, spot) in roles.iter().filter_map(|it| Some((it, *it.idle_spots.first()?))) {
        let name = place(spot);
        match places.iter_mut().take(100 * MAX_PLACES).find(|it| it.0 == name) {
            Some((_, threads)) => *threads += role.threads,
            None => places.push((name, role.threads)),
        }
    }
    let serving = usize::from(roles.first().is_some_and(|it| it.requests)).min(places.len());
    places[serving..].sort_by_key(|it| std::cmp::Reverse(it.1));
    let each = |(at, (name, threads)): (usize, &(String, u64))| {
        format!("{} in {name}", if at == 0 { counted(*threads, "thread") } else { count(*threads) })
    };
    let shown = Vec::from_iter(places.iter().take(MAX_PLACES).enumerate().map(each));
    let more = match places.len().saturating_sub(MAX_PLACES) {
        0 => String::new(),
        more => format!(", and {}", counted(more as u64, "more place")),
    };
    (!shown.is_empty()).then(|| format!("Taken for idle: {}{more}.", shown.join(", ")))
}

/// A sentence for each site that may be in the midst of work.
pub fn doubts(roles: &[Role]) -> impl Iterator<Item = String> {
    let all = roles
        .iter()
        .filter(|it| !it.is_measured)
        .flat_map(|role| role.unsure.iter().map(move |it| (role, it)));
    all.take(MAX_PLACES).map(|(role, doubt)| {
        if doubt.stack.is_empty() {
            return format!(
                "Cannot tell whether {} waits for work, or in the midst of it, in sleeps that have no stack. It is taken for idle.",
                role.name
            );
        }
        let function = shlex::try_quote(&doubt.function).unwrap_or_default();
        format!(
            "Cannot tell whether {} waits for work in {}, or in the midst of it. It is taken for idle; if it is not, add --busy-in {function}",
            role.name,
            place(doubt.spot),
        )
    })
}
