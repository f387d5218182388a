import pandas as pd
import pytest

from mdc_lightning import InputError
from mdc_lightning.tables.spellings import in_style_of, respell


def spelled(cells, known=(), exact=False):
    return respell(pd.Series(cells, dtype="str", name="y"), known, exact, "t.csv").tolist()


@pytest.mark.parametrize(
    ("common", "rare"),
    [
        ("Black", "BLACK"),
        ("Navy Blue", "navy  blue"),
        ("é", "e\u0301"),
        ("red", "ｒｅｄ"),  # noqa: RUF001
        ("1.0", "1"),
        ("-2", "-2,00"),
        ("True", "TRUE"),
        ("no", "No"),
        ("XL", "xl"),
    ],
)
def test_one_class_takes_its_commonest_spelling_or_the_models(common, rare):
    assert spelled([rare, common, "", common]) == [common, common, "", common]
    assert spelled([rare, rare, common], known=[common]) == [common] * 3


@pytest.mark.parametrize(
    "pair", [("a", "A"), ("01", "1"), ("Aa", "aa"), ("1.1", "1.10"), ("mW", "MW"), ("10²", "102"), ("1", "1.000")]
)
def test_a_difference_that_may_be_meant_is_asked_about(pair):
    with pytest.raises(InputError, match="exact_labels"):
        spelled(pair)
    assert spelled(pair, exact=True) == spelled(pair, known=pair) == list(pair)


def test_different_classes_stay_different():
    cells = ["1", "10", "1.5", "15", "-1", "0", "C", "C++", "NA", "N/A"]
    assert spelled(cells) == cells


def test_an_answer_is_written_as_the_column_writes_it():
    assert in_style_of(pd.Series(["1.0", "", "2.0"]), ["1", "2", "3"]) == {"1": "1.0", "2": "2.0", "3": "3.0"}
    assert in_style_of(pd.Series(["TRUE", "a"]), ["True", "A"]) == {"True": "TRUE"}
