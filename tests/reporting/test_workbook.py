"""The workbook to review: what it shows, what it keeps, and what counts when it comes back."""

import io
import json
import shutil
import subprocess
from datetime import datetime
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from helpers import finish, noisy_table, read, start
from openpyxl import Workbook, load_workbook
from openpyxl.styles import PatternFill
from openpyxl.worksheet.table import Table as ExcelTable
from PIL import Image

from mdc_lightning import load, run
from mdc_lightning.data import FeatureTableDataModule, ImageTableDataModule
from mdc_lightning.inference.model import Model
from mdc_lightning.reporting.workbook import sheet, thumbnails
from mdc_lightning.reporting.workbook.audit import write_audit_workbook
from mdc_lightning.tables.guesses import companion_columns
from mdc_lightning.tables.reading import read_table

LABELS = ["kind", "grade"]
SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    table = noisy_table(300).replace({"k1": "oak, dark", "k2": "=1+1", "k3": "007"})
    run(table, folder / "run", labels=LABELS, settings={"choose": ["logistic"]})
    return folder / "run"


@pytest.fixture
def rows():
    """Twelve rows, of which every second one has no labels."""
    table = noisy_table(12, seed=1).assign(kind="k0")
    table.loc[1::2, LABELS] = ""
    return table


@pytest.fixture
def catalogue(photos):
    """The photos' table in the working folder, with its first twenty colours missing."""
    shutil.copytree(photos.parent / "images", "images")
    table = read(photos)[:40]
    table.loc[:19, "colour"] = ""
    table.to_csv("t.csv", index=False)
    return table


def columns(path, header=1, **options):
    """By name, the cells under the header."""
    first = load_workbook(path, **options).worksheets[0]
    return {cells[0].value: cells[1:] for cells in first.iter_cols(min_row=header)}


def values(cells):
    return [cell.value for cell in cells]


def coloured(cells):
    return [cell.fill.fill_type is not None for cell in cells]


def offered(path, cell):
    book = load_workbook(path)
    (rule,) = (own for own in book.worksheets[0].data_validations.dataValidation if cell.coordinate in own.sqref)
    assert not rule.showErrorMessage  # A new class can be typed.
    title, area = rule.formula1.split("!")
    return [row[0].value for row in book[title.strip("'")][area.replace("$", "")]]


def rewrite(path, part, change):
    with ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, data in (parts | {part: change(parts.get(part, b""))}).items():
            archive.writestr(name, data)


def test_columns_keep_their_types_and_text_is_never_a_formula(model, rows, mdc):
    own = {
        "code": ("007", "007"),
        "long": ("123456789012345678", "123456789012345678"),
        "phone": ("+4930123", "+4930123"),
        "ean": ("4006381333931", 4006381333931),
        "price": ("12.50", 12.5),
        "day": ("2024-02-29", datetime(2024, 2, 29)),
        "clear": ("02/29/2024", datetime(2024, 2, 29)),
        "unclear": ("01/02/2024", "01/02/2024"),
        "=sum": ("=SUM(A1:A2)", "=SUM(A1:A2)"),
        "failed": ("#N/A", "#N/A"),
    }
    odd = "a\x0bb _x000B_ c"
    rows.assign(**{name: text for name, (text, _) in own.items()}, odd=odd).to_csv("t.csv", index=False)
    mdc("classify", model, "t.csv", "--fill", "--out=o.xlsx")
    found = columns("o.xlsx")
    assert {name: found[name][0].value for name in own} == {name: value for name, (_, value) in own.items()}
    assert (found["ean"][0].number_format, found["price"][0].number_format) == ("0", "0.00")
    assert values(found["f0"]) == rows["f0"].tolist()
    assert values(found["grade"][::2]) == rows["grade"][::2].astype(int).tolist()
    assert not any(cell.data_type in "fe" for page in load_workbook("o.xlsx") for row in page for cell in row)
    assert set(read_table("o.xlsx")["odd"]) == {odd}
    assert offered("o.xlsx", found["kind"][1]) == ["007", "=1+1", "k0", "oak, dark"]
    assert load_workbook("o.xlsx").active.freeze_panes == "A2"


def test_a_parquet_file_says_which_digits_are_text(model, rows, mdc):
    rows.assign(sku="123", stock=123).to_parquet("t.parquet")
    mdc("classify", model, "t.parquet", "--fill", "--out=o.xlsx")
    assert [columns("o.xlsx")[name][0].value for name in ("sku", "stock")] == ["123", 123]


@pytest.mark.parametrize("options", [[], ["--min-accuracy=0.6"]])
def test_exactly_the_doubtful_guesses_are_coloured(options, model, mdc):
    table = noisy_table(80, seed=2)
    table.assign(kind=table["kind"].mask(table.index >= 5, "")).to_csv("t.csv", index=False)
    for out in ("o.csv", "o.xlsx"):
        mdc("classify", model, "t.csv", "--fill", f"--out={out}", *options)
    plain = pd.read_csv("o.csv")
    doubtful = plain["kind_review"].eq(True) if options else plain["kind_confidence"] < 0.8
    doubtful |= plain.get("unfamiliar", False) & (plain.index >= 5)
    assert doubtful.any() and (plain["kind_confidence"] >= 0.8).any()
    assert coloured(columns("o.xlsx")["kind"]) == doubtful.tolist()


def own_workbook(rows):
    """With a title, a table, formulas, a merged cell, colours and a second sheet."""
    book = Workbook()
    page = book.active
    page.append(["Spring catalogue"])
    page.merge_cells("A1:C1")
    page.append([*rows, "double"])
    for number, row in enumerate(rows.itertuples(index=False), 3):
        page.append([*(cell if cell != "" else None for cell in row), f"=2*A{number}"])
    page["A3"].number_format, page["G4"].fill = "0.0%", PatternFill("solid", start_color="FF00B0F0")
    page.column_dimensions.group("G", "Z", outline_level=0)
    page.add_table(ExcelTable(displayName="Items", ref="A2:I14"))
    book.create_sheet("Notes")["A1"] = "=Sheet!A1"
    return book


def save_calculated(book, path):
    book.save(path)
    rewrite(path, "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"<v />", b"<v>42</v>"))
    rewrite(
        path,
        "xl/worksheets/sheet2.xml",
        lambda xml: xml.replace(b'r="A1">', b'r="A1" t="str">').replace(b"<v />", b"<v>R&amp;D</v>"),
    )


def test_a_workbook_keeps_all_that_it_had_or_says_what_it_lost(model, rows, mdc, caplog):
    save_calculated(own_workbook(rows), "t.xlsx")
    rewrite("t.xlsx", "xl/slicers/slicer1.xml", lambda _: b"<slicers/>")
    as_excel_saves_it = (
        b'<extLst><ext xmlns:x14="x14" xmlns:xm="xm" uri="u"><x14:dataValidations><x14:dataValidation type="list">'
        b"<x14:formula1><xm:f>Notes!$A$1:$A$2</xm:f></x14:formula1><xm:sqref>H3:H14</xm:sqref></x14:dataValidation>"
        b"</x14:dataValidations></ext></extLst></worksheet>"
    )
    rewrite("t.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b"</worksheet>", as_excel_saves_it))
    mdc("classify", model, "t.xlsx", "--fill", "--out=o.xlsx")
    assert "slicers" in caplog.text
    after, results = load_workbook("o.xlsx"), load_workbook("o.xlsx", data_only=True)
    for page in own_workbook(rows):
        for cell in (cell for row in page for cell in row if cell.value is not None):
            assert after[page.title][cell.coordinate].value == cell.value
    page = after["Sheet"]
    assert (results["Sheet"]["I3"].value, results["Notes"]["A1"].value) == (42, "R&D")
    assert (page["A3"].number_format, page["G4"].fill.start_color.rgb) == ("0.0%", "FF00B0F0")
    assert str(page.merged_cells) == "A1:C1"
    assert offered("o.xlsx", page["H4"]) == ["=Sheet!A1", None]
    assert page["G4"].value and page["H4"].value in ("1", "2", "3", "4")  # Their grades are text.
    # Sorting the table must take the added columns along, and Excel refuses column ranges that overlap.
    assert page.tables["Items"].column_names == values(page[2])
    assert page.tables["Items"].autoFilter.ref == f"A2:{page[2][-1].column_letter}14"
    spans = [column for own in page.column_dimensions.values() for column in range(own.min, own.max + 1)]
    assert sorted(spans) == list(range(7, 27))
    assert FeatureTableDataModule("o.xlsx", labels=LABELS).open_table().cells["kind"].tolist() == rows["kind"].tolist()


def test_what_no_workbook_can_hold_is_refused(model, rows, mdc, monkeypatch):
    def refusal(table):
        return mdc("classify", model, table, "--fill", "--out=o.xlsx", status=2)

    book = own_workbook(rows)
    book.active["G4"] = '=""'
    save_calculated(book, "t.xlsx")
    rewrite("t.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b'""</f><v>42', b'""</f><v> '))
    rewrite("t.xlsx", "xl/worksheets/sheet1.xml", lambda xml: xml.replace(b'r="G4"', b'r="G4" t="str"'))
    assert "G4 is to be filled, but holds a formula" in refusal("t.xlsx")
    rows.assign(story="x" * 32_768).to_csv("t.csv", index=False)
    assert "32,767" in refusal("t.csv")
    monkeypatch.setattr(sheet, "MAX_ROWS", 12)
    monkeypatch.setattr("mdc_lightning.inference.model.Model.stream", None)  # Before any row is labelled.
    assert "at most 11 rows" in refusal("t.csv")
    assert not Path("o.xlsx").exists()


def pictured(path):
    """By the name in each cell that has a picture, whether it shows that photo rather than any other."""
    page = load_workbook(path).worksheets[0]
    names = [page.cell(own.anchor._from.row + 1, own.anchor._from.col + 1).value for own in page._images]
    assert len(set(names)) == len(names)
    photos = np.array([Image.open(name) for name in names], dtype=float)
    shown = [np.array(Image.open(io.BytesIO(own._data())).resize((16, 16)), dtype=float) for own in page._images]
    return {
        name: names[abs(photos - own).sum((1, 2, 3)).argmin()] == name for name, own in zip(names, shown, strict=True)
    }


def test_a_folder_gives_a_workbook_that_reads_back(paper_run, catalogue, mdc, monkeypatch):
    monkeypatch.setattr(thumbnails, "MAX_THUMBNAILS", 10)
    Path("images/broken.png").write_text("no photo")
    mdc("classify", paper_run, "images", "--out=o.xlsx", status=1)
    answers = read_table("o.xlsx").set_index("image")
    least = answers[["colour_confidence", "type_confidence"]].drop("images/broken.png").astype(float).min(axis=1)
    assert len(pictured("o.xlsx")) == 10 and all(pictured("o.xlsx").values())
    assert least.idxmin() in pictured("o.xlsx")
    book, found = load_workbook("o.xlsx"), columns("o.xlsx")
    book.active[found["colour"][0].coordinate], book.active[found["colour_confidence"][1].coordinate] = "teal", None
    book.save("o.xlsx")
    cells = ImageTableDataModule("o.xlsx").open_table().cells
    assert [cell for cell in cells["colour"] if cell] == ["teal", found["colour"][1].value]
    assert set(cells["type"]) == {""}


def test_no_thumbnail_lies_deeper_than_libreoffice_can_place_it(paper_run, catalogue, mdc, monkeypatch):
    monkeypatch.setattr(thumbnails, "_DEPTH", 3000)
    for source, out in (("t.csv", "o.xlsx"), ("o.xlsx", "again.xlsx")):
        mdc("classify", paper_run, source, "--fill", f"--out={out}")
        points = sum(own.height for own in load_workbook(out).active.row_dimensions.values())
        assert len(pictured(out)) == 40 and points * 96 / 72 <= 3000


def has_calc():
    return shutil.which("soffice") and not subprocess.run([SYSTEM_PYTHON, "-c", "import uno"], check=False).returncode


@pytest.mark.slow
def test_a_round_trip_through_libreoffice_counts_only_the_persons_cells(paper_run, catalogue, mdc):
    if not has_calc():
        pytest.skip("LibreOffice Calc and python3-uno are not installed")
    mdc("classify", paper_run, "t.csv", "--fill", "--min-accuracy=0.9", "--out=o.xlsx")
    found = columns("o.xlsx")
    colour, confidence = found["colour"], found["colour_confidence"]
    steps = [["type", colour[0].coordinate, "01"], ["delete", confidence[1].coordinate], ["sort", "B1"]]
    Path("steps.json").write_text(json.dumps(steps))
    script = Path(__file__).with_name("in_calc.py")
    subprocess.run([SYSTEM_PYTHON, script, "o.xlsx", "edited.xlsx", "steps.json"], check=True, timeout=200)
    catalogue.loc[:1, "colour"] = ["01", colour[1].value]
    mdc("classify", paper_run, "edited.xlsx", "--fill", "--min-accuracy=0.9", "--out=again.xlsx")
    for path in ("edited.xlsx", "again.xlsx"):
        data = ImageTableDataModule(path)
        cells = data.roles.table.cells.set_index("image")
        assert list(data.roles.labels) == ["colour", "type"]
        assert cells.index.tolist() != catalogue["image"].tolist()
        assert cells.loc[catalogue["image"], ["colour", "type"]].reset_index().equals(catalogue)
        assert set(read_table(path)["colour_review"]) == {"True", ""}
        assert pictured(path) == dict.fromkeys(catalogue["image"], True)
    first, again = (load_workbook(path) for path in ("o.xlsx", "again.xlsx"))
    assert again.sheetnames == first.sheetnames and values(again.active[1]) == values(first.active[1])
    assert len({sum(len(area.rules) for area in book.active.conditional_formatting) for book in (first, again)}) == 1
    assert "01" in offered("again.xlsx", colour[0])


@pytest.mark.parametrize("name", ["filled.csv", "filled.xlsx"])
def test_an_audit_reads_back_with_the_labels_and_without_suggestions_or_guesses(name, model, rows, mdc):
    rows.to_csv("t.csv", index=False)
    mdc("classify", model, "t.csv", "--fill", f"--out={name}")
    before = FeatureTableDataModule(name, labels=LABELS).roles
    findings = pd.DataFrame(
        [(8, "kind", "k0", "007", 0.9, True), (2, "kind", "k0", "=1+1", 0.5, False), (0, "kind", "k0", "k0", 1, False)],
        columns=["position", "dimension", "label", "suggestion", "confidence", "doubtful"],
    )
    write_audit_workbook(findings, before.table.take(np.arange(1, 12)), load(model).schema, "audit.xlsx")
    found = columns("audit.xlsx")
    assert [values(found["audit_rank"]).index(rank) for rank in (1, 2, 3)] == [8, 2, 0]
    assert values(found["kind_suggestion"]) == [{8: "007", 2: "=1+1"}.get(row) for row in range(12)]
    assert np.flatnonzero(coloured(found["kind"])).tolist() == [8]
    assert read_table("audit.xlsx")["kind"].tolist() == read_table(name)["kind"].tolist()
    after = FeatureTableDataModule("audit.xlsx", labels=LABELS).roles
    assert after.inputs == before.inputs
    assert after.table.cells[LABELS].to_numpy().tolist() == rows[LABELS].to_numpy().tolist()


def test_taking_a_suggestion_that_was_once_the_guess_gives_a_label(model, rows, mdc):
    rows.to_csv("t.csv", index=False)
    mdc("classify", model, "t.csv", "--fill", "--out=filled.csv")
    filled = read_table("filled.csv").reset_index(drop=True)
    row = filled.index[filled["kind_model_guess"] != ""][0]
    guess, filled.loc[row, "kind"] = filled.loc[row, "kind"], "corrected"
    filled.to_csv("filled.csv", index=False)
    finding = {"position": row, "dimension": "kind", "label": "corrected", "suggestion": guess}
    findings = pd.DataFrame([finding]).assign(confidence=0.9, doubtful=True)
    table = FeatureTableDataModule("filled.csv", labels=LABELS).roles.table
    write_audit_workbook(findings, table, load(model).schema, "audit.xlsx")
    taken = read_table("audit.xlsx").reset_index(drop=True)
    taken.loc[row, "kind"] = guess
    assert FeatureTableDataModule(taken, labels=LABELS).roles.table.cells["kind"].iloc[row] == guess


def test_a_workbook_that_is_saved_while_its_successor_is_made_stays(model, rows, mdc, monkeypatch):
    rows.to_csv("t.csv", index=False)
    mdc("classify", model, "t.csv", "--fill", "--out=o.xlsx")
    score = Model._score
    monkeypatch.setattr(Model, "_score", lambda *given: Path("o.xlsx").write_text("saved") and score(*given))
    assert "a person's work" in mdc("classify", model, "t.csv", "--fill", "--out=o.xlsx", status=2)
    assert Path("o.xlsx").read_text() == "saved"


def test_only_our_own_error_and_suggestion_columns_are_companions():
    ours = ["a_confidence", "a_model_guess", "unfamiliar", "error"]
    assert companion_columns(["a", "a_suggestion", *ours], ["a"]) == ours
    assert companion_columns(["a", "a_confidence", "error", "a_model_guess"], ["a"]) == ours[:2]
    assert companion_columns(["a", "unfamiliar", "error"], []) == []


@pytest.mark.slow
def test_writing_a_workbook_imports_no_torch():
    modules = ", ".join(f"mdc_lightning.reporting.workbook.{name}" for name in ("answers", "audit"))
    finish(start("-c", f"import sys, {modules}; assert 'torch' not in sys.modules"))


def test_a_workbook_finds_its_photos_from_another_folder(paper_run, catalogue, mdc):
    mdc("classify", paper_run, "t.csv", "--fill", "--out=reviews/o.xlsx")
    Path("mail/box").mkdir(parents=True)
    shutil.copy("reviews/o.xlsx", "mail/box")
    mdc("classify", paper_run, "mail/box/o.xlsx", "--fill", "--out=mail/again.xlsx")
    assert pictured("mail/again.xlsx") == dict.fromkeys(catalogue["image"], True)
    Path("moved").mkdir()
    for name in ("reviews", "images"):
        shutil.move(name, "moved")
    assert len(ImageTableDataModule("moved/reviews/o.xlsx").prepared.target) > 20


def test_filling_again_renews_the_errors(paper_run, catalogue, mdc):
    for number, (source, broken) in enumerate([("t.csv", 3), ("0.xlsx", 4)]):
        Path(f"images/{broken}.png").rename("away.png")
        mdc("classify", paper_run, source, "--fill", f"--out={number}.xlsx", status=1)
        assert np.flatnonzero(read_table(f"{number}.xlsx")["error"] != "").tolist() == [broken]
        Path("away.png").rename(f"images/{broken}.png")
