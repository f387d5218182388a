"""A comparison's table of means and standard deviations, in three formats."""

import re

import pandas as pd

from mdc_lightning.reporting.answers import TITLES, figure

_SIZES = {"seconds": "training, s", "megabytes": "size, MB"}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}


def aggregate(runs: pd.DataFrame) -> pd.DataFrame:
    """From a row per method and run to a row per method, with ``<figure>_mean`` and ``<figure>_std``."""
    table = runs.groupby("method", sort=False)[[key for key in TITLES | _SIZES if key in runs]].agg(["mean", "std"])
    return table.set_axis([f"{key}_{statistic}" for key, statistic in table.columns], axis=1).reset_index()


def _cells(table: pd.DataFrame) -> list[list[str]]:
    def cell(row: pd.Series, key: str) -> str:
        mean, std = row[f"{key}_mean"], row[f"{key}_std"]
        if key in _SIZES:
            return f"{mean:.1f}"
        return figure(key, mean) + ("" if pd.isna(std) else f" ± {figure(key, std)}")

    titles = {key: title for key, title in (TITLES | _SIZES).items() if f"{key}_mean" in table}
    return [
        ["Method", *titles.values()],
        *([row["method"], *(cell(row, k) for k in titles)] for _, row in table.iterrows()),
    ]


def markdown(table: pd.DataFrame) -> str:
    header, *rows = ([re.sub(r"([\\|<*`\[])", r"\\\1", cell) for cell in row] for row in _cells(table))
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows))


def latex(table: pd.DataFrame) -> str:
    """A ``tabular`` for the booktabs package."""

    def escape(cell: str) -> str:
        return re.sub(r"[\\~^±&%$#_{}]", lambda match: _LATEX.get(match[0], "\\" + match[0]), cell)

    header, *rows = (" & ".join(map(escape, row)) + r" \\" for row in _cells(table))
    begin = rf"\begin{{tabular}}{{l{'r' * (len(_cells(table)[0]) - 1)}}}"
    return "\n".join([begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])
