"""A comparison's table of means and standard deviations, in three formats."""

import re

import pandas as pd

from mdc_lightning.metrics import HEADLINE
from mdc_lightning.reporting.answers import TITLES, figure
from mdc_lightning.reporting.significance import win_tie_loss

_SIZES = {"seconds": "training, s", "megabytes": "size, MB"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "↓": r"$\downarrow$",
}
_BEHIND = " ↓"


def aggregate(runs: pd.DataFrame) -> pd.DataFrame:
    """From a row per method and run to a row per method, with ``<figure>_mean`` and ``<figure>_std``."""
    table = runs.groupby("method", sort=False)[[key for key in TITLES | _SIZES if key in runs]].agg(["mean", "std"])
    return table.set_axis([f"{key}_{statistic}" for key, statistic in table.columns], axis=1).reset_index()


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def cell(row: pd.Series, key: str) -> str:
        mean, std = row[f"{key}_mean"], row[f"{key}_std"]
        if key in _SIZES:
            return f"{mean:.1f}"
        spread = "" if pd.isna(std) else f" ± {figure(key, std)}"
        return figure(key, mean) + spread + (_BEHIND if row.get(f"{key}_behind") else "")

    titles = {key: title for key, title in (TITLES | _SIZES).items() if f"{key}_mean" in table}
    return [
        ["Method", *titles.values()],
        *([row["method"], *(cell(row, k) for k in titles)] for _, row in table.iterrows()),
    ]


def _legend(runs: pd.DataFrame) -> str:
    what = (
        "folds and seeds" if "fold" in runs and runs["seed"].nunique() > 1 else "folds" if "fold" in runs else "seeds"
    )
    count = len(runs) // runs["method"].nunique()
    spread = f"Figures are means ± the standard deviation over {count} runs, which differ in their {what}. "
    return (spread if count > 1 else "") + (
        "↓ marks an H-Acc, I-Acc or meanMacroF1 that is below the best by more than the choice of test rows explains "
        "(a paired bootstrap, at 95%)."
    )


def _sections(table: pd.DataFrame, runs: pd.DataFrame | None) -> list[tuple[list[list[str]], str]]:
    """Each table's cells, with the words that go under it."""
    sections = [(_cells(table), "" if runs is None else _legend(runs))]
    if runs is not None and "fold" in runs and len(table) > 1:
        rows = [["Method", *HEADLINE.values()], *win_tie_loss(runs).to_numpy().tolist()]
        sections.append((rows, "Wins/ties/losses against the other methods, by paired t-tests over the folds at 0.05."))
    return sections


def markdown(table: pd.DataFrame, runs: pd.DataFrame | None = None) -> str:
    """With the ``runs`` behind the table, there is a legend too, and for folds a table of wins, ties and losses."""
    parts = []
    for cells, legend in _sections(table, runs):
        header, *rows = ([re.sub(r"([\\|<*`\[])", r"\\\1", cell) for cell in row] for row in cells)
        lines = (header, ["---", *["---:"] * (len(header) - 1)], *rows)
        parts += ["".join(f"| {' | '.join(row)} |\n" for row in lines), *([f"{legend}\n"] if legend else [])]
    return "\n".join(parts)


def latex(table: pd.DataFrame, runs: pd.DataFrame | None = None) -> str:
    """As :func:`markdown`, with a ``tabular`` for the booktabs package for each table, and the legends as comments."""

    def escape(cell: str) -> str:
        return re.sub(r"[\\~^±↓&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), cell)

    lines = []
    for cells, legend in _sections(table, runs):
        header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in cells)
        begin = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}"
        lines += [f"% {escape(legend)}"] if legend else []
        lines += [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
    return "\n".join(lines)
