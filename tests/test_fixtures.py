"""Checkpoints in each released format, which every later release must open. They are never regenerated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mdc_lightning import load

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("format-*/*.ckpt")), ids=lambda p: f"{p.parent.name}/{p.stem}")
def test_a_released_checkpoint_gives_the_answers_that_it_gave(path):
    recorded = json.loads(path.with_name("answers.json").read_text())
    model = load(path)
    photos = model.module.spec["inputs"]["kind"] == "image"
    inputs = np.array(recorded["photos"], dtype=np.uint8) if photos else pd.DataFrame(recorded["features"])
    expected = pd.DataFrame(recorded["answers"][path.stem])
    pd.testing.assert_frame_equal(model.classify(inputs), expected, check_dtype=False, atol=1e-4)
