#!/bin/bash
# arm64-tour.sh PROGRAMS PART...: records the workloads in an arm64 guest, into the current folder.
# PROGRAMS has them and holdup, as `make arm64-programs` builds them. To load holdup's programs takes
# an emulator 20 s, so each part is one recording.
set -euo pipefail
programs=$1 sources=$(dirname "$0"); shift
PATH=$programs:$PATH
java=(java -XX:+UseSerialGC -Xshare:off -cp "$programs/classes")
record() { holdup record --debug-dir none --verify-stacks -o "$1.trace" "${@:2}" 2>"$1.log"; }

locks() {
    record locks -- bash -xec "
        primitives spin 1000; faults channel faulty; tokio lock; goroutines mutex
        python3 $sources/nested.py lock; python3 $sources/tasks.py lock
        php -n $sources/nested.php flock; ruby --disable-gems $sources/nested.rb mutex
        ${java[*]} Monitors monitor; ${java[*]} Monitors lock" >/dev/null
}

# V8's frames have names only while holdup keeps up, which in an emulator takes a slow pace.
javascript_lock() { holdup record --debug-dir none -o javascript.trace -- node "$sources/nested.js" lock 200 2>/dev/null; }

# Each prints its own stack, and sleeps there.
accounts() {
    local pids=()
    start() { "${@:2}" >"$1.json" & pids+=($!); }
    start python python3 "$sources/nested.py" account
    start php php -n "$sources/nested.php" account
    start ruby ruby --disable-gems "$sources/nested.rb" account
    start javascript node "$sources/nested.js" account
    start java "${java[@]}" -Xbatch -XX:TieredStopAtLevel=1 Nested account
    start go nested
    for language in python php ruby javascript java go; do
        until [ -s $language.json ]; do sleep 0.5; done
    done
    sleep 3
    record accounts -d 1 -p "$(IFS=,; echo "${pids[*]}")"
    kill "${pids[@]}"
}

switches() { record switches -- bash -ec "ledger 400; frames; ping_pong ${ROUNDS:-2500} 20000" >/dev/null; }

few_switches() { ROUNDS=2500 switches; }

perf_data() {
    perf record -q -N --buildid-mmap -m 4096 -o perf.data -e sched:sched_switch,sched:sched_waking --call-graph dwarf -- ledger 200 >/dev/null
    cp /proc/kallsyms kallsyms
}

# A trace from another kind of machine.
foreign() { holdup summary --json -i foreign.trace >foreign.json; }

for part; do "$part"; done
