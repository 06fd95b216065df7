"""Each load, as a function that runs one variant once and gives its figures."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from processes import Worker, redis_command, worker

Figures = dict[str, float]

# Each lock variant, and the language of its worker. A "-short" one retries after 0 to 10 ms.
LOCKS = {
    "distlock": "rust",
    "rslock": "rust",
    "rslock-short": "rust",
    "redisson": "java",
    "redisson-fair": "java",
    "redsync": "go",
    "redsync-short": "go",
    "rueidislock": "go",
}
CEILING = "no lock"


@dataclass
class Bench:
    commands: dict[str, list[str]]
    workers: dict[str, list[Worker]]
    lock_port: int
    delayed_port: int
    data_port: int
    millis: int


@dataclass
class Load:
    name: str
    variants: dict[str, Callable[[], Figures]]
    # Those that start a fresh process each time have nothing to warm up.
    warms_up: bool = True
    prepare: Callable[[], object] = lambda: None


def p99_ms(micros: list[int]) -> float:
    return sorted(micros)[len(micros) * 99 // 100] / 1000


def contend(bench: Bench, variant: str, port: int, processes: int, tasks: int) -> Figures:
    if variant == CEILING:
        variant, processes, tasks = "none", 1, 1
    workers = bench.workers[LOCKS.get(variant, "rust")][:processes]
    redis_command(bench.data_port, "DEL count")
    for each in workers:
        each.tell("lock", variant, port, bench.data_port, tasks, bench.millis)
    answers = [each.answer() for each in workers]
    if int(redis_command(bench.data_port, "GET count")) != sum(each["all"] for each in answers):
        raise RuntimeError(f"{variant} lost an update")
    turns = [turn for each in answers for turn in each["turns"]]
    waits = [wait for each in answers for wait in each["waits_us"]]
    figures = {"rate": sum(turns) * 1000 / bench.millis}
    if variant != "none":
        figures |= {
            "p99_ms": p99_ms(waits),
            "worst_ms": max(waits) / 1000,
            "fairness": min(turns) / max(*turns, 1),
        }
    return figures


def uncontended(bench: Bench, variant: str, port: int, tasks: int) -> Figures:
    answer = bench.workers[LOCKS[variant]][0].ask("lock", variant, port, 0, tasks, bench.millis)
    return {"rate": sum(answer["turns"]) * 1000 / bench.millis}


def lock_loads(bench: Bench) -> Iterator[Load]:
    locks = [variant for variant, language in LOCKS.items() if language in bench.workers]
    for suffix, port in [("", bench.lock_port), (" +1 ms", bench.delayed_port)]:
        for tasks in [1, 64, 512]:
            # With no contention there are no retries to tune.
            plain = [variant for variant in locks if not variant.endswith("-short")]
            runs = {each: partial(uncontended, bench, each, port, tasks) for each in plain}
            yield Load(f"uncontended {tasks}{suffix}", runs)
        for shape in [(2, 32), (8, 1)]:
            runs = {each: partial(contend, bench, each, port, *shape) for each in [CEILING, *locks]}
            yield Load(f"hot {shape[0]}x{shape[1]}{suffix}", runs)


def arrive(bench: Bench, variant: str, port: int, processes: int, rate: int) -> Figures:
    """One process takes new names, and several share one."""
    workers, data_port = bench.workers["rust"][:processes], bench.data_port if processes > 1 else 0
    redis_command(bench.data_port, "DEL count")
    for each in workers:
        each.tell("arrive", variant, port, data_port, rate / processes, 2 * bench.millis)
    times = [time for each in workers for time in each.answer()["times_us"]]
    if data_port and int(redis_command(data_port, "GET count")) != len(times):
        raise RuntimeError(f"{variant} lost an update")
    return {"p50_ms": statistics.median(times) / 1000, "p99_ms": p99_ms(times)}


def arrival_loads(bench: Bench) -> Iterator[Load]:
    # A slower link lowers what one name can carry.
    for suffix, port, hot_rate in [("", bench.lock_port, 800), (" +1 ms", bench.delayed_port, 200)]:
        locks = ["distlock", "rslock"]
        runs = {each: partial(arrive, bench, each, port, 1, 5000) for each in locks}
        yield Load(f"arrivals new{suffix}", runs)
        locks += ["rslock-short"]
        runs = {each: partial(arrive, bench, each, port, 8, hot_rate) for each in locks}
        yield Load(f"arrivals hot{suffix}", runs)


def replica_loads(bench: Bench, primary: Callable[[], int]) -> Iterator[Load]:
    def first_requests(port: Callable[[], int]) -> Figures:
        redis_command(port(), "FLUSHALL")
        return bench.workers["rust"][0].ask(
            "idempotency", "distlock", port(), "first", bench.millis
        )

    ports = {"no replica": lambda: bench.lock_port, "one replica": primary}
    yield Load("replica", {name: partial(first_requests, port) for name, port in ports.items()})


def other_loads(bench: Bench) -> Iterator[Load]:
    rust, port, millis = bench.workers["rust"][0], bench.lock_port, bench.millis

    def on_empty_servers(*order: object) -> Figures:
        for server in [port, bench.data_port]:
            redis_command(server, "FLUSHALL")
        return rust.ask(*order, millis)

    def in_fresh_worker(*order: object) -> Figures:
        redis_command(port, "FLUSHALL")
        with worker(bench.commands["rust"]) as fresh:
            return fresh.ask(*order)

    def drain(variant: str) -> Figures:
        redis_command(port, "FLUSHALL")
        # apalis's worker fails once about 8,000 are due.
        return rust.ask("drain", variant, port, 7_680)

    def fill() -> None:
        for count in [1_000, 1_000_000]:
            rust.ask("fill", f"backlog-{count}", port, count)

    for name, coupons in [("http hot", 1), ("http uncontended", 64)]:
        run = partial(on_empty_servers, "http")
        ways = ["hand", "attribute", "layer"]
        yield Load(name, {way: partial(run, way, port, bench.data_port, coupons) for way in ways})
    for kind in ["first", "replay"]:
        run = partial(on_empty_servers, "idempotency")
        layers = ["distlock", "axum-idempotent"]
        yield Load(f"idempotency {kind}", {each: partial(run, each, port, kind) for each in layers})
    yield Load("100,000 held", {"distlock": partial(in_fresh_worker, "hold", port, 100_000)}, False)
    runs = {f"{n:,}": partial(in_fresh_worker, "wait", port, n) for n in [10_000, 100_000]}
    yield Load("waiters", runs, False)
    runs = {f"{n:,}": partial(in_fresh_worker, "waiting", port, n) for n in [100, 1_000]}
    yield Load("fleet waiting", runs, False)
    runs = {f"{n}": partial(in_fresh_worker, "idle", port, n) for n in [2, 200]}
    yield Load("fleet idle", runs, False)
    yield Load("fleet permits", {"distlock": partial(rust.ask, "permits", port, 1_000)})
    throttle = partial(rust.ask, "throttle", bench.delayed_port, millis)
    yield Load("fleet throttle", {"distlock": throttle})
    queues = ["distlock", "stream", "bullmq", "apalis"]
    yield Load("queue", {each: partial(drain, each) for each in queues})
    late = {"distlock": lambda: {"p99_ms": p99_ms(rust.ask("lateness", port, 200)["late_us"])}}
    yield Load("queue lateness", late)
    cycle = partial(rust.ask, "queue")
    runs = {f"{n:,}": partial(cycle, f"backlog-{n}", port, millis) for n in [1_000, 1_000_000]}
    yield Load("queue backlog", runs, prepare=fill)


def cluster_loads(bench: Bench, url: Callable[[], str]) -> Iterator[Load]:
    def burst() -> Figures:
        return bench.workers["rust"][0].ask("burst", url(), 60_000)

    def take_turns(variant: str) -> Figures:
        return bench.workers["rust"][0].ask("cluster", variant, url(), bench.millis)

    yield Load("cluster 512", {each: partial(take_turns, each) for each in ["distlock", "bare"]})
    yield Load("cluster burst", {"distlock": burst}, False)


def postgres_loads(bench: Bench, url: Callable[[], str]) -> Iterator[Load]:
    rust = bench.workers["rust"][0]

    def ask(order: str, variant: str, database: str, *more: object) -> Figures:
        return rust.ask(f"postgres-{order}", variant, f"{url()}?dbname={database}", *more)

    def runs(order: str, variants: list[str], *more: object) -> dict[str, Callable[[], Figures]]:
        return {each: partial(ask, order, each, "postgres", *more) for each in variants}

    def with_stored(order: str, *more: object) -> dict[str, Callable[[], Figures]]:
        return {"1,000,000 stored": partial(ask, order, "distlock", "stored", *more)}

    fill = cache(lambda: rust.ask("postgres-fill", url(), 1_000_000))
    payments = runs("payments", ["plain", "hand-written", "distlock"], bench.millis)
    yield Load("postgres first", payments | with_stored("payments", bench.millis), prepare=fill)
    locks = ["pg_advisory_lock", "distlock"]
    yield Load("postgres hot", runs("hot", locks, bench.data_port, bench.millis))
    queues = runs("queue", ["apalis", "distlock"], 3200)
    yield Load("postgres queue", queues | with_stored("queue", 3200), prepare=fill)


def step_loads(bench: Bench, postgres: Callable[[], str]) -> Iterator[Load]:
    rust = bench.workers["rust"][0]

    @cache
    def database(name: str) -> str:
        rust.ask("postgres-create", postgres(), name)
        return f"{postgres().rpartition('/')[0]}/{name}"

    def redis(name: str) -> str:
        port = bench.data_port if name == "unfinished" else bench.lock_port
        return f"redis://127.0.0.1:{port}"

    def ask(order: str, variant: str, url: Callable[[], str]) -> Figures:
        return rust.ask(order, variant, url(), bench.millis)

    def fill(url: Callable[[], str]) -> None:
        rust.ask("unfinished", url(), 100_000)

    def on_python() -> Figures:
        return bench.workers["python"][0].ask(database("dbos_python"), bench.millis)

    for store, url in [("redis", redis), ("postgres", database)]:
        few, many = partial(url, "steps"), partial(url, "unfinished")
        runs = {each: partial(ask, "steps", each, few) for each in ["hand-written", "distlock"]}
        yield Load(f"steps {store}", runs)

        runs = {
            "distlock": partial(ask, "workflow", "distlock", partial(url, "workflows")),
            "100,000 unfinished": partial(ask, "workflow", "distlock", many),
        }
        if store == "postgres":
            runs["dbos-rust"] = partial(ask, "workflow", "dbos-rust", partial(url, "dbos_rust"))
            if "python" in bench.workers:
                runs["dbos-python"] = on_python
        yield Load(f"workflow {store}", runs, prepare=partial(fill, many))
