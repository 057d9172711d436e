"""rare.py lock|jobs faulty|healthy: three stalls at a Lock that is otherwise free, or none."""

import queue
import sys
import threading
import time

lock = threading.Lock()
jobs: "queue.Queue[int]" = queue.Queue()


def request() -> None:
    while True:
        with lock:
            pass
        time.sleep(0.005)


def consume() -> None:
    """It waits on a Lock too, but for its next job."""
    while jobs.get():
        for _ in range(10):
            time.sleep(0.005)


threading.Thread(target=request if sys.argv[1] == "lock" else consume, daemon=True).start()
for _ in range(3):
    time.sleep(0.15)
    jobs.put(1)
    with lock:
        time.sleep(0.3 if sys.argv[2] == "faulty" else 0)
time.sleep(0.02)
