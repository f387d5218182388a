import gzip
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
from helpers import SHARED, needs_shared, read

from mdc_lightning import InputError
from mdc_lightning.data import CalligraphyDataModule, LetterDataModule, MedDataModule, ZapposDataModule
from mdc_lightning.data.sets.letter import COLOURS


def test_letter_has_the_stated_rows_and_colours():
    assert len(LetterDataModule(balanced=False).cells) == 13_674
    data = LetterDataModule()
    assert [len(data.rows(split)) for split in ("train", "val", "test")] == [10_939, 2340, 4680]
    assert list(map(len, data.spec["labels"]["classes"])) == [26, 10, 9]
    assert not set(data.prepared.digests[data.rows("train")]) & set(data.prepared.digests[data.rows("test")])
    for row in data.rows("val")[::97]:
        others = [rgb for name, rgb in COLOURS.items() if name != data.cells["colour"][row]]
        assert tuple(data.inputs[row, 0, 0]) == others[int(data.cells["background"][row]) - 1]


@pytest.mark.parametrize("kind", [MedDataModule, CalligraphyDataModule])
def test_private_sets_say_what_to_supply_and_check_it(kind, photos):
    with pytest.raises(InputError, match=r"not public.*labels\.csv"):
        _ = kind(".").spec
    table = f"{photos.parent}/" + read(photos)[["image"]]
    table.assign(**{name: table.index % count for name, count in kind.dimensions.items()}).to_csv(
        "labels.csv", index=False
    )
    assert list(map(len, kind(".").spec["labels"]["classes"])) == list(kind.dimensions.values())
    table.assign(**dict.fromkeys(kind.dimensions, table.index % 3)).to_csv("labels.csv", index=False)
    with pytest.raises(InputError, match="has 3 classes, but the paper's"):
        _ = kind(".").spec


@needs_shared
def test_zappos_downloads_and_reads_its_real_tree(photos):
    paths = gzip.decompress((SHARED / "zappos-image-paths.txt.gz").read_bytes()).decode().splitlines()
    paths = paths[::200] + [path for path in paths if "./" in path or "&" in path or "'" in path][::100]
    for row, path in enumerate(paths):
        file = Path("site/ut-zap50k-images", path.replace("./", "%2E/"))
        file.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photos.parent / f"images/{row % 121}.png", file)
    Path("site/ut-zap50k-data").mkdir()
    closures = ["", "Lace up;Zipper", *"ABCDEFGHIJKL", "Lace up;Zipper"]
    rows = [(Path(p).stem.replace(".", "-"), p.split("/")[1], closures[i % 15]) for i, p in enumerate(paths)]
    pd.DataFrame(rows, columns=["CID", "SubCategory", "Closure"]).to_csv(
        "site/ut-zap50k-data/meta-data.csv", index=False
    )
    for name in ("ut-zap50k-data", "ut-zap50k-images"):
        shutil.make_archive(name, "zip", "site", name)
    with pytest.raises(InputError, match=r"lacks ut-zap50k-data\.zip"):
        _ = ZapposDataModule("zappos").spec
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        data = ZapposDataModule("zappos", download=True, url=f"http://127.0.0.1:{server.server_port}", group="product")
        closure, subcategory = data.spec["labels"]["classes"]
        server.shutdown()
    assert len(closure) == 11 and {"other", "Lace up;Zipper"} <= set(closure) and len(subcategory) == 13
    assert [Path(path).name for path in data.prepared.keys] == [Path(path).name for path in paths]
    assert data.target[0, 0] == -1
