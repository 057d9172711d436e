//! The kinds of record that are read from the kernel's buffers.

#[derive(Clone, Copy)]
pub enum Kind {
    Birth,
    Rename,
    Exec,
    Death,
    Call,
    Stack,
    Enter,
    Return,
    Point(Point),
}

/// Its folder under `events`, and the fields that are read. Not all kernels have those with a `?`.
pub type Event = (&'static str, Kind, &'static [&'static str]);

#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    SystemCall,
    Device,
    SoftInterrupt,
    Vector(&'static str),
    OffCpu,
}

#[derive(Clone, Copy)]
pub enum Point {
    Begin(Span),
    End(Span),
    Fault,
    Switch,
}
