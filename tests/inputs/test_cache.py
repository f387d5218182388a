"""The cache: each photo once, within a limit, for several processes."""

import hashlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from mdc_lightning.inputs import cache, packs
from mdc_lightning.inputs.ahead import batches_of
from mdc_lightning.inputs.cache import Photos, cached
from mdc_lightning.inputs.feature_cache import FeatureCache
from mdc_lightning.inputs.sketches import sketch
from mdc_lightning.store import make_room
from mdc_lightning.tables.cells import as_text

PIXELS = np.random.default_rng(0).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)
TEN_PHOTOS = 10 * (PIXELS[0].nbytes + packs.RECORD.itemsize) + 8

JOB = """
import sys
from mdc_lightning.inputs import cache, packs
packs._FEWEST_MAPPED_BYTES = 0
photos = cache.cached(cache.Photos([f"{n}.png" for n in range(*map(int, sys.argv[1:]))], 16), 1e9)
print(photos.pixels[:].sum(), flush=True)
input()
"""


@pytest.fixture(autouse=True)
def decoded(monkeypatch, tmp_path):
    """The photos that have been decoded so far, with a cache of this test's own."""
    monkeypatch.setenv("MDC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(packs, "_FEWEST_MAPPED_BYTES", 0)
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(f"{number}.png")
    names, load = [], cache.load_images
    monkeypatch.setattr(cache, "load_images", lambda files, *rest: names.extend(files) or load(files, *rest))
    return names


def fetch(numbers, max_bytes=1e9):
    return cached(Photos([f"{number}.png" for number in numbers], 16), max_bytes)


def size_of(pattern="*.pack"):
    return sum(path.stat().st_size for path in Path("cache").rglob(pattern))


@pytest.mark.parametrize("most_copied", [0, 1e9])
def test_a_changed_list_costs_only_its_new_photos(most_copied, decoded, monkeypatch):
    monkeypatch.setattr(packs, "_MOST_COPIED_BYTES", most_copied)
    monkeypatch.setattr(packs, "_MOST_RESIDENT", most_copied)
    fetch(range(10))
    decoded.clear()
    numbers = [12, 3, 99, 0, 12, 11, 3]
    photos = fetch(numbers)
    assert decoded == ["12.png", "99.png", "11.png"] and size_of() // (TEN_PHOTOS // 10) == 12
    expected = np.array([PIXELS[number] if number != 99 else 0 * PIXELS[0] for number in numbers])
    for rows in (np.arange(7), np.array([6, 3]), np.array([1] * 9 + [2]), np.array([[2], [0]]), slice(1, 4), 5):
        assert np.array_equal(photos[rows], expected[rows])
    assert photos.digests.tolist() == [int(hashlib.sha256(own).hexdigest()[:16], 16) for own in expected]
    assert (photos.sketches == sketch(expected)).all() and photos.errors == {2: "no such file"}


def test_a_pack_that_was_cut_short_is_made_again():
    fetch(range(10))
    (pack,) = Path("cache").rglob("*.pack")
    os.truncate(pack, 5000)
    assert (fetch(range(10)).pixels == PIXELS[:10]).all()


def test_what_was_used_longest_ago_goes_first(decoded, monkeypatch):
    monkeypatch.setenv("MDC_CACHE_GB", str(2.5 * TEN_PHOTOS / 1e9))
    for start in (0, 10, 0, 20):
        for path in Path("cache").rglob("*.pack"):  # A minute passes.
            os.utime(path, (0, path.stat().st_mtime - 60))
        fetch(range(start, start + 10))
    decoded.clear()
    fetch([0, 10, 20])
    assert decoded == ["10.png"] and size_of() < 2.5 * TEN_PHOTOS


def test_a_set_with_no_room_is_fingerprinted_once_and_decoded_ahead(decoded, monkeypatch):
    monkeypatch.setenv("MDC_CACHE_GB", str(1.5 * TEN_PHOTOS / 1e9))
    held, streamed = fetch(range(10)), fetch(range(10, 20))
    decoded.clear()
    assert (fetch(range(10, 20)).digests == streamed.digests).all() and not decoded
    assert streamed.pixels is None and size_of() == TEN_PHOTOS and (held.pixels == PIXELS[:10]).all()
    third_is_asked_for, load = threading.Event(), cache.load_images

    def watched(files, *rest):
        if "14.png" in files:
            third_is_asked_for.set()
        return load(files, *rest)

    monkeypatch.setattr(cache, "load_images", watched)
    batches = batches_of(streamed, np.arange(10).reshape(5, 2))
    first = next(batches)
    assert third_is_asked_for.wait(30) and (np.concatenate([first, *batches]) == PIXELS[10:20]).all()


@pytest.mark.slow
def test_jobs_share_their_photos_and_hold_them_until_they_end():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", JOB, "0", "30"], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", JOB, "10", "40"], **pipes) as other,
    ):
        assert [int(job.stdout.readline()) for job in (one, other)] == [PIXELS[:30].sum(), PIXELS[10:].sum()]
        assert not make_room(0, 0) and size_of() == 4 * TEN_PHOTOS - 16
        one.kill()
        other.kill()
    assert make_room(0, 0) and size_of() == 0


def test_features_and_old_caches_count_but_other_files_do_not(monkeypatch):
    FeatureCache("an encoder", 3).get(PIXELS, np.arange(40), lambda pixels: pixels[:, 0, 0])
    theirs = [Path("cache", name) for name in ("downloads/a.jpg", "tables/0123456789abcdef/x", "0123456789abcdef.npz")]
    near_misses = ("features/20240101.npz", f"features/{'a' * 32}.npz", f"downloads/{'a' * 32}.npz")
    theirs += [*(Path("cache", name) for name in near_misses), Path("outside", "a" * 16, "a" * 32 + ".index")]
    Path("cache/decoded").symlink_to(Path("outside").absolute())
    for path in [*theirs, Path("cache/0123456789abcdef/0123456789abcdef.pixels")]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("some bytes")
    assert size_of("features/*/*.npz")
    monkeypatch.setenv("MDC_CACHE_GB", "0")
    as_text(pd.DataFrame({"image": [Path("0.png").read_bytes()]}))
    assert not size_of("features/*/*.npz") and not size_of("*.pixels") and all(path.exists() for path in theirs)
    assert size_of("*.photo") == Path("0.png").stat().st_size
