import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import read
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from mdc_lightning import run
from mdc_lightning.decisions import DecisionRule, review_curve
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions
from mdc_lightning.reporting.commands import Commands, photo_names
from mdc_lightning.reporting.findings import intervals
from mdc_lightning.reporting.report import Report
from mdc_lightning.reporting.shares import Share
from mdc_lightning.reporting.usability import ScoredColumn, Verdict


def words(markup):
    return " ".join(html.unescape(re.sub(r"</?(b|bdi)\b[^>]*>", "", markup).replace("<", " <")).split())


def rows_of(page, table):
    """The first words of each cell of a table, or nothing if the page lacks it."""
    found = re.search(f'id="{table}">(.*?)</table>', page, re.DOTALL)
    rows = found[1].split("<tr>")[2:] if found else []
    return [[re.sub("<[^>]*>", "", cell).strip() for cell in re.split("<td[^>]*>", row)[1:]] for row in rows]


def page_of(labels, target, logits, **more):
    rule, numbers = DecisionRule(labels), range(len(target))
    return Report("a table", labels, target, "test", target, rule(logits), numbers, rule.curves, **more).render()


def page_with_mistakes(training_rows, outcomes):
    """``outcomes`` gives the test rows of each pair of a label and an answer."""
    names = list(training_rows)
    pairs = torch.tensor([list(map(names.index, pair)) for pair, rows in outcomes.items() for _ in range(rows)])
    labels = LabelSpace(["kind"], [names], [list(training_rows.values())])
    return page_of(labels, pairs[:, :1], [torch.eye(len(names))[pairs[:, 1]]])


def crowded_report():
    names = [f"{'非常长的类别名称' * 3}{k}" if k % 2 else f"{'Unbroken' * 9}{k}" for k in range(150)]
    labels = LabelSpace(["种类", "<i>c</i>"], [names, ["a", "b"]], [list(range(150, 0, -1)), [9, 1]])
    torch.manual_seed(0)
    target = torch.stack([torch.randint(-1, 151, (600,)), torch.randint(2, (600,))], dim=1)
    commands = Commands.of(Path("<i>run/model.ckpt"), Path("<i>.csv"), Path("<i>.csv"))
    texts = {"photo_cells": ["<img src=x>"] * 600, "inputs": ["<i>"], "left_out": {"dates": ["<i>"]}}
    return page_of(labels, target, [torch.randn(600, 150), torch.randn(600, 2)], commands=commands, **texts)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
@pytest.mark.slow
def test_reports_make_no_request_show_labels_as_text_and_fit_a_phone(paper_run):
    Path("crowded.html").write_text(crowded_report())
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for path, label in (
            (paper_run / "report.html", "<b>x</b>"),
            (Path("crowded.html").absolute(), "<i>c</i>"),
        ):
            page, requests = browser.new_page(viewport={"width": 380, "height": 800}, offline=True), []
            page.on("request", lambda request, seen=requests: seen.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
            assert label in page.inner_text("body") and page.locator("i, svg b, img[src=x]").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert all(part in (paper_run / "report.html").read_text() for part in ("Teachers", "t-SNE", "Imbalance shift"))


@pytest.mark.parametrize("rows", [400, 40_000])
def test_the_bootstrap_interval_of_an_accuracy_is_the_binomial_one(rows):
    target = (torch.arange(rows) % 5 == 0).long()[:, None]
    predictions = Predictions(torch.zeros_like(target), [torch.zeros(rows, 2)])
    low, high = intervals(predictions, target, LabelSpace(["a"], [["x", "y"]], [[4, 1]]))["h_acc"]
    assert low < 0.8 < high and high - low == pytest.approx(2 * 1.96 * (0.8 * 0.2 / rows) ** 0.5, rel=0.2)


@pytest.mark.parametrize("classes", [2, 12])
def test_the_interval_of_the_auc_is_that_of_a_plain_bootstrap(classes):
    rng = np.random.default_rng(0)
    truth = np.arange(240) % classes
    logits = torch.from_numpy(rng.normal(size=(240, classes)) + np.eye(classes)[truth])
    chances, picks = logits.softmax(1).numpy(), rng.integers(240, size=(150, 240))
    plain = np.std([roc_auc_score(np.eye(classes)[truth[pick]], chances[pick]) for pick in picks])
    labels = LabelSpace(["a"], [list("abcdefghijkl"[:classes])], [[1] * classes])
    predictions = Predictions(logits.argmax(1, keepdim=True), [logits])
    low, high = intervals(predictions, torch.from_numpy(truth)[:, None], labels)["mean_macro_auc"]
    assert high - low == pytest.approx(2 * 1.96 * plain, rel=0.2)


@pytest.mark.parametrize(("count", "total"), [(0, 4), (10, 10), (17, 40), (950, 1000)])
def test_a_share_has_wilsons_interval(count, total):
    share = Share(count, total)
    assert (share.low, share.high) == pytest.approx(binomtest(count, total).proportion_ci(method="wilson"), abs=1e-4)


@pytest.mark.parametrize(
    ("cells", "wrong", "wrong_in_validation", "guessed", "verdict"),
    [
        (1000, range(990, 1000), range(990, 1000), 500, Verdict.READY),
        (1000, range(800, 1000), range(800, 1000), 500, Verdict.PARTLY),
        (1000, range(0, 1000, 5), range(800, 1000), 500, Verdict.SHORT),
        (1000, range(800, 1000), range(0, 1000, 5), 500, Verdict.SUGGESTIONS),
        (1000, range(990, 1000), range(990, 1000), 990, Verdict.GUESSING),
        (300, [], [], 297, Verdict.UNKNOWN),
        (20, [], [], 5, Verdict.UNKNOWN),
        (40, range(30, 40), [], 26, Verdict.UNKNOWN),
    ],
)
def test_a_verdict_takes_its_threshold_from_validation_and_its_outcome_from_test_rows(
    cells, wrong, wrong_in_validation, guessed, verdict
):
    confidence, positions = torch.linspace(1, 0, cells), np.arange(cells)
    right, validated = (torch.from_numpy(~np.isin(positions, own)) for own in (wrong, wrong_in_validation))
    column, curve = LabelSpace(["a"], [["x", "y"]], [[9, 1]]).columns[0], review_curve(confidence, validated).numpy()
    assert ScoredColumn(column, confidence, right, "x", torch.arange(cells) < guessed, curve).verdict is verdict


def test_rows_are_asked_for_a_small_missed_class_and_not_for_a_mix_up_of_large_ones():
    sizes = {"navy": 900, "black": 800, "teal": 9, "pink": 8}
    outcomes = {("navy", "navy"): 120, ("navy", "black"): 80, ("black", "black"): 200}
    page = page_with_mistakes(sizes, outcomes | {("teal", "navy"): 12, ("pink", "pink"): 2})
    assert rows_of(page, "lacking") == [["kind", "teal", "9", "0 of 12", "navy"]] and "likely to help" in page
    assert rows_of(page, "mix-ups") == [["kind", "navy", "900", "black", "80 of 200"]]
    assert "label that is wrong" not in page

    # Here the small classes fare as well as the large ones, so their size explains nothing.
    page = page_with_mistakes(sizes, outcomes | {("teal", "navy"): 4, ("teal", "teal"): 8, ("pink", "pink"): 9})
    assert not rows_of(page, "lacking") and "likely to help" not in page
    assert [row[1] for row in rows_of(page, "mix-ups")] == ["navy", "teal"]


def test_a_handful_of_test_rows_is_called_too_few_though_all_are_right():
    page = page_with_mistakes({"a": 9, "b": 7}, {("a", "a"): 3, ("b", "b"): 2})
    assert "got 5 of 5" in words(page) and "too few rows to tell" in page and "Usable" not in page


def test_a_page_of_10000_classes_stays_small_and_names_those_that_are_confused():
    sizes = {f"class {k}": 100 for k in range(10_000)}
    names, target = list(sizes), torch.arange(9_700, 10_000).clamp(max=9_990)[:, None]
    logits = torch.zeros(300, 10_000).scatter_(1, target.masked_fill(target == 9_990, 4_321), 1)
    page = page_of(LabelSpace(["kind"], [names], [list(sizes.values())]), target, [logits])
    matrix = page[page.index("the model&#39;s answer<title>") :]
    assert matrix.count(">class 9990<title>") == 2 and "<title>class 9990, class 4321: 10</title>" in matrix
    assert len(page) < 300_000


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        ("images/1.jpg", "images/1.jpg"),
        ("/home/ann/1.jpg", "1.jpg"),
        (r"C:\Users\ann\1.jpg", "1.jpg"),
        (r"\\server\ann\1.jpg", "1.jpg"),
        ("~ann/1.jpg", "1.jpg"),
        ("../../home/ann/1.jpg", "1.jpg"),
        ("file:///home/ann/1.jpg", "1.jpg"),
        ("['a/1.jpg', '/home/ann/2.jpg'; D:/ann/3.png]", "a/1.jpg, 2.jpg, 3.png"),
    ],
)
def test_a_photo_is_named_without_the_folders_of_its_owner(cell, shown):
    assert photo_names(cell) == shown


def test_commands_are_quoted_and_start_from_the_working_folder():
    table = Path("-ann's $(list); 1.csv")
    commands = Commands.of(Path("my runs/model.ckpt").absolute(), table, table)
    assert shlex.split(commands.classify)[:5] == ["mdc", "classify", "my runs/model.ckpt", f"./{table}", "--fill"]
    assert shlex.split(commands.audit) == ["mdc", "audit", f"./{table}", "--out", "audit.xlsx"]
    assert not commands.to_replace
    commands = Commands.of(Path("run/model.ckpt"), table, table, {"encoding": "cp1252", "header_row": 0, "seed": 1})
    assert commands.classify.endswith("review.xlsx --data.encoding cp1252 --data.header_row 0")


def test_a_run_tells_its_unused_inputs_and_no_absolute_path(photos, tiny, tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("private"), read(photos)
    names = [str(photos.parent / name) for name in table["image"]]
    table["image"] = [name.replace("/", "\\") if row % 2 else name for row, name in enumerate(names)]
    table["weight"] = np.random.default_rng(0).normal(size=len(table)).round(3)
    table["heavy"], table["stock"], table["shelf"] = table["weight"] > 0, "7", "top"
    table.to_csv(folder / "shop.csv", index=False)
    settings, roles = tiny | {"data.test_fraction": 0.4}, {"labels": ["colour", "type", "heavy"]}
    run(folder / "shop.csv", folder / "run", inputs=["image", "stock", "weight"], settings=settings, **roles)

    page = (folder / "run/report.html").read_text()
    assert re.search(r'title="\d+\.png"', page) and "mdc audit RUN/config.yaml --out audit.xlsx" in page
    for private in (folder.name, photos.parent.name, folder.parent.name):
        assert private not in page
    assert "Left out: shelf." in words(page) and "no effect on the answers: stock." in words(page)
    changed = {name: float(share.rstrip("%")) for name, share, _ in rows_of(page, "reliance")}
    assert changed["stock"] == 0 and min(changed["image"], changed["weight"]) > 20
