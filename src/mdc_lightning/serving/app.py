"""The routes."""

from functools import partial
from importlib.metadata import version
from secrets import token_urlsafe

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi_offline import FastAPIOffline
from jinja2 import Environment, PackageLoader

from mdc_lightning.errors import InputError
from mdc_lightning.inference import backend
from mdc_lightning.inference.model import Model
from mdc_lightning.serving import openapi
from mdc_lightning.serving.access import LocalOnly, verify_key
from mdc_lightning.serving.batching import Batcher
from mdc_lightning.serving.form import Form
from mdc_lightning.serving.rows import answer, example_row, prepare
from mdc_lightning.serving.uploads import Receiver

_TEMPLATES = Environment(loader=PackageLoader("mdc_lightning.serving"), autoescape=True, trim_blocks=True)
_PAGE_POLICY = (
    "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'unsafe-inline'; img-src blob: data:; "
    "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)


def create_app(
    model: Model, options: backend.Request, key: str | None, max_upload_mb: float, max_queue: int
) -> FastAPI:
    """An application that serves one model.

    Args:
        model: What answers.
        options: What each answer holds.
        key: What ``POST /classify`` asks for. With None, only this computer's programs are answered.
        max_upload_mb: The largest request.
        max_queue: The most requests that may await their answers.
    """
    form = Form(model.schema)
    receiver = Receiver(form, max_upload_mb)
    answer_rows = partial(answer, model=model, request=options)
    batcher = Batcher(partial(prepare, schema=model.schema), answer_rows, max_queue)
    # This also warms the model up, and refuses options that it cannot meet before any client asks.
    (example,) = answer_rows([example_row(model.schema)])

    app = FastAPIOffline(
        title="mdc serve",
        version=version("mdc-lightning"),
        description=f"A request may hold {max_upload_mb:g} MB, and {max_queue} requests may wait.",
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
        lifespan=lambda _: batcher.running(),
    )
    if key is None:
        app.add_middleware(LocalOnly)

    async def classify(request: Request) -> JSONResponse:
        if key is not None:
            verify_key(request.headers, key)
        batcher.refuse_if_full()
        try:
            return JSONResponse(await batcher.submit(form.read(await receiver.receive(request))))
        except InputError as error:
            raise HTTPException(422, str(error)) from None

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """Say that the model is ready, and how many requests await their answers."""
        return {"status": "ok", "queued": batcher.queued}

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        nonce = token_urlsafe()
        text = _TEMPLATES.get_template("page.html.j2").render(
            form=form, columns=[own.name for own in model.labels.columns], needs_key=key is not None, nonce=nonce
        )
        return HTMLResponse(text, headers={"Content-Security-Policy": _PAGE_POLICY.format(nonce=nonce)})

    # The model decides the fields, so FastAPI has nothing to parse or document here, and a bare route is quicker.
    app.add_route("/classify", classify, ["POST"])
    openapi.add_classify(app.openapi(), form, example, needs_key=key is not None)
    return app
