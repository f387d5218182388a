"""Receiving a request's form into memory, within limits."""

import asyncio
from collections.abc import AsyncGenerator
from urllib.parse import parse_qsl

from fastapi import HTTPException, Request
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from mdc_lightning.serving.form import MAX_CHARACTERS, Form, Upload

UPLOAD_SECONDS = 30
MULTIPART = "multipart/form-data"

_URL_ENCODED = "application/x-www-form-urlencoded"
_FULL_UPLOADS = 16
_MEGABYTE = 1_000_000
_SPARE_PARTS = 32  # So that a few parts too many get a message that names them.

Parts = list[tuple[str, str | Upload]]


class _ParserInMemory(MultiPartParser):
    spool_max_size = 0  # Never move an upload to a temporary file.


class Receiver:
    """Reads forms. A request takes no place in the queue until it has arrived, so a slow one delays nobody.

    Unfinished uploads share a fixed amount of memory. When that runs out, the oldest of them is given up.

    Args:
        form: The fields to expect.
        max_upload_mb: The most that the body of one request may hold, in megabytes.
    """

    def __init__(self, form: Form, max_upload_mb: float) -> None:
        self._max_bytes = max_upload_mb * _MEGABYTE
        self._max_parts = sum(max(1, own.photos) for own in form.fields.values()) + _SPARE_PARTS
        self._unfinished: dict[asyncio.Timeout, int] = {}  # The bytes of each, oldest first.

    async def receive(self, request: Request) -> Parts:
        """The names and values in a request's form."""
        self._refuse_if_over(int(request.headers.get("content-length", 0)))
        deadline = asyncio.timeout(UPLOAD_SECONDS)
        try:
            async with deadline:
                return await self._parse(request, self._chunks(request, deadline))
        except (TimeoutError, ClientDisconnect):
            raise HTTPException(408, "The upload was too slow. Send it again.", {"Connection": "close"}) from None
        except (MultiPartException, ValueError) as error:
            raise HTTPException(400, f"The form cannot be read: {error}") from None
        finally:
            self._unfinished.pop(deadline, None)

    async def _parse(self, request: Request, chunks: AsyncGenerator[bytes, None]) -> Parts:
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type == _URL_ENCODED:  # What most clients send for a form without files.
            text = b"".join([chunk async for chunk in chunks]).decode()
            pairs = await asyncio.to_thread(parse_qsl, text, True, errors="strict", max_num_fields=self._max_parts)
            return list(pairs)
        if media_type != MULTIPART:
            raise HTTPException(415, f"Send a form, as {MULTIPART}. With curl, give each field with -F.")
        parser = _ParserInMemory(
            request.headers,
            chunks,
            max_files=self._max_parts,
            max_fields=self._max_parts,
            max_part_size=4 * MAX_CHARACTERS,
        )
        form = await parser.parse()
        parts: Parts = [
            (name, value if isinstance(value, str) else Upload(value.filename or "", await value.read()))
            for name, value in form.multi_items()
        ]
        await form.close()
        return parts

    async def _chunks(self, request: Request, deadline: asyncio.Timeout) -> AsyncGenerator[bytes, None]:
        received = 0
        async for chunk in request.stream():
            received += len(chunk)
            self._refuse_if_over(received)
            self._unfinished[deadline] = received
            self._make_room()
            yield chunk

    def _refuse_if_over(self, size: int) -> None:
        if size > self._max_bytes:
            raise HTTPException(413, f"The request is over the limit of {self._max_bytes / _MEGABYTE:g} MB.")

    def _make_room(self) -> None:
        while sum(self._unfinished.values()) > _FULL_UPLOADS * self._max_bytes:
            oldest = next(iter(self._unfinished))
            del self._unfinished[oldest]
            if not oldest.expired():
                oldest.reschedule(0)
