"""The plain server: one FastAPI handler around the eager module, with no table, no batching and no limits.

python benchmarks/plain_server.py RUN 'def' | 'async def'
"""

import socket
import sys

import torch
import uvicorn
from fastapi import FastAPI, UploadFile

from mdc_lightning.inputs.images import load_image
from mdc_lightning.modules import MDCModule


def labeller(run):
    module = MDCModule.load_from_checkpoint(run).eval()
    labels = module.labels

    @torch.inference_mode()
    def label(content):
        pixels = torch.tensor(load_image(content, module.schema.photo_size))
        predictions = module.predict({"image": pixels[None]})
        answers, confidences, row = predictions.answers[0].tolist(), predictions.confidence[0].tolist(), {}
        for name, classes, answer, confidence in zip(labels.names, labels.classes, answers, confidences, strict=True):
            row |= {name: classes[answer], f"{name}_confidence": confidence}
        return row

    return label


def main(run, style):
    app, label = FastAPI(), labeller(run)

    def in_a_thread(image: UploadFile):
        return label(image.file.read())

    async def in_the_event_loop(image: UploadFile):
        return label(await image.read())

    app.post("/classify")({"def": in_a_thread, "async def": in_the_event_loop}[style])
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
