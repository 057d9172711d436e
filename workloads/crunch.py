"""crunch.py threads|processes: two workers compute for a second. Prints how much they got done."""

import concurrent.futures
import sys
import time


def crunch(seconds):
    end, rounds = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        rounds += sum(range(1000)) > 0
    return rounds


if __name__ == "__main__":
    futures = concurrent.futures
    pool = futures.ThreadPoolExecutor if sys.argv[1] == "threads" else futures.ProcessPoolExecutor
    with pool(2) as workers:
        print(f"{sum(workers.map(crunch, [1, 1]))} ops/sec")
