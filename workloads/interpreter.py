"""interpreter.py gil|lock|asyncio: threads that wait for the GIL, or for a threading.Lock."""

import importlib
import sys
import threading
import time

lock = threading.Lock()
waits = []


def compute():
    """All of its time that is not CPU time is waiting for the GIL."""
    start, cpu_start = time.monotonic_ns(), time.thread_time_ns()
    while time.monotonic_ns() - start < 600_000_000:
        pass
    waits.append(time.monotonic_ns() - start - (time.thread_time_ns() - cpu_start))


def take():
    for _ in range(10):
        before = time.monotonic_ns()
        with lock:
            waits.append(time.monotonic_ns() - before)
            time.sleep(0.01)
        time.sleep(0.001)


if sys.argv[1] == "asyncio":
    importlib.import_module("asyncio")
threads = [threading.Thread(target=compute if sys.argv[1] == "gil" else take) for _ in range(3)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(f'{{"wait_ns": {sum(waits)}}}')
