"""Runs the loads beside the peers. Start it with tests/bench, which builds the workers."""

import argparse
import json
import os
import platform
import re
import shlex
import statistics
import sys
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache
from pathlib import Path

import report
from loads import (
    LOCKS,
    Bench,
    Figures,
    Load,
    arrival_loads,
    cluster_loads,
    lock_loads,
    other_loads,
    postgres_loads,
    replica_loads,
    step_loads,
)
from processes import (
    postgres_server,
    redis_cluster,
    redis_command,
    redis_server,
    redis_with_replica,
    round_trip_us,
    worker,
)
from targets import targets

PROCESSES = 8
# The proxy's own hops add the rest of the millisecond.
DELAY_US = 850
JVM_WARM_UP_MS = 6000


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    parser.add_argument("--only", default="", help="run the loads whose names match this regex")
    parser.add_argument("--repeats", type=int, default=5, help="runs of each variant (default 5)")
    parser.add_argument("--millis", type=int, default=1500, help="length of a run (default 1500)")
    parser.add_argument("--out", type=Path, default=Path("target/bench"), help="results' folder")
    for name in ["redis", "rust", "java", "go", "python"]:
        parser.add_argument(f"--{name}", help=argparse.SUPPRESS)
    return parser.parse_args()


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def start(options: argparse.Namespace, stack: ExitStack) -> Bench:
    given = {language: getattr(options, language) for language in set(LOCKS.values())}
    commands = {language: shlex.split(command) for language, command in given.items() if command}
    lock_port, data_port = (stack.enter_context(redis_server(options.redis)) for _ in range(2))
    proxy = stack.enter_context(worker(commands["rust"]))
    workers = {
        language: [stack.enter_context(worker(command)) for _ in range(PROCESSES)]
        for language, command in commands.items()
    }
    if options.python:
        workers["python"] = [stack.enter_context(worker(shlex.split(options.python)))]
    delayed_port = proxy.ask("delay", lock_port, DELAY_US)["port"]
    return Bench(commands, workers, lock_port, delayed_port, data_port, options.millis)


def warm_up_jvms(bench: Bench) -> None:
    """One at a time, so that each has the cores to compile its hot paths."""
    for index, jvm in enumerate(bench.workers.get("java", [])):
        progress(f"warming up JVM {index + 1} of {PROCESSES}")
        for variant, data_port in [("redisson", 0), ("redisson-fair", bench.data_port)]:
            jvm.ask("lock", variant, bench.lock_port, data_port, 4, JVM_WARM_UP_MS // 2)


def measure(load: Load, repeats: int) -> dict[str, dict[str, dict[str, float]]]:
    load.prepare()
    runs: dict[str, list[Figures]] = {variant: [] for variant in load.variants}
    for repeat in range(-1 if load.warms_up else 0, repeats):
        progress(f"  {load.name}: " + (f"{repeat + 1} of {repeats}" if repeat >= 0 else "warm-up"))
        for variant, run in load.variants.items():
            figures = run()
            if repeat >= 0:
                runs[variant].append(figures)

    def summary(values: list[float]) -> dict[str, float]:
        return {"median": statistics.median(values), "min": min(values), "max": max(values)}

    return {
        variant: {name: summary([run[name] for run in series]) for name in series[0]}
        for variant, series in runs.items()
    }


def describe(bench: Bench, repeats: int) -> dict[str, object]:
    info = redis_command(bench.lock_port, "INFO server")
    return {
        "machine": f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}",
        "redis": re.findall(r"redis_version:(\S+)", info)[0],
        "round_trip_us": round(round_trip_us(bench.lock_port)),
        "delayed_round_trip_us": round(round_trip_us(bench.delayed_port)),
        "repeats": repeats,
        "millis": bench.millis,
    }


def main() -> None:
    options = arguments()
    with ExitStack() as stack:
        bench = start(options, stack)
        locks = [load for load in lock_loads(bench) if re.search(options.only, load.name)]
        # Each starts at its first use.
        cluster = cache(lambda: stack.enter_context(redis_cluster(options.redis)))
        postgres = cache(lambda: stack.enter_context(postgres_server()))
        primary = cache(lambda: stack.enter_context(redis_with_replica(options.redis)))
        others = [
            *arrival_loads(bench),
            *replica_loads(bench, primary),
            *other_loads(bench),
            *cluster_loads(bench, cluster),
            *postgres_loads(bench, postgres),
            *step_loads(bench, postgres),
        ]
        others = [load for load in others if re.search(options.only, load.name)]
        if locks:
            warm_up_jvms(bench)
        setup = describe(bench, options.repeats)
        loads = {}
        for index, load in enumerate(locks + others):
            progress(f"load {index + 1} of {len(locks + others)}")
            loads[load.name] = measure(load, options.repeats)

    medians = {
        load: {
            variant: {name: figure["median"] for name, figure in figures.items()}
            for variant, figures in variants.items()
        }
        for load, variants in loads.items()
    }
    results = {
        "setup": setup,
        "loads": loads,
        "targets": [asdict(target) | {"met": target.met} for target in targets(medians)],
        "not_measured": [name for name, language in LOCKS.items() if language not in bench.workers],
    }
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    (options.out / "hot.svg").write_text(report.chart(results))
    print(json.dumps(setup), report.tables(results), sep="\n\n")
    progress(f"The JSON and the chart are in {options.out}")


if __name__ == "__main__":
    main()
