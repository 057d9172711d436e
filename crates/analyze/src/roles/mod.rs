//! Which threads run the same loop, and where in it they wait for work.
//!
//! `sites` numbers the stacks at which a thread could be idle, and `evidence` counts what ends each
//! thread's waits there. From that, `groups` finds the threads of one role, `idle` chooses their
//! idle sites, `stuck` adds those that never got to one, and `plan` holds the verdicts.

mod evidence;
mod groups;
mod idle;
mod plan;
mod sites;
mod stuck;

pub use evidence::{Evidence, Prompt, Waking};
pub use groups::stem;
pub use plan::{Plan, Role, Verdict};
pub use sites::Way;
