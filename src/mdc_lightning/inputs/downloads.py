"""Fetching the photos that a table gives as addresses: once, into the cache, several at a time."""

import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import dataclass

from tqdm import tqdm

from mdc_lightning.addresses import without_secrets
from mdc_lightning.errors import InputError
from mdc_lightning.files import atomic, cache_home
from mdc_lightning.inputs.fetching import THREAD_NAME, Client, FetchError
from mdc_lightning.inputs.images import Absent, open_photo, why_unreadable
from mdc_lightning.store import Lease, grew_by, held_photos, private_folder

_FOLDER = "downloads"


@dataclass(frozen=True)
class Limits:
    """How hard to try.

    Attributes:
        threads: Downloads at a time.
        attempts: At each address.
        first_pause: Seconds before the second attempt. Each later pause is twice the last.
        longest_wait: Seconds. A server that asks for more, by ``Retry-After``, is asked for nothing more.
        seconds: For one attempt, however steadily its bytes come.
        size: Of one photo, in bytes.
        failures: A server is given up once so many photos in a row have used up their attempts.
    """

    threads: int = 8
    attempts: int = 4
    first_pause: float = 0.5
    longest_wait: float = 300
    seconds: float = 120
    size: int = 100_000_000
    failures: int = 32


LIMITS = Limits()

# By server, the time until which it has asked to be left alone. It holds for the later pieces of a table too.
_quiet_until: dict[str, float] = {}


def download(addresses: Sequence[str]) -> dict[str, str | Absent]:
    """By address, its file in the cache, or why there is none. Only the photos that are not there yet are fetched."""
    addresses = list(dict.fromkeys(addresses))
    names = (hashlib.sha256(address.encode(errors="replace")).hexdigest()[:32] for address in addresses)
    files = dict(zip(addresses, held_photos(_FOLDER, names, Lease()), strict=True))
    lacking = {address: str(file) for address, file in files.items() if not os.path.isfile(file)}  # noqa: PTH113
    reasons = _Batch(lacking, LIMITS).run() if lacking else {}
    return files | {address: Absent(without_secrets(address), reason) for address, reason in reasons.items()}


class _Batch:
    """Some downloads, and what they learn of each server."""

    def __init__(self, files: dict[str, str], limits: Limits) -> None:
        self.files, self.limits = files, limits
        self.client = Client(needs_s3=any(address[:3].lower() == "s3:" for address in files))
        self.stopped, self.counting = threading.Event(), threading.Lock()
        self.failures_in_a_row = Counter[str]()
        self.given_up: dict[str, str] = {}

    def run(self) -> dict[str, str]:
        """By address, why it could not be fetched."""
        try:
            private_folder(_FOLDER)
        except OSError as error:
            raise InputError(
                f"Downloads need the cache, but {cache_home()} cannot be written. Set MDC_CACHE_DIR."
            ) from error
        waiting, reasons = iter(list(self.files)), {}
        bar = tqdm(total=len(self.files), desc="Downloading", unit="photo", leave=False, delay=0.5)

        def work() -> None:
            for address in waiting:
                if self.stopped.is_set():
                    return
                if reason := self._fetch(address):
                    reasons[address] = f"not downloaded: {reason}"
                bar.update()

        pool = ThreadPoolExecutor(self.limits.threads, THREAD_NAME)
        try:
            for worker in as_completed([pool.submit(work) for _ in range(self.limits.threads)]):
                worker.result()
        finally:  # After Ctrl-C or on a full disk, the others stop too.
            self.stopped.set()
            pool.shutdown(wait=False)
            self.client.close()
            bar.close()
        return reasons

    def _fetch(self, address: str) -> str | None:
        """Returns why it failed, if it did."""
        server, reason = without_secrets(address).split("/")[2], ""
        for attempt in range(self.limits.attempts):
            try:
                self._await_turn(server, pause=attempt and self.limits.first_pause * 2 ** (attempt - 1))
            except FetchError as error:
                return str(error)
            try:
                self._keep(self._read(address), self.files[address])
                self.failures_in_a_row[server] = 0
                return None
            except FetchError as error:
                reason = str(error)
                if not error.may_pass:
                    self.failures_in_a_row[server] = 0
                    return reason
                _quiet_until[server] = max(_quiet_until.get(server, 0), time.monotonic() + error.wait)
        self.failures_in_a_row[server] += 1
        if self.failures_in_a_row[server] >= self.limits.failures:
            self.given_up[server] = f"its server was given up after {self.limits.failures} failures ({reason})"
        return reason

    def _await_turn(self, server: str, pause: float) -> None:
        """One reply's ``Retry-After`` holds for all of its server's photos."""
        earliest = time.monotonic() + pause
        while server not in self.given_up:
            left = max(earliest, _quiet_until.get(server, 0)) - time.monotonic()
            if left <= 0:
                return
            if left > self.limits.longest_wait:
                raise FetchError(f"its server asks for a pause of {left / 60:.0f} minutes; repeat the command then")
            if self.stopped.wait(left):
                raise FetchError("interrupted")
        raise FetchError(self.given_up[server])

    def _read(self, address: str) -> bytes:
        content, deadline = bytearray(), time.monotonic() + self.limits.seconds
        with closing(self.client.pieces(address)) as pieces:
            for piece, announced in pieces:
                content += piece
                if max(len(content), announced) > self.limits.size:
                    raise FetchError(f"over the limit of {self.limits.size / 1e6:g} MB")
                if time.monotonic() > deadline or self.stopped.is_set():
                    raise FetchError(f"it took over {self.limits.seconds:g} s")
        return bytes(content)

    def _keep(self, content: bytes, file: str) -> None:
        """A log-in page, or half a photo, must not be kept, or it would never be fetched again."""
        try:
            with open_photo(content) as image:
                image.draft("RGB", (1, 1))
                image.load()
        except Exception as error:  # Decoders raise many kinds for a damaged file.
            raise FetchError(why_unreadable(error)) from None
        with atomic(file) as scratch:
            scratch.write_bytes(content)
        with self.counting:
            grew_by(len(content))
