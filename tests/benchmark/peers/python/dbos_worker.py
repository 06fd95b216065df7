"""A workflow of three steps on DBOS. Each line `URL MILLIS` is answered with a rate, as JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

THREADS = 16


@DBOS.step()
def add_one(count: int) -> int:
    return count + 1


@DBOS.workflow()
def checkout(count: int) -> int:
    return add_one(add_one(add_one(count)))


def turns_until(end: float) -> int:
    """The last one runs over, and is not counted."""
    turns = -1
    while time.monotonic() < end:
        if checkout(0) != 3:
            raise RuntimeError("a step was left out")
        turns += 1
    return max(turns, 0)


def main() -> None:
    for line in sys.stdin:
        url, millis = line.split()
        DBOS(config={"name": "benchmark", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()
        seconds = int(millis) / 1000
        with ThreadPoolExecutor(THREADS) as threads:
            turns = sum(threads.map(turns_until, [time.monotonic() + seconds] * THREADS))
        # Its background threads would take processor time from the other variants.
        DBOS.destroy()
        print(json.dumps({"rate": turns / seconds}), flush=True)


if __name__ == "__main__":
    main()
