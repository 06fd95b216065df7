"""The servers and workers that the benchmark starts, all on loopback."""

import json
import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

Answer = dict[str, Any]

PATIENCE_SECONDS = 180


@contextmanager
def running(command: list[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


class Worker:
    """A process that answers each line with a line of JSON."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        assert process.stdin and process.stdout
        self.orders, self.answers = process.stdin, process.stdout

    def tell(self, *words: object) -> None:
        print(*words, file=self.orders, flush=True)

    def answer(self) -> Answer:
        if not select.select([self.answers], [], [], PATIENCE_SECONDS)[0]:
            raise RuntimeError(f"a worker gave no answer in {PATIENCE_SECONDS} s")
        line = self.answers.readline()
        if not line:
            raise RuntimeError("a worker failed; its error is above")
        return json.loads(line)

    def ask(self, *words: object) -> Answer:
        self.tell(*words)
        return self.answer()


@contextmanager
def worker(command: list[str]) -> Iterator[Worker]:
    with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Worker(process)


def redis_command(port: int, command: str) -> str:
    """Sends a command whose reply is one line or one string."""
    with socket.create_connection(("127.0.0.1", port)) as link, link.makefile("rb") as replies:
        link.sendall(f"{command}\r\n".encode())
        first = replies.readline().decode().strip()
        return replies.read(max(int(first[1:]), 0)).decode() if first[0] == "$" else first[1:]


def round_trip_us(port: int) -> float:
    """The median time of a PING."""
    times = []
    with socket.create_connection(("127.0.0.1", port)) as link:
        for _ in range(501):
            sent = time.perf_counter()
            link.sendall(b"PING\r\n")
            link.recv(64)
            times.append(time.perf_counter() - sent)
    return sorted(times)[250] * 1e6


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def redis_server(program: str, *more: str) -> Iterator[int]:
    port = free_port()
    command = [program, "--port", str(port), "--bind", "127.0.0.1", "--save", "", *more]
    with running(command, stdout=subprocess.DEVNULL) as process:
        for _ in range(500):
            try:
                info = redis_command(port, "INFO server")
            except ConnectionError:
                time.sleep(0.02)
                continue
            # Another program may have taken the port since the probe.
            if f"process_id:{process.pid}\r" in info:
                yield port
                return
        raise RuntimeError(f"{program} did not start")


@contextmanager
def redis_with_replica(program: str) -> Iterator[int]:
    """Gives the primary's port."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        port = stack.enter_context(redis_server(program, "--repl-diskless-sync-delay", "0"))
        follow = ["--dir", folder, "--replicaof", "127.0.0.1", str(port)]
        stack.enter_context(redis_server(program, *follow))
        for _ in range(300):
            if "state=online" in redis_command(port, "INFO replication"):
                yield port
                return
            time.sleep(0.1)
        raise RuntimeError("the replica did not come online")


@contextmanager
def redis_cluster(program: str) -> Iterator[str]:
    """Three primaries. Gives the URL."""
    with ExitStack() as stack:
        folder, buses = stack.enter_context(tempfile.TemporaryDirectory()), {}
        for shard, (first, last) in enumerate([(0, 5460), (5461, 10922), (10923, 16383)]):
            bus = free_port()
            more = f"--cluster-enabled yes --cluster-port {bus} --cluster-config-file".split()
            port = stack.enter_context(redis_server(program, *more, f"{folder}/{shard}"))
            redis_command(port, f"CLUSTER ADDSLOTSRANGE {first} {last}")
            for other, its_bus in buses.items():
                redis_command(port, f"CLUSTER MEET 127.0.0.1 {other} {its_bus}")
            buses[port] = bus
        for _ in range(300):
            if all("cluster_state:ok" in redis_command(port, "CLUSTER INFO") for port in buses):
                yield f"redis+cluster://127.0.0.1:{port}"
                return
            time.sleep(0.1)
        raise RuntimeError("the cluster did not form")


@contextmanager
def postgres_server() -> Iterator[str]:
    """With its default settings, so `fsync` is on. Gives the URL."""
    user, port = "nobody" if os.geteuid() == 0 else None, str(free_port())
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        there: dict[str, Any] = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        make = ["initdb", "-D", "data", "-U", "bench", "--auth=trust", "--no-locale", "-E", "UTF8"]
        subprocess.run(make, check=True, **there)
        command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with running(command, stderr=subprocess.DEVNULL, **there) as process:
            try:
                while subprocess.call(["pg_isready", "-h", folder, "-p", port], **there):
                    if process.poll() is not None:
                        raise RuntimeError("PostgreSQL did not start")
                    time.sleep(0.1)
                yield f"postgres://bench@127.0.0.1:{port}/postgres"
            finally:
                # A kill would leave its children behind.
                process.send_signal(signal.SIGQUIT)
                process.wait()
