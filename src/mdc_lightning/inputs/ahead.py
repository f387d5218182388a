"""Loading batches while the last one is in use."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

_BATCHES_AHEAD = 3


def batches_of(values: Any, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """``values[rows]`` for each batch of rows. Photos that come from their files are decoded ahead, in a thread."""
    if not getattr(values, "is_streamed", False):
        yield from (values[rows] for rows in batches)
        return
    pool, waiting = ThreadPoolExecutor(1, "mdc-ahead"), deque[Future[np.ndarray]]()
    try:
        for rows in batches:
            waiting.append(pool.submit(values.__getitem__, rows))
            if len(waiting) > _BATCHES_AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
