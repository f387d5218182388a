"""One model's request and answer, in OpenAPI's terms.

The user's names appear only as keys, since viewers read a description as Markdown.
"""

from typing import Any

from mdc_lightning.serving.form import Field, Form
from mdc_lightning.serving.rows import MAX_PIXELS, Answer
from mdc_lightning.serving.uploads import MULTIPART

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}
_REFUSALS = {
    400: "The form is malformed.",
    401: "The server has a key, and the request lacks it.",
    408: "The upload was too slow.",
    413: "The request is too large.",
    415: "The request is not a form.",
    422: "A field is missing or unknown, or a photo or a number cannot be read.",
    503: "The queue is full.",
}


def add_classify(document: dict[str, Any], form: Form, example: Answer, needs_key: bool) -> None:
    """Put ``POST /classify`` first in an OpenAPI document. Its answer has the keys and types of ``example``."""
    operation: dict[str, Any] = {
        "summary": "Label one row",
        "operationId": "classify",
        "requestBody": _request_body(form),
        "responses": _responses(example),
    }
    if needs_key:
        operation["security"] = [{"key": []}]
        document.setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["paths"] = {"/classify": {"post": operation}} | document["paths"]


def _request_body(form: Form) -> dict[str, Any]:
    properties = {name: _property(own) for name, own in form.fields.items()}
    schema = {"type": "object", "properties": properties, "required": form.required, "additionalProperties": False}
    return {"required": True, "content": {MULTIPART: {"schema": schema}}}


def _responses(example: Answer) -> dict[str, Any]:
    columns = {name: {"type": _TYPES[type(value)]} if value is not None else {} for name, value in example.items()}
    described = {"200": _json("The row that `mdc classify` gives.", columns)}
    for status, meaning in _REFUSALS.items():
        described[str(status)] = _json(meaning, {"detail": {"type": "string"}})
    return described


def _property(own: Field) -> dict[str, Any]:
    if own.photos == 1:
        return _FILE | {"description": f"A photo of up to {MAX_PIXELS:,} pixels."}
    if own.photos:
        return {"type": "array", "items": _FILE, "maxItems": own.photos, "description": f"Up to {own.photos} photos."}
    what = "A number" if own.is_number else "A category" if own.categories else "Text"
    return {"type": "string", "default": "", "description": f"{what}, or empty for no value."}


def _json(description: str, properties: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties}
    return {"description": description, "content": {"application/json": {"schema": schema}}}
