use holdup_trace::{
    Called, EndpointId, EventKind, Exchange, ExchangeId, ExchangeStep, Received, ThreadId, Transfer,
};

use super::story::{MS, Story};
use crate::spans::Span;

const PROXY: u32 = 1;
const BACKEND: u32 = 2;

fn transfer(thread: u32) -> Transfer {
    Transfer { thread: ThreadId(thread), waited_ns: 0 }
}

/// Each listens at the endpoint of its own number.
fn received(thread: u32) -> ExchangeStep {
    let listener = EndpointId(thread);
    ExchangeStep::Received(Received { transfer: transfer(thread), listener, name: None, times: 1 })
}

fn answered(thread: u32) -> ExchangeStep {
    ExchangeStep::Answered { transfer: transfer(thread), is_last: true }
}

#[test]
fn a_call_and_what_it_causes_go_to_the_request_that_its_answer_ends() {
    let called =
        Called { thread: ThreadId(PROXY), peer: EndpointId(BACKEND), name: None, stack: None };
    let mut steps = Vec::from_iter([1, 2, 3].map(|request| (request, received(PROXY))));
    steps.extend([4, 5, 6].map(|call| (call, ExchangeStep::Called(called))));
    // The proxy has not made its calls in the order of the requests.
    for (request, call, served) in [(3, 5, 7), (2, 4, 8), (1, 6, 9)] {
        steps.extend([
            (served, received(BACKEND)),
            (served, ExchangeStep::Joined(ExchangeId(call))),
            (served, answered(BACKEND)),
            (call, answered(PROXY)),
            (request, answered(PROXY)),
        ]);
    }
    let mut story = Story::default();
    story.runs(PROXY).runs(BACKEND);
    for (ms, (id, step)) in (1..).zip(steps) {
        story.at(ms * MS).tell(EventKind::Exchange(Exchange { id: ExchangeId(id), step }));
    }
    story.ends();
    let summary = story.summary();
    let families = story.spans(&summary).0.into_iter().filter_map(|span| match span {
        Span::Exchange(it) => Some((it.lineage.own(), it.lineage.parent()?, it.lineage.root())),
        _ => None,
    });
    assert_eq!(
        Vec::from_iter(families),
        [(7, 5, 3), (5, 3, 3), (8, 4, 2), (4, 2, 2), (9, 6, 1), (6, 1, 1)]
    );
}
