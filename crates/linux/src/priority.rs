//! The calling thread's claim on a CPU. holdup works without it too, so failures are ignored.

/// Its wakeups preempt nobody from now on. It keeps its share of a busy machine.
pub fn run_in_background() {
    // SAFETY: it reads one `sched_param`. On Linux it affects the calling thread alone.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 })
    };
}

/// A nice value, until this is dropped.
pub struct Niceness {
    before: i32,
}

impl Niceness {
    pub fn set(value: i32) -> Self {
        // SAFETY: it takes only integers.
        let before = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
        set_niceness(value);
        Self { before }
    }
}

impl Drop for Niceness {
    fn drop(&mut self) {
        set_niceness(self.before);
    }
}

fn set_niceness(value: i32) {
    // SAFETY: it takes only integers. On Linux it affects the calling thread alone.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, value) };
}
