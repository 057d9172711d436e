//! What a wait is on: a lock, a file, a socket and so on, or a group of them.

use holdup_trace::{Resource, Thread};
use serde::Serialize;

use super::base::Model;
use crate::figures::{ranked, sum};
use crate::names;
use crate::runtimes::Cause;
use crate::thresholds::{MAIN_OBJECT_PERCENT, MAX_WORST_OBJECTS};
use crate::waits::Waited;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Object {
    pub kind: ObjectKind,
    pub name: Option<String>,
    #[serde(flatten)]
    pub group: Option<Group>,
}

/// Waits at one site were on several objects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Group {
    pub count: u64,
    pub worst: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Member {
    pub name: String,
    pub ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum ObjectKind {
    Lock,
    Event,
    File,
    FileLock,
    Socket,
    Pipe,
    Child,
    Timer,
    Page,
    Cpu,
}

impl From<ObjectKind> for &str {
    fn from(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Lock => "lock",
            ObjectKind::Event => "event",
            ObjectKind::File => "file",
            ObjectKind::FileLock => "file_lock",
            ObjectKind::Socket => "socket",
            ObjectKind::Pipe => "pipe",
            ObjectKind::Child => "child",
            ObjectKind::Timer => "timer",
            ObjectKind::Page => "page",
            ObjectKind::Cpu => "cpu",
        }
    }
}

impl ObjectKind {
    fn of(cause: Cause, resource: Option<&Resource>) -> Option<Self> {
        Some(match (cause, resource) {
            (Cause::Lock, Some(Resource::Lock(_))) => Self::FileLock,
            (Cause::Lock, _) => Self::Lock,
            (Cause::PageFault, _) => Self::Page,
            (Cause::Disk, _) | (_, Some(Resource::File(_) | Resource::InFolder(_))) => Self::File,
            (Cause::Socket, _) | (_, Some(Resource::Socket(_))) => Self::Socket,
            (Cause::Pipe, _) | (_, Some(Resource::Pipe(..))) => Self::Pipe,
            (Cause::Condition | Cause::Poll | Cause::Signal, _) => Self::Event,
            (Cause::Child, _) => Self::Child,
            (Cause::Sleep, _) => Self::Timer,
            (Cause::Preempted | Cause::Yielded, _) => Self::Cpu,
            _ => return None,
        })
    }
}

impl Object {
    pub fn nameless(kind: ObjectKind) -> Self {
        Self { kind, name: None, group: None }
    }

    /// The name of a file, a pipe, a socket or a child.
    pub fn outside_name(&self) -> Option<&str> {
        let is_within =
            matches!(self.kind, ObjectKind::Lock | ObjectKind::FileLock | ObjectKind::Event);
        self.name.as_deref().filter(|_| !is_within)
    }

    /// The same, where it says more in a sentence than "a pipe" or "a child" would.
    pub fn telling_name(&self) -> Option<&str> {
        self.outside_name().filter(|it| match self.kind {
            ObjectKind::Pipe => it.contains('/'),
            kind => kind != ObjectKind::Child,
        })
    }

    /// Its name, or else its kind.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(self.kind.into())
    }

    /// A wait for a child is named by the process that ended it, unless that only sent a signal.
    pub fn ended_by(self, sleeper: Option<&Thread>, waker: Option<&Thread>) -> Self {
        let is_child = |it: &Thread| it.recorded && it.ppid == sleeper.map(|it| it.pid);
        let child = waker.filter(|it| self.kind == ObjectKind::Child && is_child(it));
        Self { name: child.map(|it| format!("{} ({})", it.comm, it.pid)).or(self.name), ..self }
    }
}

impl<'a> Model<'a> {
    /// A sleep after a refusal is on no lock, unless the thread went on to try again.
    fn resource(&self, waited: Waited) -> Option<&'a Resource> {
        let resource = self.tables.resource(waited.resource?)?;
        (!matches!(resource, Resource::Lock(_)) || self.judge().is_lock(waited.point))
            .then_some(resource)
    }

    pub(crate) fn object_at(&self, waited: Waited) -> Option<Object> {
        let (point, resource) = (waited.point, self.resource(waited));
        let name = (self.lock_at(point).map(Into::into))
            .or_else(|| resource.map(names::resource_name))
            .or_else(|| names::variable_name(self.places()[point].word()?, self.tables));
        Some(Object {
            kind: ObjectKind::of(self.judge().cause(point), resource)?,
            name,
            group: None,
        })
    }

    /// Of waits that read the same, each with its time. One that has nearly all names them.
    pub(crate) fn object_among(
        &self,
        waits: impl IntoIterator<Item = (Waited, u64)>,
    ) -> Option<Object> {
        let waits = ranked(waits);
        let by_id = ranked(waits.iter().map(|(it, ns)| (it.resource, *ns)));
        let &(main, main_ns) = by_id.first()?;
        let object = self.object_at(waits.iter().find(|it| it.0.resource == main)?.0)?;
        if by_id.len() == 1 || matches!(object.kind, ObjectKind::Lock | ObjectKind::FileLock) {
            return Some(object);
        }
        let named = Vec::from_iter(
            by_id.iter().filter_map(|&(id, ns)| Some((self.tables.resource(id?)?, ns))),
        );
        let enough_ns = sum(by_id.iter().map(|it| it.1)) / 100 * MAIN_OBJECT_PERCENT;
        let name = match main_ns >= enough_ns {
            true => object.name,
            false => (sum(named.iter().map(|it| it.1)) >= enough_ns)
                .then(|| names::group_name(&Vec::from_iter(named.iter().map(|it| it.0)))),
        };
        let worst = named.iter().take(MAX_WORST_OBJECTS);
        let worst = worst.map(|&(it, ns)| Member { name: names::resource_name(it), ns }).collect();
        Some(Object {
            kind: object.kind,
            name,
            group: Some(Group { count: named.len() as u64, worst }),
        })
    }
}
