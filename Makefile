export PATH := $(PATH):$(HOME)/.cargo/bin
ifneq ($(wildcard $(HOME)/.cargo/bin/rustup),)
export PATH := $(HOME)/.cargo/bin:$(PATH)
endif

# Recording needs root. Building does not, and is left to the user.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI,HOLDUP_RUNS,HOLDUP_BEFORE,HOLDUP_CASES)
HOLDUP := target/release/holdup
PAGE := crates/export/page
BUILT := target/workloads
ON_X86_64 := $(filter x86_64,$(shell uname -m))
ARM64 := target/arm64
ARM64_TARGET := aarch64-unknown-linux-gnu
ARM64_BUILT := $(ARM64)/build/$(ARM64_TARGET)/debug
PARTS := overhead descriptors requests languages goroutines tasks servers estimates hooks throughput scaling uncontended bystanders readers why fixes page
BENCH := $(SUDO) target/release/examples/holdup-bench $(HOLDUP) $(BUILT)
TEST_UNDER = CARGO_TARGET_$(shell uname -m | tr a-z A-Z)_UNKNOWN_LINUX_GNU_RUNNER="$(or $(SUDO),env) $(1)" cargo test --workspace --locked --no-fail-fast
TEST := $(call TEST_UNDER,)
C_SOURCES := $(wildcard workloads/*.c)
BPF_SOURCES := $(wildcard crates/record/bpf/*.c)
TIDY_FLAGS := -D_GNU_SOURCE -DINNER=inner -fopenmp -Wall -Wno-unknown-attributes
BPF_FLAGS := -target bpf -mcpu=v3 -Wall -idirafter target/libbpf -idirafter target/facts

.PHONY: build package demo deps test-packages test-deps page examples lint check test cases bench bench-ftrace verify bench-tools test-arm64 arm64-basics arm64-programs

build: deps
	cargo build --release --locked

# ARCH=arm64 makes those for arm64 on another kind of machine.
package: deps
	scripts/package $(ARCH)

demo: build $(BUILT)/ledger
	$(SUDO) $(HOLDUP) -- $(BUILT)/ledger >/dev/null

deps:
	@scripts/install-deps build

test-packages:
	@scripts/install-deps test

test-deps: $(PAGE)/node_modules/.package-lock.json target/python/installed

$(PAGE)/node_modules/.package-lock.json: $(PAGE)/package-lock.json | test-packages
	cd $(PAGE) && npm ci --ignore-scripts --no-audit --no-fund

target/python/installed: crates/holdup/tests/requirements.txt | test-packages
	python3 -m venv target/python && target/python/bin/pip install -qr $< && touch $@

# The report's script. Its bundle is checked in, so that building holdup needs no Node.
page: test-deps
	HOLDUP_REWRITE=1 cargo test --workspace --locked --lib --quiet the_pages_types >/dev/null
	cd $(PAGE) && npm run -s format >/dev/null && npm run -s build

# The outputs in the README and the tutorial, and the picture. workloads/manual-traces.sh records their traces.
examples: test-deps
	HOLDUP_REWRITE=1 cargo test --workspace --locked --test examples

lint: test-deps target/runtimes/openjdk@25
	cargo fmt --all --check
	rustfmt --check --edition 2024 workloads/*.rs workloads/crates/*.rs
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	cd workloads/tokio && cargo fmt --check && cargo clippy -q --locked --examples --target-dir ../../target/tokio -- -D warnings
	for file in workloads/*.rs; do clippy-driver --edition 2024 --emit metadata --out-dir target -D warnings $$file || exit; done
	@# With a second binary in any workspace, `cargo install --git` would refuse.
	test "$$(for file in $$(find Cargo.toml crates workloads -name Cargo.toml | xargs grep -l '^.workspace.$$'); do \
	    cargo metadata --no-deps --format-version 1 --manifest-path $$file; done | grep -o '"kind":."bin"' | wc -l)" = 1
	scripts/licences check
	shellcheck .ci/run scripts/* workloads/*.sh
	flake8 --max-line-length 100 workloads crates/holdup/tests
	rubocop --config workloads/rubocop.yml workloads/*.rb
	phpcs -q --standard=PSR12 --exclude=PSR1.Files.SideEffects,Squiz.Classes.ValidClassName workloads/*.php
	cd $(PAGE) && npm run -s lint
	cd $(PAGE) && for file in ../../../workloads/*.js; do npx eslint --stdin <$$file || exit; done
	test -z "$$(gofmt -l workloads/*.go)" && for file in workloads/*.go; do go vet $$file || exit; done
	javac -Xlint:all -Werror -d target/java workloads/*.java
	! [ -d target/runtimes/openjdk@25 ] || target/runtimes/openjdk@25/bin/javac -Xlint:all -Werror --release 21 -d target/java workloads/java21/*.java
	clang-format --dry-run -Werror crates/record/bpf/* crates/record/preload/* workloads/*.[ch] workloads/*.cpp
	ln -sfn ../$$(ls -dt target/debug/build/libbpf-sys-*/out/include | head -1) target/libbpf
	ln -sfn ../$$(dirname $$(ls -t target/debug/build/holdup-record-*/out/facts.h | head -1)) target/facts
	clang-tidy --quiet $(BPF_SOURCES) -- $(BPF_FLAGS)
	clang-tidy --quiet $(C_SOURCES) crates/record/preload/*.c -- $(TIDY_FLAGS)
	clang-tidy --quiet workloads/*.cpp -- -std=c++20 $(TIDY_FLAGS)

# All that needs no root: `it` is the one test binary that records.
check: lint
	cargo test --workspace --locked --no-fail-fast --lib --bins --test damage --test traces --test cases --test page --test examples

test: lint $(ON_X86_64:%=arm64-basics) $(addprefix target/runtimes/,python@3.9 python@3.15 python-freethreading@3.14 openjdk@21 openjdk@25 nodejs@24 ruby@3.2 ruby@4.0 php@8.1 php@8.5 go-unstable tokio)
	$(TEST) --quiet

# Records the traces that `make check` judges. HOLDUP_CASES is the start of the names of those to record.
cases: test-deps
	$(TEST) --test it -- --ignored cases::store_anew

bench: bench-tools
	$(BENCH) $(PARTS)

# They need a kernel with a function tracer.
bench-ftrace: bench-tools
	for series in 6.1 6.12; do GUEST_TIMEOUT=900 scripts/guest-run $$series target/release/examples/holdup-bench $(HOLDUP) $(BUILT) ftrace || exit; done

# Each part can run alone, as in `make verify-stacks`.
CASES := cases-1 cases-2 cases-3 cases-4 cases-5
VERIFY := stacks flight soak fixes $(CASES) python java javascript runtimes damage linux-6.1 linux-6.12 linux-7 requests fuzz-files fuzz-runtimes arm64 glibc
.PHONY: $(VERIFY:%=verify-%)
.NOTPARALLEL:

verify: $(VERIFY:%=verify-%)

verify-stacks: bench-tools
	$(BENCH) verify

verify-flight verify-soak: verify-%: bench-tools
	$(BENCH) $*

verify-fixes: test-deps
	$(TEST) --test it -- --ignored diff:: harm::

# These are alike. Together they make ten rounds.
$(CASES:%=verify-%): test-deps
	HOLDUP_RUNS=2 $(TEST) --test it cases::

verify-python: test-deps $(addprefix target/runtimes/,python@3.10 python@3.12 python@3.13 python@3.14 python-freethreading@3.13)
	HOLDUP_RUNS=6 $(TEST) --test it python

verify-java: test-deps $(addprefix target/runtimes/,openjdk@21 openjdk@25)
	HOLDUP_RUNS=20 $(TEST) --test it -- languages::no_java_ languages::javas_

verify-javascript: test-deps $(addprefix target/runtimes/,nodejs@22 nodejs@24)
	HOLDUP_RUNS=15 $(TEST) --test it javascript

verify-runtimes: test-deps $(addprefix target/runtimes/,ruby@3.3 ruby@3.4 go-nocgo@1.23 go-nocgo@1.26 tokio@1.29.1)
	$(TEST) --test it -- php:: ruby:: goroutines:: tasks:: languages::a_stripped_go

verify-damage: test-deps
	HOLDUP_RUNS=50 $(TEST) --test it fuzz::

verify-linux-6.1: test-deps
	$(TEST) --test it -- --ignored --exact guests::the_rest_on_linux_6_1 guests::a_real_time_kernel

verify-linux-6.12: test-deps
	$(TEST) --test it -- --ignored guests::the_rest_on_linux_6_12

verify-linux-7: test-deps
	$(TEST) --test it -- --ignored guests::the_rest_on_linux_7

verify-requests: build test-deps
	$(SUDO) python3 crates/holdup/tests/compare_requests.py $(HOLDUP)

verify-fuzz-files: test-deps
	FUZZ_SECONDS=300 scripts/fuzz trace perf_data ftrace_page messages

verify-fuzz-runtimes: test-deps
	FUZZ_SECONDS=200 scripts/fuzz python php ruby java javascript go

verify-arm64:
	HOLDUP_RUNS=100 $(MAKE) test-arm64

verify-glibc: test-deps
	$(TEST) --no-run
	for suite in trixie sid; do $(call TEST_UNDER,$(CURDIR)/scripts/with-glibc $$suite) --test it -- lock_types:: deadlocks:: java_locks:: || exit; done

bench-tools: test-deps $(addprefix $(BUILT)/,ping_pong relay uncontended ledger frames extremes stall dovecot-load.sh crunch.py servers.sh churn.sh nested.py nested.php nested.rb Nested.java goroutines.go tasks.py Tasks.java) $(addprefix target/runtimes/,tokio openjdk@25 py-spy)
	cargo build --release --locked --workspace --bins --example holdup-bench

# The recording tests for arm64, in an emulator on x86-64.
test-arm64: arm64-programs
	$(TEST) --test it -- --include-ignored arm64::

# What the part that is in `make test` needs.
arm64-basics: $(ARM64)/root $(addprefix $(ARM64)/programs/,ledger frames ping_pong) | test-packages
	scripts/cargo-arm64 build --locked --package holdup
	aarch64-linux-gnu-strip -o $(ARM64)/programs/holdup $(ARM64_BUILT)/holdup

arm64-programs: arm64-basics $(addprefix $(ARM64)/programs/,primitives faults goroutines nested classes)
	scripts/cargo-arm64 test --locked --package holdup --test it --no-run
	aarch64-linux-gnu-strip -o $(ARM64)/programs/it $$(ls -t $(ARM64_BUILT)/deps/it-* | grep -v '\.d$$' | head -1)
	scripts/cargo-arm64 build --locked --release --quiet --examples --manifest-path workloads/tokio/Cargo.toml
	cp $(ARM64)/build/$(ARM64_TARGET)/release/examples/tasks $(ARM64)/programs/tokio

# The guest's system. Its packages are only unpacked, so it lacks the links that their scripts make.
$(ARM64)/root: | test-packages
	DEBIAN_ARCH=arm64 DEBIAN_DEPENDS=1 scripts/from-debian trixie $@.new busybox-static bash coreutils grep sed procps util-linux curl xz-utils gcc libc6-dev \
	    python3 php-cli ruby nodejs default-jre-headless linux-perf
	cd $@.new/usr/bin && ln -sf bash sh && ln -sf php?.? php && ln -sf ../lib/jvm/default-java/bin/java .
	mv $@.new $@

$(ARM64)/programs/%: workloads/%.c $(wildcard workloads/*.h) | test-packages
	mkdir -p $(@D) && aarch64-linux-gnu-gcc -O2 -g -fomit-frame-pointer -mbranch-protection=standard -D_GNU_SOURCE -pthread $< -o $@

$(ARM64)/programs/%: workloads/%.go | test-packages
	GOARCH=arm64 CGO_ENABLED=0 go build -ldflags='-s -w' -o $@ $<

$(ARM64)/programs/%: workloads/%.rs | test-packages
	mkdir -p $(@D) && scripts/cargo-arm64 --rustc -O -g --edition=2024 $< -o $@

$(ARM64)/programs/classes: workloads/Monitors.java workloads/Nested.java | test-packages
	javac --release 17 -d $@ $^ && touch $@

$(BUILT)/%: workloads/%.c $(wildcard workloads/*.h) | deps
	@mkdir -p $(BUILT)
	gcc -O2 -g -fomit-frame-pointer -D_GNU_SOURCE -pthread $< -o $@

$(BUILT)/%.sh: workloads/%.sh
	install -D $< $@

$(BUILT)/%.py: workloads/%.py
	install -D $< $@

$(BUILT)/nested.%: workloads/nested.%
	install -D $< $@

$(BUILT)/Tasks.java: workloads/java21/Tasks.java
	install -D $< $@

$(BUILT)/%.java: workloads/%.java
	install -D $< $@

$(BUILT)/%.go: workloads/%.go
	install -D $< $@

# Other versions than the system's. The tests take whichever are there.
target/runtimes/%:
	@if command -v micromamba >/dev/null; then micromamba create -qy -p $(CURDIR)/$@ -c conda-forge $(subst @,=,$*); \
	else echo "NOT TESTED: $*, which needs micromamba" >&2; fi

target/runtimes/tokio: $(wildcard workloads/tokio/Cargo.* workloads/tokio/src/*)
	cargo install -q --locked --force --examples --path workloads/tokio --target-dir target/tokio --root $@ && touch $@

target/runtimes/tokio@%: $(wildcard workloads/tokio/Cargo.* workloads/tokio/src/*)
	rm -rf $@ && cp -r workloads/tokio $@ && cd $@ && cargo update -q tokio --precise $* && cargo install -q --locked --examples --path . --root .

# Debian has a new Go sooner.
target/runtimes/go-unstable: | test-packages
	scripts/from-debian sid $@ $(foreach part,go src,'?and(?name(^golang-1.*-$(part)$$), ?reverse-depends(?exact-name(golang-$(part))))') || test $$? = 125
	if [ -d $@ ]; then ln -s $$(cd $@ && echo usr/lib/go-1.*/bin) $@/bin; else echo "NOT TESTED: Debian's newest Go" >&2; fi
