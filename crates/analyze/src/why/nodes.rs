//! Chains as linked lists that share their tails, so that equal chains have one number.

use holdup_trace::{StackId, ThreadId};
use rustc_hash::FxHashMap;

use crate::Cause;
use crate::locks::{Site, State};

/// A longer chain keeps its start and its root.
const MAX_ITEMS: u8 = 24;
/// Past this many, new chains end in `Unknown`.
const MAX_NODES: usize = 1 << 19;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct ItemId(u32);

/// A chain is a `Step`, then any number of `Via` and `Step`, and then an `End`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Item {
    Step(Doing),
    /// The next step is of the thread that ended this wait, from this site.
    Via(Site),
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Doing {
    pub state: State,
    /// Of a runnable thread: what it has been woken from.
    pub cause: Cause,
    /// The tracker's number for the futex that it sleeps on.
    pub instance: Option<usize>,
    pub site: Site,
    pub niceness: i8,
}

impl Doing {
    pub const RUNNING: Self = Self {
        state: State::Running,
        cause: Cause::Other,
        instance: None,
        site: (None, None),
        niceness: 0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum End {
    Unknown,
    /// With a sample's stack, it stands for no time, and only says where the running was.
    Running(Option<StackId>),
    /// On the run queue. `None` is behind nobody, on the way to an idle CPU.
    Behind(Option<ThreadId>),
    Throttled,
    /// The lock is free, and its next holder has been woken.
    Handover,
    Timer,
    Device,
    /// Woken by a thread that was not recorded.
    Outsider(ThreadId),
    /// Others waited for the same signal, and were given the earlier ones.
    Surplus,
    /// It lasts to the end of the recording.
    Open,
    Deadlock,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub item: ItemId,
    pub next: Option<NodeId>,
    /// Of a `Via`: one of the threads that it has stood for.
    pub thread: ThreadId,
    length: u8,
    /// The chain from its last step on.
    root: Option<NodeId>,
}

#[derive(Default)]
pub(super) struct Nodes {
    items: Vec<Item>,
    item_ids: FxHashMap<Item, ItemId>,
    nodes: Vec<Node>,
    node_ids: FxHashMap<(ItemId, Option<NodeId>), NodeId>,
}

impl Nodes {
    pub fn id_of(&mut self, item: Item) -> ItemId {
        *self.item_ids.entry(item).or_insert_with(|| {
            self.items.push(item);
            ItemId(self.items.len() as u32 - 1)
        })
    }

    pub fn item(&self, id: ItemId) -> Item {
        self.items[id.0 as usize]
    }

    pub fn node(&self, id: NodeId) -> Node {
        self.nodes[id.0 as usize]
    }

    /// What the chain's first step does, if it starts with one.
    pub fn head(&self, id: NodeId) -> Option<Doing> {
        if let Item::Step(doing) = self.item(self.node(id).item) { Some(doing) } else { None }
    }

    pub fn end(&mut self, end: End) -> NodeId {
        let item = self.id_of(Item::End(end));
        self.intern(item, None, ThreadId::IDLE)
    }

    /// A chain of one step.
    pub fn leaf(&mut self, doing: Doing, end: End) -> NodeId {
        let (item, end) = (self.id_of(Item::Step(doing)), self.end(end));
        self.intern(item, Some(end), ThreadId::IDLE)
    }

    pub fn link(&mut self, item: ItemId, next: NodeId, thread: ThreadId) -> NodeId {
        if let Some(&known) = self.node_ids.get(&(item, Some(next))) {
            return known;
        }
        let (tail, is_via) = (self.node(next), matches!(self.item(item), Item::Via(_)));
        match tail.root {
            _ if self.nodes.len() >= MAX_NODES && is_via => self.end(End::Unknown),
            Some(root) if tail.length >= MAX_ITEMS && is_via => {
                self.intern(item, Some(root), thread)
            }
            _ => self.intern(item, Some(next), thread),
        }
    }

    pub fn walk(&self, id: NodeId) -> impl Iterator<Item = (Item, Node)> {
        std::iter::successors(Some(self.node(id)), |node| Some(self.node(node.next?)))
            .map(|node| (self.item(node.item), node))
    }

    fn intern(&mut self, item: ItemId, next: Option<NodeId>, thread: ThreadId) -> NodeId {
        *self.node_ids.entry((item, next)).or_insert_with(|| {
            let (id, tail) =
                (NodeId(self.nodes.len() as u32), next.map(|it| self.nodes[it.0 as usize]));
            let root = tail.map(|it| it.root.unwrap_or(id));
            self.nodes.push(Node {
                item,
                next,
                thread,
                length: tail.map_or(1, |it| it.length.saturating_add(1)),
                root,
            });
            id
        })
    }
}
