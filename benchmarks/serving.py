"""Load `mdc serve` and plain FastAPI handlers with the same photos from 16 clients on loopback, in one run.

python benchmarks/serving.py RUN PHOTOS [--onnx model.onnx] [--requests 10000] [--plain-requests 2000]

RUN is a run's folder or a checkpoint whose only input is a photo, and PHOTOS is a folder.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import psutil

import mdc_lightning
from mdc_lightning.inputs.paths import find_images

CLIENTS = 16
DISTINCT_PHOTOS = 500
WARM_UP = 300
BOUNDARY = "0f3c9a7e5b1d4c68a2e7"
HERE = Path(__file__).parent


@dataclass
class Load:
    """What the clients saw. ``memory`` is the server's resident megabytes after each tenth of the requests."""

    seconds: float = 0
    errors: int = 0
    latencies: list[float] = field(default_factory=list)
    replies: list[tuple[int, bytes]] = field(default_factory=list)
    memory: list[float] = field(default_factory=list)

    @property
    def rate(self):
        return len(self.latencies) / self.seconds


def http_request(photo):
    part = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="{photo.name}"\r\n\r\n'
    body = part.encode() + photo.read_bytes() + f"\r\n--{BOUNDARY}--\r\n".encode()
    head = (
        "POST /classify HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Content-Type: multipart/form-data; boundary={BOUNDARY}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def send_all(port, server, requests, count):
    """Each client sends its next request once it has an answer. Bare sockets leave the cores to the server."""
    load, numbers = Load(), iter(range(count))

    async def client():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            sent = time.perf_counter()
            writer.write(requests[number % len(requests)])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            load.latencies.append(time.perf_counter() - sent)
            if head.startswith(b"HTTP/1.1 200"):
                load.replies.append((number % len(requests), body))
            else:
                load.errors += 1
            if len(load.latencies) % (count // 10) == 0:
                load.memory.append(server.memory_info().rss / 1e6)
        writer.close()

    start = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(CLIENTS)))
    load.seconds = time.perf_counter() - start
    return load


@contextmanager
def started(*words):
    """A server's port, which it must name on standard error, and its process."""
    with subprocess.Popen([sys.executable, *map(str, words)], stderr=subprocess.PIPE, text=True) as process:
        try:
            said = ""
            while not (found := re.search(r"127\.0\.0\.1:(\d+)", said)):
                line = process.stderr.readline()
                said += line or sys.exit(f"The server did not start:\n{said}")
            yield int(found[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def measure(words, requests, count):
    with started(*words) as (port, server):
        asyncio.run(send_all(port, server, requests, min(WARM_UP, count)))
        return asyncio.run(send_all(port, server, requests, count))


def differences(load, expected):
    """How many replies differ from ``classify`` in anything but a confidence, and the largest gap in those."""
    rows, unlike, gap = expected.drop(columns="image").to_dict("records"), 0, 0.0
    for photo, body in load.replies:
        reply = json.loads(body)
        shared = {name: value for name, value in rows[photo].items() if name in reply}
        unlike += any(reply[name] != value for name, value in shared.items() if not isinstance(value, float))
        gap = max(gap, *(abs(reply[name] - value) for name, value in shared.items() if isinstance(value, float)))
    return unlike, gap


def show(name, load, plain_rate, expected):
    median, slow = np.percentile(load.latencies, [50, 99]) * 1000
    unlike, gap = differences(load, expected)
    memory = ", ".join(f"{load.memory[tenth]:.0f}" for tenth in (0, 4, 9))
    print(
        f"| {name} | {len(load.latencies):,} | {load.errors} | {load.rate:.1f} | {load.rate / plain_rate:.2f}× "
        f"| {median:.0f}, {slow:.0f} | {memory} | {unlike} | {gap:.1g} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--onnx", help="the run's export")
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--plain-requests", type=int, default=2_000)
    arguments = parser.parse_args()

    photos = list(islice(find_images(arguments.photos), min(DISTINCT_PHOTOS, arguments.requests)))
    requests = [http_request(photo) for photo in photos]
    models = {"checkpoint": arguments.run} | ({"ONNX": arguments.onnx} if arguments.onnx else {})
    expected = {kind: mdc_lightning.load(path).classify(photos) for kind, path in models.items()}

    plain = {
        style: measure([HERE / "plain_server.py", arguments.run, style], requests, arguments.plain_requests)
        for style in ("def", "async def")
    }
    plain_rate = max(load.rate for load in plain.values())
    print(
        "| Server | Requests | Errors | Per second | Against the faster plain one | Median, 99th percentile, ms "
        "| MB after 10%, 50%, 100% | Answers unlike classify's | Largest gap in confidence |\n" + "|---" * 9 + "|"
    )
    for style, load in plain.items():
        show(f"plain, `{style}`", load, plain_rate, expected["checkpoint"])
    for kind, path in models.items():
        load = measure(["-m", "mdc_lightning", "serve", path, "--port=0"], requests, arguments.requests)
        show(f"`mdc serve`, {kind}", load, plain_rate, expected[kind])


if __name__ == "__main__":
    main()
