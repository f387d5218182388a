from pathlib import Path
from zipfile import ZipFile

import pytest
from helpers import ROOT, finish, start

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(["onnx", "onnxruntime", "onnxscript", "optuna", "wandb"]))
import mdc_lightning.cli
assert "site" in mdc_lightning.__file__.split("/")
mdc_lightning.cli.main("run letter --out run --data.letters 2 --data.head_rows 10 --trainer.max_epochs 1".split())
mdc_lightning.cli.main("export run --out model.onnx".split())
"""


@pytest.mark.slow
def test_the_wheel_trains_quietly_without_the_checkout_and_names_a_missing_extra():
    finish(start("-m", "hatchling", "build", "--target=wheel", f"--directory={Path.cwd()}", cwd=ROOT))
    with ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")
    process = start("-c", WITHOUT_EXTRAS, env={"PYTHONPATH": str(Path("site").absolute())})
    out, err = process.communicate()
    assert "H-Acc" in out and Path("run/report.html").exists() and "Warning" not in err
    assert process.returncode == 2 and err.endswith("pip install 'mdc-lightning[export]'\n")
