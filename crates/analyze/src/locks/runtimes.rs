//! Runtimes whose tasks wait for each other without the kernel's knowing.

use holdup_trace::Tables;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Unseen {
    pub runtime: &'static str,
    /// What it calls the things that wait.
    pub tasks: &'static str,
    /// What does see them.
    pub tool: &'static str,
}

enum Sign {
    Go,
    Function(&'static str),
    Module(&'static str),
    /// The name that the runtime gives its own threads, which survives stripping.
    Thread(&'static str),
}

const RUNTIMES: [(&str, &str, &str, &[Sign]); 6] = [
    (
        "Go",
        "goroutines",
        "`go tool pprof` on its mutex and block profiles",
        &[Sign::Go, Sign::Function("runtime.futex")],
    ),
    (
        "Tokio",
        "async tasks",
        "tokio-console",
        &[
            Sign::Function("tokio::runtime::"),
            Sign::Thread("tokio-runtime-w"),
            Sign::Thread("tokio-rt-worker"),
        ],
    ),
    (
        "smol or async-std",
        "async tasks",
        "spans of the tracing crate",
        &[Sign::Function("async_executor::"), Sign::Thread("async-std/")],
    ),
    (
        "asyncio",
        "async tasks",
        "`python -m asyncio pstree` (3.14) or aiomonitor",
        &[Sign::Module("_asyncio.")],
    ),
    ("Java", "virtual threads", "Java Flight Recorder", &[Sign::Thread("VirtualThread-u")]),
    ("Erlang", "processes", "lcnt and recon", &[Sign::Module("beam.smp")]),
];

pub(super) fn unseen(tables: &Tables) -> Vec<Unseen> {
    let shows = |sign: &Sign| match *sign {
        Sign::Go => tables.modules().any(|it| it.go),
        Sign::Function(start) => {
            tables.functions().any(|it| it.trim_start_matches('<').starts_with(start))
        }
        Sign::Module(start) => tables
            .modules()
            .any(|it| it.path.rsplit('/').next().is_some_and(|it| it.starts_with(start))),
        Sign::Thread(start) => {
            tables.threads().any(|(_, it)| it.recorded && it.comm.starts_with(start))
        }
    };
    let present = RUNTIMES.iter().filter(|(.., signs)| signs.iter().any(shows));
    present.map(|&(runtime, tasks, tool, _)| Unseen { runtime, tasks, tool }).collect()
}
