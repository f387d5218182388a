import shutil
from pathlib import Path

import pytest
import torch
from playwright.sync_api import sync_playwright

from mdc_lightning.decisions import DecisionRule
from mdc_lightning.labels import LabelSpace
from mdc_lightning.metrics import Predictions
from mdc_lightning.reporting.findings import intervals
from mdc_lightning.reporting.report import Report


def crowded_report():
    names = [f"{'非常长的类别名称' * 3}{k}" if k % 2 else f"{'Unbroken' * 9}{k}" for k in range(150)]
    labels = LabelSpace(["种类", "<i>c</i>"], [names, ["a", "b"]], [list(range(150, 0, -1)), [9, 1]])
    torch.manual_seed(0)
    target = torch.stack([torch.randint(-1, 151, (600,)), torch.randint(2, (600,))], dim=1)
    rule = DecisionRule(labels)
    predictions = rule([torch.randn(600, 150), torch.randn(600, 2)])
    return Report("crowded", labels, target, "test", target, predictions, ["<img src=x>"] * 600, rule.curves).render()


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
