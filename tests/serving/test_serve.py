"""``mdc serve`` as its clients meet it. Every server here listens on loopback."""

import io
import json
import re
import shutil
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
from helpers import fit, make_features, read, start
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import mdc_lightning
from mdc_lightning.data import ImageTableDataModule
from mdc_lightning.inference.backend import Request
from mdc_lightning.modules import MultiHead
from mdc_lightning.serving import connections, uploads
from mdc_lightning.serving.app import create_app

pytestmark = pytest.mark.slow

TITLE = "<i>shop</i>"
FORM = {"Content-Type": "multipart/form-data; boundary=cut"}
PART = b'--cut\r\nContent-Disposition: form-data; name="image"; filename="a.png"\r\n\r\n'


@contextmanager
def serving(model, key=None, max_upload_mb=1, max_queue=64, **options):
    """A client of a server that runs in a thread."""
    app = create_app(model, Request(**options), key, max_upload_mb, max_queue)
    with connections.listen("127.0.0.1", 0) as listener:
        server = connections.server_for(app)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=connections.address_of(listener), trust_env=False, timeout=60) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Gate:
    """Holds a model's first batch back, so that the next ones are known, and notes their sizes."""

    def __init__(self, model, monkeypatch):
        self.entered, self.opened, self.sizes, stream = threading.Event(), threading.Event(), [], model.stream

        def held(table, **options):
            self.sizes.append(len(table))
            self.entered.set()
            self.opened.wait(60)
            if TITLE in table.cells and (table.cells[TITLE] == "crash").any():
                raise RuntimeError("a fault of the model's")
            return stream(table, **options)

        monkeypatch.setattr(model, "stream", held)


def wait_for_queue(client, count):
    for _ in range(3000):
        if client.get("/health").json()["queued"] == count:
            return
        time.sleep(0.01)
    pytest.fail(f"The queue never held {count}.")


def connect(client):
    return socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20)  # Under the server's limits.


def begin_upload(client, sent, promised):
    connection = connect(client)
    head = f"POST /classify HTTP/1.1\r\nHost: localhost\r\nContent-Type: {FORM['Content-Type']}\r\n"
    connection.sendall(f"{head}Content-Length: {promised}\r\n\r\n".encode() + PART + bytes(sent))
    return connection


def reply_on(connection):
    """All that the server says before it hangs up."""
    try:
        with connection.makefile("rb") as file:
            return file.read()
    except ConnectionResetError:
        return b""


def encoded(image, format):
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


def assert_same(reply, row):
    assert reply.status_code == 200, reply.text
    assert list(reply.json()) == list(row) and reply.json() == pytest.approx(row, abs=1e-4)


@pytest.fixture(scope="module")
def model(paper_run):
    return mdc_lightning.load(paper_run)


@pytest.fixture(scope="module")
def files(photos):
    return sorted((photos.parent / "images").iterdir())[:24]


@pytest.fixture(scope="module")
def mixed(photos, tmp_path_factory):
    """A model of two photo columns, one of which lists several, two numbers and a category."""
    folder, table = tmp_path_factory.mktemp("mixed"), read(photos)
    numbers = read(make_features(folder / "numbers.csv", len(table)))
    paths = f"{photos.parent}/" + table.pop("image")
    table = table.assign(front=paths, more=paths + ";" + np.roll(paths, 1), x1=numbers.x1, x2=numbers.x2)
    table.assign(**{TITLE: numbers.shop.replace("south", '"><b>y</b>')}).to_csv(folder / "table.csv", index=False)
    inputs = ["front", "more", "x1", "x2", TITLE]
    data = ImageTableDataModule(
        folder / "table.csv", labels=["colour", "type"], features=inputs, image_size=8, image_column="front"
    )
    fit(MultiHead, data, save=folder / "model.ckpt", backbone="small")
    return mdc_lightning.load(folder / "model.ckpt")


def test_concurrent_clients_get_the_rows_of_classify(model, files):
    options = {"top_k": 2, "probabilities": True, "min_accuracy": 0.7}
    large = Path("large.jpg")
    Image.open(files[0]).resize((700, 500)).save(large)
    expected = model.classify([*files, large], **options).to_dict("records")
    assert len({row["colour"] for row in expected}) > 1
    with serving(model, **options) as client, ThreadPoolExecutor(8) as pool:
        forms = [{"image": (str(file), file.read_bytes())} for file in [*files, large]]
        for reply, row in zip(pool.map(lambda f: client.post("/classify", files=f), forms), expected, strict=True):
            assert_same(reply, row)


def test_rows_in_one_batch_are_read_as_if_alone_and_a_fault_stays_with_its_row(mixed, files, monkeypatch):
    def post(cells, more=()):
        parts = [("front", (str(files[0]), files[0].read_bytes())), *(("more", own.read_bytes()) for own in more)]
        return client.post("/classify", data={TITLE: "north"} | cells, files=parts)

    def alone(cells, more=()):
        row = {"front": str(files[0]), "more": ";".join(map(str, more)), TITLE: "north"} | cells
        return mixed.classify(pd.DataFrame([row]), probabilities=True).to_dict("records")[0]

    good = [
        ({"x1": "0,5", "x2": "1.234"}, []),
        ({"x1": "1.234", "x2": "500"}, files[1:3]),
        ({"x1": "", "x2": "n/a", TITLE: "new"}, files[2:3]),
    ]
    expected = [alone(*own) for own in good]
    with serving(mixed, probabilities=True) as client, ThreadPoolExecutor(8) as pool:
        gate = Gate(mixed, monkeypatch)
        first = pool.submit(post, *good[0])
        assert gate.entered.wait(30)
        replies = [pool.submit(post, *own) for own in good]
        crash = pool.submit(post, {"x1": "1", "x2": "1", TITLE: "crash"})
        wait_for_queue(client, 5)
        for cells, more, cause in (
            ({"x1": "tall", "x2": "1"}, [], "'x1' is 'tall'"),
            ({"x1": "1", "x2": "inf"}, [], "'x2' is 'inf'"),
            ({"x1": "1,234", "x2": "1"}, [], "comma in 'x1'"),
            ({"x1": "1"}, [], "lacks 'x2'"),
            ({"x1": "1", "x2": "1", "mroe": ""}, [], "Did you mean 'more'?"),
            ({"x1": "1", "x2": "1"}, files[:3], "the model takes 2"),
        ):
            reply = post(cells, more)
            assert reply.status_code == 422 and cause in reply.json()["detail"]
        gate.opened.set()
        for reply, row in zip([first, *replies], [expected[0], *expected], strict=True):
            assert_same(reply.result(), row)
        assert crash.result().status_code == 500 and gate.sizes[:2] == [1, 4]

        gate.sizes.clear()  # The same rows again, in a batch that does not fail.
        gate.opened.clear()
        gate.entered.clear()
        pool.submit(post, *good[0])
        assert gate.entered.wait(30)
        replies = [pool.submit(post, *own) for own in good]
        wait_for_queue(client, 4)
        gate.opened.set()
        for reply, row in zip(replies, expected, strict=True):
            assert_same(reply.result(), row)
        assert gate.sizes == [1, 3]


def test_only_uploaded_bytes_are_read_and_bad_ones_get_their_cause(model, files):
    good = files[0].read_bytes()
    with serving(model, max_upload_mb=0.1) as client:
        for status, cause, request in (
            (422, "never a path", {"data": {"image": str(files[0])}}),
            (422, "never a path", {"files": {"image": (None, str(client.base_url))}}),
            (422, "not an image", {"files": {"image": (str(files[0]), b"")}}),
            (422, "not an image", {"files": {"image": ("a.png", str(files[0]).encode())}}),
            (422, "truncated", {"files": {"image": good[:200]}}),
            (422, "52,000,000 pixels", {"files": {"image": encoded(Image.new("1", (8000, 8000)), "PNG")}}),
            (413, "0.1 MB", {"files": {"image": bytes(100_001)}}),
            (413, "0.1 MB", {"content": iter([PART, *[bytes(10_000)] * 11]), "headers": FORM}),
            (415, "multipart", {"json": {"image": str(files[0])}}),
            (400, "cannot be read", {"content": b"no form", "headers": FORM}),
            (403, "MDC_API_KEY", {"files": {"image": good}, "headers": {"Host": "shop.invalid"}}),
            (403, "MDC_API_KEY", {"files": {"image": good}, "headers": {"Origin": "http://shop.invalid"}}),
        ):
            reply = client.post("/classify", **request)
            assert reply.status_code == status and cause in reply.json()["detail"], reply.text
        assert client.post("/classify", files={"image": good}).status_code == 200


def test_a_full_queue_refuses_at_once_and_recovers(model, files, monkeypatch):
    form = {"image": files[0].read_bytes()}
    with serving(model, max_queue=2) as client, ThreadPoolExecutor(2) as pool:
        gate = Gate(model, monkeypatch)
        waiting = [pool.submit(client.post, "/classify", files=form) for _ in range(2)]
        wait_for_queue(client, 2)
        refused = client.post("/classify", files=form)
        gate.opened.set()
        assert refused.status_code == 503 and refused.headers["Retry-After"]
        assert [own.result().status_code for own in waiting] == [200, 200]
        assert client.post("/classify", files=form).status_code == 200


def test_slow_clients_give_way_to_others_and_are_cut_off(model, files, monkeypatch):
    form = {"image": files[0].read_bytes()}
    with serving(model, max_upload_mb=0.01) as client, ExitStack() as held:
        stalled = [held.enter_context(begin_upload(client, 9_000, 10_000)) for _ in range(20)]
        assert reply_on(stalled[0]).startswith(b"HTTP/1.1 408")  # Their memory ran out.
        assert client.get("/health").json()["queued"] == 0
        assert client.post("/classify", files=form).status_code == 200

        monkeypatch.setattr(connections, "_MAX_CONNECTIONS", 24)
        silent = [held.enter_context(connect(client)) for _ in range(50)]
        assert reply_on(silent[0]) == b""
        assert client.post("/classify", files=form).status_code == 200

        endless = held.enter_context(connect(client))
        endless.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\nCookie: " + b"a" * 66_000)
        assert b"headers are too large" in reply_on(endless)

        monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.05)
        assert reply_on(held.enter_context(begin_upload(client, 1, 1000))).startswith(b"HTTP/1.1 408")
        monkeypatch.setattr(connections, "_CLIENT_SECONDS", 0.05)
        assert reply_on(held.enter_context(connect(client))) == b""


def test_mistakes_in_starting_are_named(paper_run, mdc, monkeypatch):
    monkeypatch.delenv("MDC_API_KEY", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in mdc("serve", paper_run, "--port", port, status=2)
    monkeypatch.setattr(connections, "listen", lambda *_: pytest.fail("It went on to listen."))
    for host in ("0.0.0.0", "::", "", "shop.invalid"):
        assert "MDC_API_KEY" in mdc("serve", paper_run, "--host", host, status=2)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'mdc-lightning[serve]'" in mdc("serve", paper_run, status=2)


def test_the_command_serves_an_export_behind_a_key_with_no_torch_and_stops_cleanly(paper_run, files, mdc):
    mdc("export", paper_run, "--out", "model.onnx")
    (expected,) = mdc_lightning.load("model.onnx").classify(files[0], top_k=2).to_dict("records")
    script = "import sys; sys.modules['torch'] = None; from mdc_lightning.cli import main; main()"
    for stop in (signal.SIGTERM, signal.SIGINT):
        process = start("-c", script, "serve", "model.onnx", "--port=0", "--top-k=2", env={"MDC_API_KEY": "sesame"})
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
                form = {"image": (str(files[0]), files[0].read_bytes())}
                assert client.get("/health").json()["status"] == "ok"
                for wrong in ({}, {"Authorization": "Bearer sesam"}):
                    assert client.post("/classify", files=form, headers=wrong).status_code == 401
                assert_same(client.post("/classify", files=form, headers={"Authorization": "Bearer sesame"}), expected)
                with connect(client) as unfinished:
                    unfinished.sendall(b"POST /classify HTTP/1.1\r\n")
                    process.send_signal(stop)
                    assert process.communicate(timeout=60) == ("", "") and process.returncode == 0
        finally:
            process.kill()


DROP = """(element, bytes) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "<u>mine</u>.png"));
    element.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_and_the_docs_work_in_a_browser_show_names_as_text_and_ask_no_other_host(model, mixed, files):
    answers = model.classify(files)
    row = answers[answers["type"] == "<b>x</b>"].iloc[0]
    with serving(model) as plain, serving(mixed, key="sesame") as keyed, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, foreign = browser.new_page(viewport={"width": 380, "height": 800}), []
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: (foreign.append(route), route.abort()))

        page.goto(str(plain.base_url))
        page.locator("h1").evaluate(DROP, list(Path(row["image"]).read_bytes()))
        expect(page.locator("td strong")).to_have_text([row["colour"], "<b>x</b>"])
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        page.locator("h1").evaluate(DROP, [1, 2, 3])
        expect(page.locator(".error")).to_contain_text("'<u>mine</u>.png' cannot be read")
        expect(page.locator("table")).to_be_hidden()

        page.goto(str(keyed.base_url))
        assert "north" not in page.content()
        for label, text in {"Key": "sesame", "x1": "0,5", "x2": "500", TITLE: "north"}.items():
            page.get_by_label(label).fill(text)
        page.get_by_label("more").set_input_files(files[:2])
        expect(page.locator("table")).to_be_visible()
        cells = {"front": "", "more": f"{files[0]};{files[1]}", "x1": 0.5, "x2": 500, TITLE: "north"}
        (expected,) = mixed.classify(pd.DataFrame([cells])).to_dict("records")
        assert json.loads(page.locator("pre").text_content()) == pytest.approx(expected, abs=1e-4)
        assert page.locator("i").count() == 0

        page.goto(f"{keyed.base_url}/docs")
        page.get_by_text("Label one row").click()
        expect(page.locator(".parameter__name")).to_contain_text(["front", "more", "x1", "x2", TITLE])
        expect(page.get_by_role("button", name="Authorize", exact=True)).to_be_visible()
        assert not foreign
