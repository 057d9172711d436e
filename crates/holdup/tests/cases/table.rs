//! Programs with one fault each. Every one has a healthy twin.

/// In each shell line `$twin` is `faulty` or `healthy`, and the workloads are in the current folder.
pub enum Run {
    /// It is recorded from its start.
    Command(&'static str),
    /// The same, once another program that is not recorded has printed a line, which is `$line`.
    Beside { other: &'static str, command: &'static str },
    /// It is attached to once it has printed a line, for as long as the load lasts.
    Service { service: &'static str, load: &'static str },
    /// The same, with clients of `clients.py`. Each of the two prints its port, and the peer's is
    /// `$line` for the service.
    Site { peer: Peer, service: &'static str, clients: &'static str },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Peer {
    Recorded,
    NotRecorded,
}

pub struct Case {
    pub name: &'static str,
    pub run: Run,
    /// Of the faulty twin's first finding. A case without a pattern has no fault.
    pub pattern: &'static str,
    /// The words that its text must have.
    pub words: &'static [&'static str],
    /// Its chain's root and length, which leads to a function named `culprit`.
    pub chain: Option<(&'static str, usize)>,
}

const fn command(name: &'static str, line: &'static str, pattern: &'static str) -> Case {
    Case { name, run: Run::Command(line), pattern, words: &[], chain: None }
}

const fn service(
    name: &'static str,
    service: &'static str,
    load: &'static str,
    pattern: &'static str,
) -> Case {
    Case { run: Run::Service { service, load }, ..command(name, "", pattern) }
}

const fn site(
    name: &'static str,
    peer: Peer,
    service: &'static str,
    clients: &'static str,
    pattern: &'static str,
) -> Case {
    Case { run: Run::Site { peer, service, clients }, ..command(name, "", pattern) }
}

impl Case {
    const fn saying(self, words: &'static [&'static str]) -> Self {
        Self { words, ..self }
    }

    const fn leading_to(self, root: &'static str, steps: usize) -> Self {
        Self { chain: Some((root, steps)), ..self }
    }
}

const MAX_TITLE: usize = 120;
const CLIENTS: &str = "./service ask 4 200";
const A_WHILE: &str = "sleep 0.8";

#[rustfmt::skip]
pub const CASES: &[Case] = &[
    command("lock_sleep", "./under_lock sleep $twin", "sleep_under_lock").leading_to("sleep", 2),
    command("lock_fsync", "./under_lock fsync $twin", "io_under_lock").leading_to("disk", 2),
    command("lock_compute", "./under_lock compute $twin", "work_under_lock").leading_to("cpu", 2),
    command("lock_pipe", "./under_lock pipe $twin", "io_under_lock").leading_to("sleep", 3),
    command("lock_socket", "./under_lock socket $twin", "io_under_lock").leading_to("cpu", 3),
    command("lock_child", "./under_lock child $twin", "sleep_under_lock").leading_to("sleep", 3),
    command("lock_condition", "./under_lock condition $twin", "sleep_under_lock").leading_to("sleep", 3),
    command("lock_three", "./under_lock three $twin", "nested_lock").leading_to("disk", 4),
    command("lock_preempted", "./under_lock preempted $twin", "holder_preempted").leading_to("run_queue", 2),
    command("lock_inversion", "./under_lock inversion $twin", "priority_inversion").leading_to("run_queue", 2),
    command("crowd_convoy", "./crowds convoy $twin", "lock_convoy"),
    command("crowd_herd", "./crowds herd $twin", "thundering_herd"),
    command("crowd_starved", "./crowds starved $twin", "starved_writer"),
    command("crowd_threads", "./crowds threads $twin", "too_many_threads"),
    command("crowd_sleep", "./crowds sleep $twin", "polling"),
    command("crowd_yield", "./crowds yield $twin", "polling"),
    command("cpp_future", "./faults-cpp future $twin", "sleep_under_lock").leading_to("sleep", 3),
    command("cpp_herd", "./faults-cpp herd $twin", "thundering_herd"),
    command("rust_channel", "./faults-rs channel $twin", "sleep_under_lock").leading_to("sleep", 3),
    command("rust_poll", "./faults-rs poll $twin", "polling"),
    service("request_sleep", "./service thread $(fault sleep)", CLIENTS, "sleep_in_request").saying(&["renew_token"]),
    service("request_loop", "./service loop $(fault compute)", "./service ask 1 200", "blocked_loop").saying(&["derive_key"]),
    service("request_lock", "./service thread $(fault lock)", CLIENTS, "sleep_under_lock").saying(&["table_lock"]),
    // With the usual pause, eight clients that are not held up would fill two CPUs.
    service("request_pool", "./service thread $(fault pool)", "./service ask 8 20 12000", "empty_pool").saying(&["borrow_connection", "query_database"]),
    service("request_signal", "./service asked $(fault signal)", "./service ask 2 15", "missed_signal").saying(&["next_job"]),
    service("brief_sleeps", "python3 troubles.py brief $twin", CLIENTS, "sleep_in_request").saying(&["flush_metrics"]),
    service("python_crowd", "python3 troubles.py crowd $twin", "./service ask 12 150", ""),
    service("python_collector", "python3 troubles.py collector $twin", "./service ask 1 200", "pause").saying(&["garbage collector"]),
    service("python_collector_and_gil", "python3 troubles.py collector $twin", "./service ask 3 100", "work_under_lock").saying(&["garbage collector"]),
    service("python_fork", "python3 troubles.py fork $twin", "./service ask 2 300", "long_computation").saying(&["forks", "save_snapshot"]),
    service("python_driver", "python3 troubles.py driver $twin", CLIENTS, "sleep_in_request").saying(&["load_account (read_reply)"]),
    service("probed_pool", "python3 troubles.py pool $twin", "./service ask 1 200", "empty_pool").saying(&["upload_backup"]),
    service("slow_reader", "python3 troubles.py pipe $twin", A_WHILE, "slow_reader").saying(&["write_audit_log"]),
    service("node_pipes", "mkfifo requests; exec node formatter.js $twin", "for _ in $(seq 130); do echo; sleep 0.01; done >requests", "blocked_loop").saying(&["reloadGrammar"]),
    service("python_futures", "python3 troubles.py futures $twin", A_WHILE, "unsignalled").saying(&["assemble"]),
    service("java_futures", "java -cp classes Orders $twin", A_WHILE, "unsignalled").saying(&["Orders.price"]),
    service("cpp_futures", "./standstill future $twin", A_WHILE, "unsignalled").saying(&["await_result"]),
    service("cpp_guard", "./standstill guard $twin", A_WHILE, "stuck").saying(&["Deadlock", "settings_lock"]),
    site("site_workers", Peer::NotRecorded, "python3 webapp.py $(either 2 24) 0", "close 24:60:/nap/10", "too_few_workers").saying(&["2 of 2", "read_storage"]),
    site("site_upstream", Peer::NotRecorded, "node relay.js $line 99", "24:80:/nap/$(either 120 2)", "slow_upstream").saying(&["GET /nap/*"]),
    site("site_connections", Peer::NotRecorded, "node relay.js $line $(either 2 99)", "24:60:/nap/10", "connection_limit").saying(&["2 connections"]),
    site("site_repeats", Peer::NotRecorded, "python3 webapp.py threads 0 $line", "2:300:/each/$(either 500 2)", "repeated_call").saying(&["500 round trips", "GET /price/*", "fetch_price"]),
    site("site_tiers", Peer::Recorded, "python3 webapp.py asyncio 0 $line", "1:100:/via/crunch/$(either 60 1)", "slow_call").saying(&["GET /crunch/*", "build_report"]),
    site("site_hog", Peer::NotRecorded, "python3 webapp.py asyncio 0", "1:200:/crunch/$(either 60 1) 12:30:/nap/1", "blocked_loop").saying(&["GET /crunch/*", "build_report", "GET /nap/*"]),
    site("site_timer", Peer::NotRecorded, "python3 webapp.py asyncio 0", "12:60:/nap/$(either 120 2)", "sleep_in_request").saying(&["GET /nap/*", "serve_async"]),
    site("site_unseen", Peer::NotRecorded, "node naps.js", "12:60:/nap/$(either 120 2)", "awaiting").saying(&["GET /nap/*"]),
    site("ruby_gvl", Peer::NotRecorded, "ruby shop.rb 16", "1:200:/crunch/$(either 150 1) 12:60:/nap/1", "work_under_lock").saying(&["GVL", "Shop#build_report"]),
    site("ruby_mutex", Peer::NotRecorded, "ruby shop.rb 16", "1:100:/mutex/$(either 80 0) 12:60:/stock", "sleep_under_lock").saying(&["Shop#mutex", "Shop#stock", "Shop#read_storage"]),
    site("ruby_monitor", Peer::NotRecorded, "ruby shop.rb 16", "1:100:/monitor/$(either 80 0) 12:60:/price", "sleep_under_lock").saying(&["Shop#monitor", "Shop#price", "Shop#read_storage"]),
    site("ruby_pool", Peer::NotRecorded, "ruby shop.rb 24 $(either 2 24)", "20:60:/pool/10", "empty_pool").saying(&["Shop#pool", "Shop#read_storage"]),
    site("ruby_queue", Peer::NotRecorded, "ruby shop.rb 24 $(either 2 24)", "20:60:/queue/10", "empty_pool").saying(&["Shop#borrow_connection", "Shop#read_storage"]),
    site("ruby_collector", Peer::NotRecorded, "ruby shop.rb 16", "1:150:/garbage/$(either 6 0) 12:60:/nap/1", "work_under_lock").saying(&["Ruby's garbage collector"]),
    site("php_session", Peer::NotRecorded, "./php-site.sh fpm shop.php", "1:100:/session/$(either 80 0) 8:60:/session/0", "sleep_under_lock").saying(&["/sess_* ", "show_cart (in session_start)", "asleep in usleep"]),
    site("php_flock", Peer::NotRecorded, "./php-site.sh apache shop.php", "1:100:/flock/$(either 80 0) 8:60:/flock/0", "sleep_under_lock").saying(&["/stock", "update_stock", "read_storage"]),
    site("php_function", Peer::NotRecorded, "./php-site.sh fpm shop.php", "1:100:/crunch/$(either 120 1) 8:60:/nap/1", "slow_call").saying(&["build_report"]),
    command("slow_suite", "python3 troubles.py suite $twin", "wait_in_command").saying(&["seed_database"]),
    command("slow_lookup", "unshare -mn python3 troubles.py lookup $twin", "wait_in_command").saying(&["name lookup", "find_mirror"]),
    command("sleep_beside_heartbeat", "python3 troubles.py heartbeat $twin", "wait_in_command"),
    command("sleeping_children", "for _ in 1 2 3 4 5 6; do sleep $([ $twin = faulty ] && echo 0.15 || echo 0); done", "wait_in_command").saying(&["sleep (×6)"]),
    service("many_steps", "python3 troubles.py steps $twin", "./service ask 1 10", "sleep_in_request").saying(&["check_out"]),
    command("openmp_threads", "export OMP_NUM_THREADS=$([ $twin = faulty ] && echo 4 || echo 1); ./matrices & ./matrices; wait", "too_many_threads").saying(&["OMP_NUM_THREADS"]),
    Case {
        run: Run::Beside {
            other: "python3 troubles.py mirror $twin",
            command: "seq 100000 >list; curl -s --noproxy '*' http://127.0.0.1:$line/; gzip list",
        },
        ..command("slow_download", "", "wait_in_command").saying(&["curl"])
    },
];

/// One recording of a case.
#[derive(Clone, Copy)]
pub struct Variant {
    pub is_faulty: bool,
    /// Beside it, a process spins on each CPU.
    pub is_busy: bool,
}

impl Variant {
    pub fn twin(self) -> &'static str {
        if self.is_faulty { "faulty" } else { "healthy" }
    }

    pub fn file(self, case: &Case) -> String {
        format!("{}.{}{}.trace", case.name, self.twin(), if self.is_busy { ".busy" } else { "" })
    }
}

impl Case {
    pub fn variants(&self) -> impl Iterator<Item = Variant> {
        let all = [true, false]
            .map(|is_faulty| [false, true].map(|is_busy| Variant { is_faulty, is_busy }));
        all.into_iter().flatten().filter(|it| !it.is_faulty || !self.pattern.is_empty())
    }

    /// What is wrong with a summary, given as JSON and as text.
    pub fn objection(
        &self,
        variant: Variant,
        summary: &serde_json::Value,
        text: &str,
    ) -> Option<String> {
        let findings = summary["findings"].as_array()?;
        if !variant.is_faulty {
            let mut wrong = findings.iter().filter(|it| it["kind"] != "cpu" || !variant.is_busy);
            let has_run = summary["outcome"] != "nothing_ran";
            return wrong
                .next()
                .map(|it| format!("a false alarm: {}", it["title"]))
                .or((!has_run).then(|| "nothing ran".into()));
        }
        let Some(first) = findings.first() else { return Some("no finding".into()) };
        let shown = text.split("\n1. ").nth(1)?.split("\n2. ").next()?.split("\n\n").next()?;
        let leads_there = |(root, length): (&str, usize)| {
            let steps = first["chain"]["steps"].as_array().map_or(&[][..], Vec::as_slice);
            first["chain"]["root"] == root
                && steps.len() == length
                && steps[length - 1]["stack"].to_string().contains("culprit")
        };
        if first["pattern"] != self.pattern {
            Some(format!("{} in place of {}", first["pattern"], self.pattern))
        } else if first["title"].as_str()?.len() > MAX_TITLE {
            Some("its title does not fit a line".into())
        } else if !self.chain.is_none_or(leads_there) {
            Some(format!("its chain is not {:?}", self.chain))
        } else {
            self.words.iter().find(|it| !shown.contains(**it)).map(|it| format!("no {it:?}"))
        }
    }
}
