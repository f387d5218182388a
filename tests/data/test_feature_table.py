from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED, fit, needs_shared, read
from scipy.io import loadmat

from mdc_lightning import InputError
from mdc_lightning.data import FeatureTableDataModule
from mdc_lightning.inputs.category import CategoryInput
from mdc_lightning.inputs.rows import InputRows
from mdc_lightning.modules import MultiHead
from mdc_lightning.tables.table import Table

LABELS = ["big", "kind"]


def test_scaling_comes_from_the_training_rows_alone(features):
    data = FeatureTableDataModule(features, labels=LABELS)
    x2, train = read(features)["x2"].astype(float).to_numpy(), data.rows("train")
    assert data.inputs[:, 1] == pytest.approx((x2 - x2[train].mean()) / x2[train].std(), abs=1e-5)
    assert data.inputs.shape == (300, 6) and data.inputs[0, 2:4].tolist() == [0, 1]
    assert data.spec["labels"]["classes"][1] == ["01", "2", "3.0"]


def test_decimal_commas_gap_words_and_an_id_column_change_nothing(features):
    table = read(features)
    table[["x1", "x2", "x3"]] = table[["x1", "x2", "x3"]].replace(r"\.", ",", regex=True).replace("", "NA")
    table.assign(ID=range(300)).to_csv("t.csv", sep=";", index=False)
    clean, saved = (FeatureTableDataModule(path, labels=LABELS) for path in (features, "t.csv"))
    assert (clean.inputs == saved.inputs).all()


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "2,345", "7"], "decimals or thousands"),
        (["1.010", "1.02", "500,5"], "both decimal marks.*row 3.*row 4"),
        (["1", "2", "many"], "row 4: 'many'"),
        (["1", "2", "inf"], "row 4: 'inf'"),
        ([f"{i % 40}%" for i in range(200)], "signs, units or words, such as '0%' in row 2"),
        ([str(i) if i < 40 else "unknown" for i in range(200)], "'unknown' in row 42"),
        (["a.jpg", "b.jpg", "c.jpg"], "--data.image_column 'x'"),
    ],
)
def test_doubtful_features_are_refused(cells, message):
    Path("t.csv").write_text("x;y\n" + "".join(f"{cell};{'ab'[i % 2]}\n" for i, cell in enumerate(cells)))
    with pytest.raises(InputError, match=message):
        _ = FeatureTableDataModule("t.csv", labels=["y"]).spec


def test_sparse_arff_leaves_out_first_values():
    header = "@relation 'r: -C -1'\n@attribute 'a b' numeric\n@attribute c {'x, y',z}\n@attribute y {no,yes}\n@data\n"
    Path("t.arff").write_text(header + "{0 2.5, 2 yes}\n% note\n{1 z}\n?, 'x, y', ?\n")
    data = FeatureTableDataModule("t.arff")
    assert data.roles.table.cells.to_numpy().tolist() == [["2.5", "x, y", "yes"], ["0", "z", "no"], ["", "x, y", ""]]
    assert list(data.cells) == ["y"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": range(10_001)}, "limit is 10,000"),
        ({f"y{j}": "ab" for j in range(1_001)}, "limit is 1,000"),
        ({"y": ["a", "b", "#N/A"]}, "spreadsheet's error, '#N/A'"),
    ],
)
def test_labels_past_a_limit_or_with_a_spreadsheets_errors_are_refused(columns, message):
    pd.DataFrame({"x": 1} | {name: list(cells) for name, cells in columns.items()}).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match=message):
        _ = FeatureTableDataModule("t.csv", labels=list(columns)).spec


def test_dates_and_a_filled_tables_confidences_are_no_features(features):
    days = pd.date_range("2024-01-01", periods=100).strftime("%d.%m.%Y").tolist() * 3
    read(features).assign(day=days, big_confidence="").to_csv("t.csv", index=False)
    assert FeatureTableDataModule("t.csv", labels=LABELS).inputs.shape == (300, 6)


def test_copies_of_a_row_stay_on_one_side_unless_rows_agree_by_chance(features):
    pd.concat([read(features)] * 3).assign(id=range(900)).to_csv("t.csv", index=False)
    split = FeatureTableDataModule("t.csv", labels=LABELS).prepared.split
    assert (split.reshape(3, 300) == split[:300]).all() and len(set(split)) == 3
    coarse = FeatureTableDataModule("t.csv", labels=["big"], features=["shop", "kind"])
    assert len(coarse.rows("test")) == 180


@needs_shared
@pytest.mark.parametrize(
    ("name", "rows", "classes"),
    [
        ("Edm.mat", 154, [3, 3]),
        ("Enb.mat", 768, [2, 4]),
        ("Song.mat", 785, [3, 3, 3]),
        ("Adult.mat", 18_419, [7, 7, 5, 2]),
        ("emotions.arff", 593, [2] * 6),
        ("scene-train.arff", 1211, [2] * 6),
        ("scene-test.arff", 1196, [2] * 6),
        ("medical.arff", 978, [2] * 45),
        ("sf1.arff", 323, [3, 4, 2]),
        ("wq.arff", 1060, [4] * 14),
        ("solar_flare.arff", 323, [5, 5, 5]),
        ("thyroid-L7.arff", 9172, [5, 5, 3, 2, 4, 4, 2]),
    ],
)
@pytest.mark.slow
def test_benchmark_tables_load_and_train(name, rows, classes):
    path = SHARED / "tables" / name
    last = {"sf1.arff": 3, "wq.arff": 14}.get(name)
    data = FeatureTableDataModule(path, labels=last and list(FeatureTableDataModule(path).open_table().cells)[-last:])
    assert (len(data.cells), list(map(len, data.spec["labels"]["classes"]))) == (rows, classes)
    assert all(weight.isfinite().all() for weight in fit(MultiHead, data).parameters())


@needs_shared
def test_a_table_with_no_labels_loads_but_cannot_train():
    data = FeatureTableDataModule(SHARED / "tables" / "Music_missing_classes.arff")
    assert data.cells.shape == (592, 6) and data.labelling.known["quiet-still"] == ["0", "1"]
    with pytest.raises(InputError, match="no label in any training row"):
        _ = data.spec


@needs_shared
def test_official_folds_are_used():
    path = SHARED / "tables" / "Enb.mat"
    official = loadmat(path, simplify_cells=True)["idx_folds"][3]["test"].astype(int) - 1
    assert (FeatureTableDataModule(path, test_fold=(3, 10)).rows("test") == np.sort(official)).all()


def test_a_new_spelling_finds_its_category_and_an_unknown_value_is_told(caplog):
    cells = pd.DataFrame({"shop": ["North", "ｓｏｕｔｈ.", "A", "Ａ", "east", ""]}, dtype="str")  # noqa: RUF001
    encoded = InputRows.read(Table(cells), {"shop": CategoryInput("shop", ["A", "a", "north", "south"])}).encoded[
        "features"
    ]
    assert encoded.tolist() == [[0, 0, 1, 0], [0, 0, 0, 1], [1, 0, 0, 0], *[[0, 0, 0, 0]] * 3]
    assert "'east'" in caplog.text and "North" not in caplog.text
