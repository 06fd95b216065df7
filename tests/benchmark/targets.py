"""The targets, as ratios of medians within one run."""

from collections.abc import Iterator
from dataclasses import dataclass

from loads import CEILING

# By load, variant and figure.
Medians = dict[str, dict[str, dict[str, float]]]


@dataclass
class Target:
    load: str
    what: str
    measured: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        if self.at_least is not None:
            return self.measured >= self.at_least
        return self.at_most is not None and self.measured <= self.at_most


# Of the best peer's rate. For the other lock loads it is 0.95.
LEADS = {
    "uncontended 1": 0.9,
    "uncontended 64": 1.1,
    "uncontended 512": 1.5,
    "hot 8x1": 1.2,
    "hot 8x1 +1 ms": 2,
    "hot 2x32": 1.8,
    "hot 2x32 +1 ms": 5,
}


def lock_targets(load: str, variants: dict[str, dict[str, float]]) -> Iterator[Target]:
    ours = variants["distlock"]
    peers = [figures for name, figures in variants.items() if name not in ["distlock", CEILING]]
    lead = ours["rate"] / max(peer["rate"] for peer in peers)
    yield Target(load, "rate / best peer's", lead, at_least=LEADS.get(load, 0.95))
    if load.startswith("hot 8x1"):
        yield Target(load, "fewest / most turns", ours["fairness"], at_least=0.9)
        lowest = min(peer["worst_ms"] for peer in peers)
        yield Target(load, "worst wait / lowest peer's", ours["worst_ms"] / lowest, at_most=1)
    if load.startswith("hot 2x32"):
        lowest = min(peer["p99_ms"] for peer in peers)
        yield Target(load, "p99 wait / lowest peer's", ours["p99_ms"] / lowest, at_most=1)
        share = ours["rate"] / variants[CEILING]["rate"]
        yield Target(load, "rate / no lock's", share, at_least=0.7 if "ms" in load else 0.8)
        tail = ours["p99_ms"] / variants["rslock"]["p99_ms"]
        yield Target(load, "p99 wait / rslock's", tail, at_most=0.1)
        yield Target(load, "fewest / most turns", ours["fairness"], at_least=0.8)


def load_targets(load: str, variants: dict[str, dict[str, float]]) -> Iterator[Target]:
    def ratio(one: str, other: str, figure: str = "rate") -> float:
        return variants[one][figure] / variants[other][figure]

    ours = variants.get("distlock", {})
    match load.split():
        case ["hot" | "uncontended", *_]:
            yield from lock_targets(load, variants)
        case ["http", _]:
            for way in ["attribute", "layer"]:
                yield Target(load, f"{way} / by hand", ratio(way, "hand"), at_least=0.9)
        case ["idempotency", _]:
            peer = "axum-idempotent"
            yield Target(load, f"rate / {peer}'s", ratio("distlock", peer), at_least=1)
        case [_, "held"]:
            yield Target(load, "locks lost", ours["lost"], at_most=0)
            yield Target(load, "bytes each", ours["bytes_each"], at_most=1023)
            yield Target(load, "renewal calls a round", ours["calls_per_round"], at_most=1000)
        case ["waiters"]:
            yield Target(load, "bytes each", variants["100,000"]["bytes_each"], at_most=1023)
            growth = ratio("100,000", "10,000", "us_each")
            yield Target(load, "time each, 100,000 / 10,000", growth, at_most=1.5)
        case ["fleet", "waiting"]:
            yield Target(load, "Redis's cores for 1,000", variants["1,000"]["cores"], at_most=0.1)
            yield Target(load, "cost, 1,000 / 100", ratio("1,000", "100", "cores"), at_most=15)
        case ["fleet", "idle"]:
            growth = ratio("200", "2", "scripts_each")
            yield Target(load, "scripts a message, 200 / 2", growth, at_most=2)
        case ["fleet", "permits"]:
            yield Target(load, "round trips for 1,000", ours["round_trips"], at_most=10)
        case ["fleet", "throttle"]:
            yield Target(load, "calls refused", ours["busy"], at_most=0)
        case ["cluster", "512"]:
            yield Target(load, "rate / bare SET NX's", ratio("distlock", "bare"), at_least=0.9)
        case ["cluster", "burst"]:
            yield Target(load, "of 60,000 free locks, refused", ours["refused"], at_most=0)
        case ["postgres", kind]:
            peers = {
                "first": {"hand-written": 0.75},
                "hot": {"pg_advisory_lock": 1},
                "queue": {"apalis": 1},
            }
            for peer, share in peers[kind].items():
                yield Target(load, f"rate / {peer}'s", ratio("distlock", peer), at_least=share)
            if kind != "hot":
                kept = ratio("1,000,000 stored", "distlock")
                yield Target(load, "rate, 1,000,000 stored / few", kept, at_least=0.8)
        case ["steps", _]:
            share = ratio("distlock", "hand-written")
            yield Target(load, "rate / hand-written checkpoints'", share, at_least=0.9)
        case ["workflow", _]:
            kept = ratio("100,000 unfinished", "distlock")
            yield Target(load, "rate, 100,000 unfinished / none", kept, at_least=0.9)
        case ["queue"]:
            yield Target(load, "rate / BullMQ's", ratio("distlock", "bullmq"), at_least=4)
            yield Target(load, "rate / bare stream's", ratio("distlock", "stream"), at_least=1)
        case ["queue", "lateness"]:
            yield Target(load, "p99 in ms", ours["p99_ms"], at_most=10)
        case ["queue", "backlog"]:
            growth = ratio("1,000", "1,000,000")
            yield Target(load, "cost, 1,000,000 / 1,000", growth, at_most=1.5)


def targets(medians: Medians) -> list[Target]:
    return [target for load, variants in medians.items() for target in load_targets(load, variants)]
