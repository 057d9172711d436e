//! Where a request or a call stands among the tiers.
//!
//! When a call begins, the request that it is for can only be guessed. Its answer tells, and by then
//! all that the call has caused is over. So those share the call's lineage, and move with it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::open::Serial;
use crate::thresholds::MAX_ANCESTORS;

#[derive(Clone)]
pub struct Lineage(Rc<Link>);

struct Link {
    own: Serial,
    parent: RefCell<Option<Lineage>>,
    is_guess: Cell<bool>,
}

impl Lineage {
    pub(super) fn new(own: Serial) -> Self {
        Self(Rc::new(Link { own, parent: None.into(), is_guess: false.into() }))
    }

    pub fn own(&self) -> Serial {
        self.0.own
    }

    pub fn parent(&self) -> Option<Serial> {
        self.0.parent.borrow().as_ref().map(Self::own)
    }

    pub fn root(&self) -> Serial {
        self.upwards().last().map_or(self.own(), |it| it.own())
    }

    /// Its parent and its root are no longer guesses.
    pub fn is_settled(&self) -> bool {
        self.upwards().all(|it| !it.0.is_guess.get())
    }

    pub(super) fn guess(&self, parent: Option<&Self>) {
        parent.into_iter().for_each(|it| self.settle(it));
        self.0.is_guess.set(true);
    }

    /// A process can call itself, but nothing goes under what it has caused.
    pub(super) fn settle(&self, parent: &Self) {
        let others = parent.upwards().take_while(|it| it.own() != self.own());
        if others.last().is_some_and(|it| it.parent().is_none()) {
            self.0.parent.replace(Some(parent.clone()));
        }
        self.0.is_guess.set(false);
    }

    /// This one comes first.
    fn upwards(&self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self.clone()), |it| it.0.parent.borrow().clone())
            .take(MAX_ANCESTORS)
    }
}

/// A damaged trace can make a chain that is too long to drop by recursion.
impl Drop for Link {
    fn drop(&mut self) {
        let mut next = self.parent.take();
        while let Some(link) = next.and_then(|it| Rc::into_inner(it.0)) {
            next = link.parent.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_call_has_caused_moves_with_it() {
        let [guessed, maker, call, served] = [1, 2, 3, 4].map(Lineage::new);
        call.guess(Some(&guessed));
        served.settle(&call);
        assert_eq!((served.root(), served.is_settled()), (1, false));
        call.settle(&maker);
        assert_eq!((served.parent(), served.root(), served.is_settled()), (Some(3), 2, true));
    }

    #[test]
    fn no_order_of_links_makes_a_cycle_or_overflows_the_stack() {
        let first = Lineage::new(0);
        let mut last = first.clone();
        for own in 1..500_000 {
            let next = Lineage::new(own);
            last.settle(&next);
            next.settle(&last);
            next.settle(&first);
            assert_eq!((last.parent(), next.parent()), (Some(own), None));
            last = next;
        }
    }
}
