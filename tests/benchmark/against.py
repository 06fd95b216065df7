"""Runs the lock loads on today's code and on an earlier commit's, by turns."""

import argparse
import re
import shlex
import statistics
from contextlib import ExitStack
from dataclasses import replace

from bench import DELAY_US, PROCESSES, measure
from loads import Bench, Load, lock_loads
from processes import redis_server, worker


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench --against COMMIT", description=__doc__)
    parser.add_argument("--only", default="", help="run the loads whose names match this regex")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each version (default 5)")
    parser.add_argument("--millis", type=int, default=1500, help="length of a run (default 1500)")
    for name in ["redis", "rust", "before"]:
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = arguments()
    with ExitStack() as stack:
        lock_port, data_port = (stack.enter_context(redis_server(options.redis)) for _ in range(2))
        proxy = stack.enter_context(worker(shlex.split(options.rust)))
        delayed_port = proxy.ask("delay", lock_port, DELAY_US)["port"]
        servers = Bench({}, {}, lock_port, delayed_port, data_port, options.millis)

        def loads_of(command: str) -> list[Load]:
            crew = [stack.enter_context(worker(shlex.split(command))) for _ in range(PROCESSES)]
            loads = lock_loads(replace(servers, workers={"rust": crew}))
            return [load for load in loads if re.search(options.only, load.name)]

        rows = {}
        for now, before in zip(loads_of(options.rust), loads_of(options.before), strict=True):
            runs = {"now": now.variants["distlock"], "before": before.variants["distlock"]}
            figures = measure(Load(now.name, runs), options.repeats)
            rows[now.name] = [figures[version]["rate"]["median"] for version in runs]

    print("| load | sections a second | before | ratio |\n|---|---|---|---|")
    for name, (rate, earlier) in rows.items():
        print(f"| {name} | {rate:,.0f} | {earlier:,.0f} | {rate / earlier:.2f} |")
    mean = statistics.geometric_mean(rate / earlier for rate, earlier in rows.values())
    print(f"| geometric mean | | | {mean:.2f} |")


if __name__ == "__main__":
    main()
