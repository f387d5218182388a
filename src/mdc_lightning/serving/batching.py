"""Answering concurrent requests together."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from fastapi import HTTPException

from mdc_lightning.serving.form import Submission
from mdc_lightning.serving.rows import Answer, Row, is_thumbnail

MAX_BATCH = 32
_DECODERS = 4
_GATHER_SECONDS = 0.005
_TURNS_TO_ARRIVE = 3  # Of the event loop, in which a request gets from its socket to the queue.


class Batcher:
    """Prepares each request alone, and gives the model all those that became ready while it was busy.

    Args:
        prepare: From a request to a row.
        answer: From rows to their answers. Only one thread ever calls it.
        max_queue: The most requests that may await their answers.

    Attributes:
        queued: How many await them now.
    """

    def __init__(
        self, prepare: Callable[[Submission], Row], answer: Callable[[Sequence[Row]], list[Answer]], max_queue: int
    ) -> None:
        self._prepare, self._answer, self._max_queue = prepare, answer, max_queue
        self._decoders, self._model = ThreadPoolExecutor(_DECODERS), ThreadPoolExecutor(1)
        self._ready: asyncio.Queue[tuple[Row, asyncio.Future[Answer]]] = asyncio.Queue()
        self.queued = 0

    def refuse_if_full(self) -> None:
        """Raise a 503 unless there is room for another request."""
        if self.queued >= self._max_queue:
            message = f"The queue of {self._max_queue} requests is full. Try again shortly."
            raise HTTPException(503, message, {"Retry-After": "1"})

    async def submit(self, submission: Submission) -> Answer:
        """Wait for one request's answer."""
        self.refuse_if_full()
        loop = asyncio.get_running_loop()
        self.queued += 1
        try:
            if is_thumbnail(submission):
                row = self._prepare(submission)
            else:
                row = await loop.run_in_executor(self._decoders, self._prepare, submission)
            answered: asyncio.Future[Answer] = loop.create_future()
            self._ready.put_nowait((row, answered))
            return await answered
        finally:
            self.queued -= 1

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Answer requests until the block ends."""
        with self._decoders, self._model:
            task = asyncio.create_task(self._work())
            try:
                yield
            finally:
                task.cancel()

    async def _work(self) -> None:
        while True:
            rows, futures = zip(*await self._next_batch(), strict=True)
            outcomes = await asyncio.get_running_loop().run_in_executor(self._model, self._outcomes, rows)
            for future, outcome in zip(futures, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    async def _next_batch(self) -> list[tuple[Row, asyncio.Future[Answer]]]:
        """Wait briefly for the requests that are being read or decoded, but never for one that has yet to be sent."""
        batch = [await self._ready.get()]
        with suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                while len(batch) < MAX_BATCH and await self._has_more_than(len(batch)):
                    batch.append(await self._ready.get())
        while len(batch) < MAX_BATCH and not self._ready.empty():
            batch.append(self._ready.get_nowait())
        return batch

    async def _has_more_than(self, count: int) -> bool:
        for _ in range(_TURNS_TO_ARRIVE):
            if self.queued <= count:
                await asyncio.sleep(0)
        return self.queued > count

    def _outcomes(self, rows: Sequence[Row]) -> Sequence[Answer | Exception]:
        """If a batch fails, its rows go one at a time, so that only the row at fault gets the error."""
        try:
            return self._answer(rows)
        except Exception as error:
            return [error] if len(rows) == 1 else [self._outcomes([row])[0] for row in rows]
