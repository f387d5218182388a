"""Every ``bash`` block's ``mdc`` commands and every Python block in the manual are run, on tiny data."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from helpers import ROOT, make_features, make_photos, read

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def shortened(words):
    """The same command, with the least training."""
    if words[0] in ("run", "compare", "fit"):
        words += ["--trainer.max_epochs=1"]
        words += ["--model.backbone=small"] * ("table.csv" not in words and "--init_from" not in words)
    if words[0] == "audit":
        words += ["--folds=2", "--trainer.max_epochs=1"]
    if any("letter" in word for word in words[:5]):
        words += ["--data.letters=2", "--data.head_rows=10"]
    return words


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run_and_the_links_lead_somewhere(page, paper_run, tmp_path, mdc, monkeypatch):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link

    table = read(make_photos(tmp_path, 40))
    table.to_csv("new.csv", index=False)
    table.drop(columns="image").assign(id=range(40)).to_csv("styles.csv", index=False)
    for row, colour in enumerate(table["colour"]):
        Path("tree", str(row % 2), colour).mkdir(parents=True, exist_ok=True)
        shutil.copy(f"images/{row}.png", Path("tree", str(row % 2), colour))
    make_features("table.csv", 100)
    shutil.copy("images/0.png", "photo.jpg")
    shutil.copytree(ROOT / "configs", "configs")
    if "--out runs/shoes" not in text:
        shutil.copytree(paper_run, "runs/shoes")
    monkeypatch.syspath_prepend(".")

    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if file := re.match(r"# (\w+\.(py|yaml))\n", block):
            Path(file[1]).write_text(block)
        elif language == "python":
            exec(block, {})
        elif language == "bash":
            for command in re.findall(r"^(?:PYTHONPATH=\. )?mdc (.*)", block, re.MULTILINE):
                mdc(*shortened(shlex.split(command, comments=True)))
