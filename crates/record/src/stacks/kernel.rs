//! Kernel stacks, and telling an interrupt from the thread that it interrupted.

use std::sync::Arc;

use holdup_stacks::{Check, Evidence, Source, kernel_recipe};
use holdup_trace::StackId;
use rustc_hash::FxHashMap;

use super::{Context, StackCounts};
use crate::probe::KernelSample;
use crate::scribe::Order;

/// The function whose frame holds the tracepoint's arguments. Those below it are ours.
const ARGUMENT_HOLDER: &str = "bpf_trace_run";

/// The tracepoint's plumbing, between that function and the scheduler.
const PLUMBING: [&str; 3] = ["__bpf_trace_", "__traceiter_", "trace_sched_"];

/// What a frame says of the context of those below it, by the start of its name.
const CONTEXTS: [(&str, Boundary); 12] = [
    ("__sysvec_", Boundary::Interrupt),
    ("sysvec_", Boundary::Interrupt),
    ("__common_interrupt", Boundary::Interrupt),
    ("common_interrupt", Boundary::Interrupt),
    ("__irq_exit_rcu", Boundary::Interrupt),
    ("irq_exit", Boundary::Interrupt),
    ("run_ksoftirqd", Boundary::Interrupt),
    ("__xen_pv_evtchn_do_upcall", Boundary::Interrupt),
    ("do_softirq", Boundary::Softirq),
    ("irqentry_exit", Boundary::Thread),
    ("exit_to_user_mode", Boundary::Thread),
    ("task_work_run", Boundary::Thread),
];

/// Delivers packets that were sent on this machine.
const LOCAL_DELIVERY: &str = "process_backlog";

#[derive(Clone, Copy, PartialEq)]
enum Boundary {
    Interrupt,
    /// Deferred work that a thread runs on its way out of a system call.
    Softirq,
    /// The interrupt is over, and the thread does its own work before it returns.
    Thread,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct KernelFrame {
    pub function: Option<String>,
    /// Into the function. An address would give away where the kernel is loaded.
    pub offset: u64,
    pub module: Option<String>,
}

impl KernelFrame {
    /// Reads `function+0x1c/0x80 [module]`.
    fn parse(symbol: &str) -> Option<Self> {
        let (function, rest) = symbol.split_once("+0x")?;
        let offset = u64::from_str_radix(rest.split('/').next()?, 16).ok()?;
        let module = rest.split_once(" [").and_then(|(_, it)| it.split([' ', ']']).next());
        let function = function.split('.').next().map(str::to_owned);
        Some(Self { function, offset, module: module.map(str::to_owned) })
    }

    fn starts_with(&self, prefix: &str) -> bool {
        self.function.as_ref().is_some_and(|name| name.starts_with(prefix))
    }
}

#[derive(Default)]
pub struct KernelStacks {
    frames: FxHashMap<u64, Arc<KernelFrame>>,
    ids: FxHashMap<Vec<u64>, StackId>,
    pub counts: StackCounts,
}

impl KernelStacks {
    /// The stack, and whether it is an interrupt's. Only a waker's can be.
    pub fn resolve(
        &mut self,
        cx: &mut Context,
        leaf: u32,
        sample: Option<&KernelSample>,
        is_waker: bool,
    ) -> Option<(StackId, bool)> {
        let recognised = cx.recognizer.stack(leaf).map(|id| (id, cx.recognizer.is_interrupt(leaf)));
        let unwound =
            sample.and_then(|sample| self.read(cx, sample, is_waker, recognised.is_none()));
        self.counts.settle(recognised, unwound)
    }

    fn read(
        &mut self,
        cx: &mut Context,
        sample: &KernelSample,
        is_waker: bool,
        learn: bool,
    ) -> Option<(StackId, bool)> {
        let name = |&address: &u64| {
            let frame = self.frames.entry(address).or_insert_with(|| {
                let named = cx.probe.kernel_symbol(address).and_then(|it| KernelFrame::parse(&it));
                Arc::new(named.unwrap_or(KernelFrame { function: None, offset: 0, module: None }))
            });
            frame.clone()
        };
        let frames: Vec<_> = sample.frames.iter().map(name).collect();
        let first = frames.iter().position(|frame| frame.starts_with(ARGUMENT_HOLDER))? + 1;
        let is_plumbing =
            |frame: &&Arc<KernelFrame>| PLUMBING.iter().any(|it| frame.starts_with(it));
        let shown = first + frames[first..].iter().take_while(is_plumbing).count();
        let cut = is_waker.then(|| handler(&frames[shown..])).flatten();
        let (end, interrupt) =
            cut.map_or((frames.len(), false), |(length, it)| (shown + length, it));

        let id = *self.ids.entry(sample.frames[shown..end].to_vec()).or_insert_with(|| {
            let id = cx.orders.new_stack_id();
            cx.orders.push(Order::KernelStack {
                id,
                frames: frames[shown..end].to_vec(),
                whole: cut.is_none(),
            });
            id
        });
        if learn && let Some(recipe) = recipe(sample, &sample.frames[first..end]) {
            cx.recognizer.learn(cx.probe, sample.bucket, &recipe, sample, (id, interrupt));
        }
        Some((id, interrupt))
    }
}

/// If the innermost frames are an interrupt handler's or a softirq's: how many, and whether they
/// are none of the current thread's doing. A thread that sends a packet to this machine delivers
/// it too, in a softirq, and is the true waker.
fn handler(frames: &[Arc<KernelFrame>]) -> Option<(usize, bool)> {
    let (depth, boundary) = frames.iter().enumerate().find_map(|(depth, frame)| {
        CONTEXTS.iter().find(|(prefix, _)| frame.starts_with(prefix)).map(|(_, it)| (depth, *it))
    })?;
    let delivers_own = || frames[..depth].iter().any(|frame| frame.starts_with(LOCAL_DELIVERY));
    match boundary {
        Boundary::Thread => None,
        Boundary::Interrupt => Some((depth + 1, true)),
        Boundary::Softirq => Some((depth + 1, !delivers_own())),
    }
}

fn recipe(sample: &KernelSample, frames: &[u64]) -> Option<Vec<Check>> {
    let input = |index| {
        let source = Source::Input(index);
        Some(Check { source, relative: false, value: sample.read(source)? })
    };
    let (hook, entry) = (input(KernelSample::HOOK_INPUT)?, input(KernelSample::ENTRY_INPUT)?);
    let inner = frames.strip_suffix(&[entry.value]);
    let words: Vec<u64> = (0..).map_while(|slot| sample.read(Source::Slot(slot * 8))).collect();
    let slots = kernel_recipe(inner.unwrap_or(frames), &words).filter(|slots| !slots.is_empty())?;
    Some([hook].into_iter().chain(inner.map(|_| entry)).chain(slots).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classify(functions: &str) -> Option<(usize, bool)> {
        let frame = |name| Arc::new(KernelFrame::parse(&format!("{name}+0x1/0x2")).unwrap());
        handler(&functions.split(' ').map(frame).collect::<Vec<_>>())
    }

    #[test]
    fn a_timer_is_cut_off_from_the_thread_it_interrupted() {
        let stack = "try_to_wake_up hrtimer_interrupt __sysvec_apic_timer_interrupt futex_wake";
        assert_eq!(classify(stack), Some((3, true)));
    }

    #[test]
    fn a_thread_delivers_its_own_loopback_packet_but_not_a_timer() {
        assert_eq!(
            classify("try_to_wake_up process_backlog do_softirq.part.0 ip_output"),
            Some((3, false))
        );
        assert_eq!(
            classify("try_to_wake_up run_timer_softirq do_softirq ip_output"),
            Some((3, true))
        );
    }

    #[test]
    fn work_on_the_way_back_from_an_interrupt_is_the_threads_own() {
        let stack = "try_to_wake_up do_exit irqentry_exit_to_user_mode sysvec_reschedule_ipi";
        assert_eq!(classify(stack), None);
    }

    #[test]
    fn a_symbol_in_a_module_is_read() {
        let frame = KernelFrame::parse("xfs_log_force.cold+0x1c/0x80 [xfs]").unwrap();
        let (function, module) = (Some("xfs_log_force".into()), Some("xfs".into()));
        assert_eq!(frame, KernelFrame { function, offset: 0x1c, module });
    }
}
