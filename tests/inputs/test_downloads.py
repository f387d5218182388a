"""Downloads, from a server of the tests' own on loopback."""

import base64
import gzip
import io
import logging
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from mdc_lightning.addresses import without_secrets
from mdc_lightning.errors import InputError
from mdc_lightning.inputs import downloads, fetching
from mdc_lightning.inputs.photo import PhotoInput
from mdc_lightning.store import make_room
from mdc_lightning.tables.table import Table


def grey(level):
    file = io.BytesIO()
    Image.new("L", (8, 8), level).save(file, "PNG")
    return file.getvalue()


class Handler(BaseHTTPRequestHandler):
    """``/<behaviour>/<grey level>``."""

    def do_GET(self):
        _, kind, level = self.path.partition("?")[0].split("/")
        server, photo = self.server, grey(int(level))
        server.asked[kind, int(level)] += 1
        server.log.append((time.monotonic(), self.path, self.headers))
        is_first = server.asked[kind, int(level)] == 1
        with suppress(OSError):
            if kind.isdigit():
                self.reply(int(kind))
            elif kind == "later" or (kind == "busy" and is_first):
                self.reply(429, **{"Retry-After": 1 if kind == "busy" else "Fri, 01 Jan 2100 00:00:00 GMT"})
            elif kind in ("moved", "loop"):
                self.reply(302, Location=self.path.replace("moved", "ok"))
                self.pour(b"x" * 1000, 0.01)
            elif kind in ("endless", "drip"):
                self.reply(200)
                self.pour(*((b"x" * 10_000, 0) if kind == "endless" else (b"x", 0.02)))
            elif kind == "huge" or (kind == "cut" and is_first):
                self.reply(200, photo[:20], **{"Content-Length": 10**12 if kind == "huge" else len(photo)})
            elif kind == "bomb":
                self.reply(200, gzip.compress(bytes(10**6)), **{"Content-Encoding": "gzip"})
            elif kind == "silent":
                self.rfile.read(1)
            else:
                if kind == "together":
                    server.meeting.wait(20)
                self.reply(200, {"page": b"<html>Log in</html>", "half": photo[:45]}.get(kind, photo))

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def pour(self, piece, pause):
        while True:
            self.wfile.write(piece)
            time.sleep(pause)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("MDC_CACHE_DIR", "NETRC", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setattr(downloads, "LIMITS", downloads.Limits(first_pause=0.01, size=100_000))
    monkeypatch.setattr(downloads, "_quiet_until", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as own:
        own.request_queue_size = 32
        own.server_bind()
        own.server_activate()
        own.asked, own.log, own.meeting = Counter(), [], threading.Barrier(4)
        own.url = f"http://127.0.0.1:{own.server_port}"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.shutdown()


def read(addresses, download=True, **options):
    return PhotoInput("image", 8).read(Table(pd.DataFrame({"image": addresses}), download=download, **options))


def limit(monkeypatch, **limits):
    monkeypatch.setattr(downloads, "LIMITS", replace(downloads.LIMITS, **limits))


def test_nothing_is_fetched_unasked(server):
    with pytest.raises(InputError, match=r"/ok/1'.*--data\.download true"):
        read([f"{server.url}/ok/1?token=x"], download=False)
    Path("a.png").write_bytes(grey(1))
    assert "--data.download" in read(["a.png", f"{server.url}/ok/1"], download=False).errors[1]
    assert not server.asked


def test_photos_come_in_parallel_and_once(server):
    kinds = ["together"] * 4 + ["moved", "cut"]
    addresses = [f"{server.url}/{kind}/{level}" for level, kind in enumerate(kinds)] * 2
    photos = read(addresses, cache_bytes=1e9)
    assert not photos.errors and photos.pixels[:, 0, 0, 0].tolist() == [*range(6)] * 2
    assert server.asked.total() == 8 and (read(addresses[::-1], cache_bytes=1e9).pixels == photos.pixels[::-1]).all()
    assert server.asked.total() == 8 and len(list(Path("MDC_CACHE_DIR").rglob("*.pack"))) == 1
    make_room(0, 0)
    assert len(list(Path("MDC_CACHE_DIR").rglob("*.photo"))) == 6
    del photos
    make_room(0, 0)
    assert not list(Path("MDC_CACHE_DIR").rglob("*.photo"))


def test_each_failure_has_its_row_and_no_secret_is_told(server, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(fetching, "SILENT_SECONDS", 0.5)
    limit(monkeypatch, seconds=0.5, attempts=2)
    reasons = {"404": "404", "503": "503", "loop": "redirects", "silent": "in time", "drip": "took over"}
    reasons |= {"page": "not an image", "half": "truncated"} | dict.fromkeys(["huge", "endless", "bomb"], "0.1 MB")
    start = server.url.replace("//", "//ann:secret@")
    errors = read([f"{start}/{kind}/1?token=secret" for kind in [*reasons, "ok"]] + ["http://[secret"]).errors
    assert list(errors) == [*range(len(reasons)), len(reasons) + 1] and "secret" not in f"{errors}{caplog.text}"
    for row, reason in enumerate(reasons.values()):
        assert reason in errors[row]
    assert (server.asked["404", 1], server.asked["503", 1]) == (1, 2)
    assert server.log[0][2]["Authorization"] == f"Basic {base64.b64encode(b'ann:secret').decode()}"
    assert len(list(Path("MDC_CACHE_DIR/downloads").iterdir())) == 1


def test_retry_after_is_honoured(server):
    assert not read([f"{server.url}/busy/1"]).errors and server.log[1][0] - server.log[0][0] >= 1
    errors = read([f"{server.url}/later/{level}" for level in range(50)]).errors
    assert len(errors) == 50 and "repeat the command" in errors[49] and server.asked.total() <= 2 + 8
    assert read([f"{server.url}/ok/1"]).errors and not server.asked["ok", 1]


def test_a_server_that_always_fails_is_given_up(server, monkeypatch):
    limit(monkeypatch, attempts=1, failures=3)
    assert "given up" in read([f"{server.url}/500/{level}" for level in range(50)]).errors[49]
    assert server.asked.total() < 20


def test_an_interrupted_download_goes_on_where_it_stopped(server, monkeypatch):
    limit(monkeypatch, threads=1)
    addresses = [f"{server.url}/ok/{level}" for level in range(6)]

    def interrupt(_):
        if server.asked.total() == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(downloads, "grew_by", interrupt)
    with pytest.raises(KeyboardInterrupt):
        read(addresses)
    assert server.asked.total() == 3 and not read(addresses).errors and server.asked.total() == 6


@pytest.mark.parametrize("has_keys", [False, True])
def test_s3_is_read_with_the_users_keys_or_none(has_keys, server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
    # Should a metadata service ever be asked, it is this server that hears of it.
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", server.url)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{server.url}/404/0")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") if has_keys else ():
        monkeypatch.setenv(name, "made-up")
    photos = read(["s3://bucket/7", "s3://403/8"])
    assert photos.pixels[0, 0, 0, 0] == 7 and photos.errors == {1: "not downloaded: the server answered 403"}
    assert ["X-Amz-Signature" in path for _, path, _ in server.log] == [has_keys] * 2


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("row 2: 'https://a:b@c@shop.example/a.jpg?k=v&q=1': 404", "row 2: 'https://shop.example/a.jpg': 404"),
        ("HTTP://shop.example/a@2x.jpg#key, s3://b/k?x=y.", "HTTP://shop.example/a@2x.jpg, s3://b/k."),
        ("'https://shop.example/ann's shoe.jpg?n=a b&k=v'", "'https://shop.example/ann's shoe.jpg'"),
        ("lacks 'https:/a:b@shop.example/1?k'", "lacks 'https:/shop.example/1'"),
        ("s3://key:se/cr#et@bucket/1 http://shop:80/a@2x", "s3://bucket/1 http://shop:80/a@2x"),
        ("Is it images/a.jpg? Say so.", "Is it images/a.jpg? Say so."),
    ],
)
def test_secrets_are_taken_out_of_any_text(text, shown):
    assert without_secrets(text) == shown


@pytest.mark.slow
def test_no_command_tells_a_secret(server, mdc, caplog):
    start = server.url.replace("//", "//ann:hush@")
    addresses = [f"{start}/ok/{level * 6}?token=hush" for level in range(40)] + [f"{start}/404/1?token=hush"]
    pd.DataFrame({"image_url": addresses, "kind": ["a", "b"] * 20 + ["a"]}).to_csv("labels.csv", index=False)
    run = ["run", "labels.csv", "--out=run", "--recipe=scratch", "--trainer.max_epochs=1", "--model.backbone=small"]
    said = mdc(*run, status=2)
    assert "--data.download true" in said and not server.asked
    said += mdc(*run, "--data.download=true", status=2)
    assert f"row 42: '{server.url}/404/1': not downloaded: the server answered 404" in said
    said += mdc("inspect", "labels.csv", "--data.download=true")
    said += mdc(*run, "--data.download=true", "--data.skip_unreadable=true")
    said += mdc("classify", "run", "labels.csv", "--data.download=true", "--out=answers.xlsx", status=1)
    pd.DataFrame({"image": addresses[:3], "kind": "a"}).to_csv("few.csv", index=False)
    said += mdc("score", "few.csv", "labels.csv", status=2)
    assert "hush" not in said + caplog.text and server.asked["ok", 0] == 1
    assert not [path for path in Path("run").rglob("*") if path.is_file() and b"hush" in path.read_bytes()]
