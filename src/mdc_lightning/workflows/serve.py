"""``mdc serve``: answer HTTP requests with a model."""

import math
import sys
import warnings
from pathlib import Path

from mdc_lightning.errors import check, require
from mdc_lightning.inference.backend import Request
from mdc_lightning.workflows.load import load

MAX_UPLOAD_MB = 20.0
MAX_QUEUE = 64


def serve(
    model: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    min_accuracy: float | None = None,
    top_k: int = 1,
    probabilities: bool = False,
    max_upload_mb: float = MAX_UPLOAD_MB,
    max_queue: int = MAX_QUEUE,
) -> None:
    """Serve a model until Ctrl-C or SIGTERM. If ``MDC_API_KEY`` is set, requests must carry that key.

    Args:
        model: A checkpoint, a run's folder or an ONNX file.
        host: The address to listen on. Any but loopback needs a key.
        port: With 0, the system chooses one.
        min_accuracy: Add ``<name>_review`` to the answers, as ``classify`` does.
        top_k: List this many classes per dimension.
        probabilities: Add ``<name>=<class>`` for every class.
        max_upload_mb: The largest request, in megabytes.
        max_queue: The most requests that may await their answers. Further ones get a 503.
    """
    check(0 < max_upload_mb < math.inf, f"--max-upload-mb is {max_upload_mb}; give a number above 0.")
    check(max_queue > 0, f"--max-queue is {max_queue}; it must be at least 1.")
    options = Request(top_k=top_k, probabilities=probabilities, min_accuracy=min_accuracy)
    for library in ("fastapi", "fastapi_offline", "httptools", "python_multipart", "uvicorn"):
        require(library, "serve")
    from mdc_lightning.serving import access, app, connections

    key = access.key_for(host)
    with connections.listen(host, port) as listener, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="PIL")  # A photo's faults are for its sender to hear of.
        application = app.create_app(load(model, "auto"), options, key, max_upload_mb, max_queue)
        print(f"Serving {model} at {connections.address_of(listener)} (Ctrl-C stops it).", file=sys.stderr, flush=True)
        connections.run(application, listener)
