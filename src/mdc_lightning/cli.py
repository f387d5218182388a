"""The ``mdc`` command: arguments in, one call out. Heavy imports wait until a command has been chosen."""

import argparse
import ctypes
import gc
import io
import json
import platform
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import yaml

from mdc_lightning.errors import InputError, check, choices
from mdc_lightning.files import to_json, write_text
from mdc_lightning.outputs import replaceable

_LIGHTNING = {
    "fit": "train one model, from LightningCLI configs",
    "validate": "score a checkpoint on the validation rows",
    "test": "score a checkpoint on the test rows",
    "predict": "write a checkpoint's answers for a DataModule's rows",
}
_LISTS = ("choose", "data.labels", "data.features", "data.categorical", "data.multi_valued")
_MARKERS = ("missing", "missing_labels", "missing_inputs")
_FILE_SETTINGS = ("encoding", "separator", "header_row", "decimal")
_CLASSIFY_SETTINGS = [
    f"data.{key}" for key in ("image_column", "image_pattern", "download", *_FILE_SETTINGS, *_MARKERS)
]
_TYPED_SETTINGS = {"trainer", "max_rows", "min_val_rows", "framed", "search", "base_options", "header_row", "download"}
_DATA = "a table, a folder tree of photos, the word 'letter', or a YAML file that names a DataModule"
_READING = "Say how to read a table in dotted form, as in --data.image_column file or --data.encoding cp1252."
_OVERRIDES = "Any setting can be overridden in dotted form, as in --trainer.devices 4 or --data.image_size 64."
_OUT = ".xlsx to review, or .csv, .tsv, .parquet or .jsonl; standard output by default"
_SERVING = "To listen beyond this computer, put a key in the environment variable MDC_API_KEY."
_OWN_CODE = (
    "A checkpoint holds no code. To open one of your own making, give any command --backbone with its backbone's class "
    "path, or --import with the Python module that defines its LightningModule."
)


def _parser() -> argparse.ArgumentParser:
    summary = "Multi-dimensional classification of photos, text and feature rows."
    parser = argparse.ArgumentParser("mdc", description=summary, epilog=_OWN_CODE)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=epilog,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
        )

    run = command("run", "train a model, score it and write a report", _OVERRIDES)
    classify = command("classify", "label new photos or feature rows", _READING)
    inspect = command("inspect", "describe the data, before any training", _READING)
    score = command("score", "score any tool's predictions against the truth", _READING)
    compare = command("compare", "train every method over seeds or folds, for one table of results", _OVERRIDES)
    audit = command("audit", "list the labels that are most likely to be wrong", _OVERRIDES)
    export = command("export", "write a model as one ONNX file, which labels without torch")
    serve = command("serve", "answer requests over HTTP", _SERVING)
    for name, summary in _LIGHTNING.items():
        command(name, summary)

    for each in (run, inspect, compare, audit):
        each.add_argument("data", metavar="DATA", help=_DATA)
    for each in (classify, serve):
        each.add_argument("model", metavar="MODEL", help="a checkpoint, a run's folder or an ONNX file")
        each.add_argument("--min-accuracy", type=float, metavar="A", help="mark cells for review, so the rest reach A")
        each.add_argument("--top-k", type=int, metavar="K", help="list the K best classes")
        each.add_argument("--probabilities", action="store_true", help="add every class's probability")
    for each in (run, inspect, score, compare, audit):
        each.add_argument("--labels", nargs="+", metavar="COLUMN", help="the label columns")
    for each in (run, inspect, compare, audit):
        each.add_argument("--inputs", nargs="+", metavar="COLUMN", help="the input columns; short for --data.features")
    for each, recipes in (
        (run, "fast (the default), scratch, best, compact, paper, mcc"),
        (compare, "study (the default)"),
    ):
        each.add_argument("--out", required=each is compare, metavar="DIR", help="the same command resumes this folder")
        each.add_argument("--recipe", help=f"{recipes}, or a YAML file")
        each.add_argument("--modalities", nargs="+", type=int, metavar="WIDTH", help="MCC's groups of feature columns")
        each.add_argument(
            "--wandb", nargs="?", const="mdc-lightning", metavar="PROJECT", help="log to Weights & Biases"
        )
    run.add_argument("--seed", type=int, help="of the split and of training; 0 by default")
    run.add_argument("--favour", choices=["balanced", "rare", "accuracy", "none"], help="what the answers should serve")
    run.add_argument("--init_from", "--init-from", metavar="MODEL", help="a trained model to fine-tune")
    run.add_argument("--tsne", action="store_true", help="add t-SNE maps of the embeddings to the report")
    compare.add_argument("--methods", nargs="+", metavar="METHOD", help="names, or method configs; all by default")
    compare.add_argument("--seeds", nargs="+", type=int, metavar="N", help="of training; 0 1 2 by default")
    compare.add_argument("--folds", type=int, metavar="K", help="cross-validate over all the rows")
    compare.add_argument("--frozen", action="store_true", help="compare on a frozen encoder's cached features")
    classify.add_argument("inputs", metavar="INPUT", help="a photo, a folder or a table")
    for each in (classify, audit):
        each.add_argument("--out", metavar="FILE", help=_OUT)
    classify.add_argument("--embeddings", action="store_true", help="add each dimension's embedding")
    classify.add_argument("--fill", action="store_true", help="write the input table with its empty labels filled")
    classify.add_argument("--budget", type=float, help="MCC: the most to spend")
    classify.add_argument("--confidence", type=float, help="MCC: stop reading above this probability")
    inspect.add_argument("--out", metavar="DIR", help="also write figures here")
    score.add_argument("predictions", metavar="PREDICTIONS", help="a table with 'image' or 'row', and the labels")
    score.add_argument("truth", metavar="TRUTH", help=f"a run's folder, or {_DATA}")
    score.add_argument("--split", choices=["train", "val", "test", "all"], help="by default test, if the truth has it")
    score.add_argument("--out", metavar="FILE", help="also write every figure as JSON")
    audit.add_argument("--folds", type=int, metavar="K", help="judge each of K parts by the others; 5 by default")
    audit.add_argument("--recipe", help="what to train for each fold; the heads of fast by default")
    audit.add_argument("--seed", type=int, help="of the folds and of training; 0 by default")
    export.add_argument("model", metavar="MODEL", help="a checkpoint or a run's folder")
    export.add_argument("--out", required=True, metavar="FILE.onnx")
    export.add_argument("--int8", action="store_true", help="round to 8 bits, if the held-out rows show no loss")
    serve.add_argument("--host", help="the address to listen on; 127.0.0.1 by default")
    serve.add_argument("--port", type=int, metavar="N", help="8000 by default")
    serve.add_argument("--max-upload-mb", type=float, metavar="MB", help="refuse a larger request")
    serve.add_argument("--max-queue", type=int, metavar="N", help="refuse a request while so many are waiting")
    return parser


def _take_settings(words: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Take the dotted settings out of a command line."""
    rest, settings, remaining = [], {}, iter(words)
    for word in remaining:
        key, equals, value = word.removeprefix("--").partition("=")
        if not word.startswith("--") or not ("." in key or key == "choose"):
            rest.append(word)
            continue
        text = value if equals else next(remaining, None)
        check(text is not None, f"--{key} needs a value.")
        settings[key] = _parse_value(key, str(text))
    return rest, settings


def _parse_value(key: str, text: str) -> Any:
    """Scalars stay text until their setting's type is known, so that a class called ``no`` or ``01`` survives."""
    is_marker = key.rpartition(".")[2] in _MARKERS
    is_typed = bool(_TYPED_SETTINGS & set(key.split(".")))
    is_nested = text.startswith(("[", "{")) and not key.endswith(("image_pattern", "image_column", "separator"))
    try:
        if is_typed or (text == "null" and not is_marker):
            return yaml.safe_load(text)
        if is_nested:
            return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"--{key} {text} is not a valid list or mapping.") from error
    return [text] if is_marker or key in _LISTS else text


def _quote_markers(words: list[str]) -> list[str]:
    """Give LightningCLI each marker as a list of text, so that it does not read ``null`` as no setting."""
    quoted, remaining = [], iter(words)
    for word in remaining:
        key, equals, value = word.partition("=")
        if key.startswith("--data.") and key.rpartition(".")[2] in _MARKERS:
            word = f"{key}={json.dumps(_parse_value(key, value if equals else next(remaining, '')))}"
        quoted.append(word)
    return quoted


def _glance(arguments: dict[str, Any], settings: dict[str, Any]) -> None:
    """Read the top of each table, so that a mistake there is told before the seconds that importing torch takes."""
    from mdc_lightning.tables.dialect import Dialect
    from mdc_lightning.tables.formats import format_of, is_table_name
    from mdc_lightning.tables.reading import need_column, read_head

    for role in ("data", "inputs", "truth"):
        path = arguments.get(role)
        if isinstance(path, str) and is_table_name(path) and not format_of(path).is_described:
            columns = read_head(path, Dialect.of(settings, "data.")).columns
            for name in [] if format_of(path).is_json else arguments.get("labels", []):
                need_column(columns, name, path)


@cache
def _import_libraries(package: str = "modules") -> None:
    """Import a package's libraries out of the garbage collector's sight: none of their million objects is garbage."""
    gc.disable()
    import_module(f"mdc_lightning.{package}")
    gc.freeze()
    gc.enable()


def _take_own_code(words: list[str]) -> list[str]:
    """Import and build what ``--import`` and ``--backbone`` name, and return the other words."""
    scout = argparse.ArgumentParser("mdc", add_help=False, allow_abbrev=False)
    scout.add_argument("--import", dest="modules", action="append", default=[])
    scout.add_argument("--backbone", action="append", default=[])
    found, rest = scout.parse_known_args(words)
    for name in found.modules:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            raise InputError(f"Cannot import {name!r}: {error}. Is its folder on PYTHONPATH?") from error
    for named in found.backbone:
        from mdc_lightning.recipes.settings import lend_backbone

        lend_backbone(named)
    return rest


def _run(command: str, arguments: dict[str, Any], settings: dict[str, Any]) -> int:
    _import_libraries("inference.model")
    _glance(arguments, settings)
    from mdc_lightning.inference.exported import is_exported

    if not is_exported(arguments.get("model", "")):
        _import_libraries()
    for flag, key in (("wandb", "wandb.project"), ("favour", "model.favour")):
        settings |= {key: arguments.pop(flag)} if flag in arguments else {}
    if command == "export":
        from mdc_lightning.workflows.export import export

        check(not settings, "export takes no dotted settings.")
        export(**arguments)
        print(arguments["out"])
    elif command == "serve":
        from mdc_lightning.workflows.serve import serve

        check(not settings, "serve takes no dotted settings.")
        serve(**arguments)
    elif command == "audit":
        from mdc_lightning.tables.writers import write_csv
        from mdc_lightning.workflows.audit import audit

        findings = audit(**arguments, settings=settings)
        if "out" not in arguments:
            write_csv([findings], sys.stdout)
    elif command == "classify":
        from mdc_lightning.workflows.classify import classify

        for key in settings:
            check(key in _CLASSIFY_SETTINGS, f"classify has no setting --{key}. {choices(key, _CLASSIFY_SETTINGS)}")
        return min(1, classify(**arguments, **{key.removeprefix("data."): value for key, value in settings.items()}))
    elif command == "inspect":
        from mdc_lightning.workflows.inspect import inspect

        print(inspect(**arguments, settings=settings))
    else:
        _show_metrics(command, arguments, settings)
    return 0


def _show_metrics(command: str, arguments: dict[str, Any], settings: dict[str, Any]) -> None:
    from mdc_lightning.reporting.answers import metrics_text, note_intervals
    from mdc_lightning.training.processes import on_rank_zero

    results = {}
    if command == "run":
        from mdc_lightning.workflows.run import run

        results = run(**arguments, settings=settings)
        text = metrics_text(results)
    elif command == "compare":
        from mdc_lightning.workflows.compare import compare

        compare(**arguments, settings=settings)
        text = Path(arguments["out"], "comparison.md").expanduser().read_text(encoding="utf-8")
    else:
        from mdc_lightning.workflows.score import score

        out = arguments.pop("out", None)
        check(out is None or out.lower().endswith(".json"), f"--out is {out}; end it in .json.")
        results = score(**arguments, settings=settings)
        if out:
            with replaceable(out):
                write_text(out, to_json(results))
        text = metrics_text(results)
    on_rank_zero(lambda: print(text, flush=True))
    note_intervals(results)


def _keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the kernel, which costs a small network a fifth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def _set_output_encoding() -> None:
    """Results that go to a file or a pipe are UTF-8, as those of ``--out`` are. A terminal keeps its own encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")


def main(words: list[str] | None = None) -> None:
    """Run a command. A mistake in the input ends with status 2, and photos that could not be labelled with 1."""
    words = sys.argv[1:] if words is None else words
    _keep_freed_memory()
    _set_output_encoding()
    try:
        words = _take_own_code(words)
        if words and words[0] in _LIGHTNING:
            _import_libraries()
            from mdc_lightning.training.cli import MDCCLI

            MDCCLI(_quote_markers(words))
            return
        rest, settings = _take_settings(words)
        arguments = vars(_parser().parse_args(rest))
        status = _run(arguments.pop("command"), arguments, settings)
    except InputError as error:
        print(f"mdc: error: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        resumes = words[0] in ("run", "compare") or (words[0] == "fit" and any(w.startswith("--out") for w in words))
        advice = " Repeat the command to go on from the last saved epoch." if resumes else ""
        print(f"\nmdc: interrupted.{advice}", file=sys.stderr)
        status = 130
    except BrokenPipeError:  # As after `| head`. Closing now spares a second error when Python exits.
        with suppress(BrokenPipeError):
            sys.stdout.close()
        status = 141
    if status:
        sys.exit(status)
