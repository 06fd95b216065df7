"""The servers and workers that the benchmark starts, all on loopback."""

import json
import select
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def redis_server(program: str) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "--port", str(port), "--bind", "127.0.0.1", "--save", ""]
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
