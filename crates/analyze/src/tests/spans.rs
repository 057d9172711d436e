use holdup_trace::ThreadId;

use super::story::{MS, Story};
use crate::spans::{Blame, Span};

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
    let (spans, catalog) = story.spans(&summary);
    let of = |thread| {
        let mut all =
            spans.iter().filter_map(|it| if let Span::Wait(it) = it { Some(it) } else { None });
        all.find(|it| it.thread == ThreadId(thread)).unwrap()
    };
    let Some(Blame::Held { thread, site }) = of(3).blame else { unreachable!() };
    assert_eq!(
        (thread, catalog.spot(Some(site)).unwrap().frame.function),
        (ThreadId(1), Some("rebuild"))
    );
    let kinds = [1, 3, 4].map(|thread| &catalog.kinds[of(thread).kind]);
    assert_eq!(
        kinds.map(|it| (it.lock_name(), it.idle)),
        [(None, false), (Some("ledger"), false), (None, true)]
    );
}
