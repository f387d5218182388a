import shutil
from pathlib import Path
from xml.etree import ElementTree


def test_inspect_finds_what_was_planted(photos, mdc):
    for name, source in zip("abcde", (0, 0, 1, 2, 3), strict=True):
        shutil.copy(photos.parent / f"images/{source}.png", f"{name}.png")
    rows = [
        "a.png,Navy Blue,x",
        "b.png,red,x",
        "c.png,red,x",
        "d.png,red,<y>",
        "e.png,navy  blue,",
        "gone.png,red,x",
    ]
    Path("t.csv").write_text("\n".join(["image,colour,type", *rows]))
    text = mdc("inspect", "t.csv", "--out=figures")
    assert "6 rows, 2 dimensions" in text and "16.7%" in text and "4.0" in text
    assert "Imbalance shift: 33.3%" in text
    assert "colour: 'Navy Blue', 'navy  blue'" in text and "row 7: gone.png: no such file" in text
    assert "'a.png', 'b.png': colour is 'Navy Blue', 'red'" in text
    texts = [" ".join(ElementTree.parse(path).getroot().itertext()) for path in sorted(Path("figures").iterdir())]
    assert len(texts) == 3 and "<y>" in texts[1]
