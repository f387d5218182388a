"""LightningCLI, with the data linked to the model, safe checkpoints, and one folder per fit."""

import json
from argparse import ArgumentError
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import ArgsType, LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mdc_lightning.checkpoints import read_checkpoint
from mdc_lightning.data import TableDataModule
from mdc_lightning.data.writers import write_table
from mdc_lightning.errors import InputError, check
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.base import public_path, stored_class
from mdc_lightning.reporting.answers import answer_table
from mdc_lightning.training.folders import fresh_folder
from mdc_lightning.training.processes import join, on_rank_zero
from mdc_lightning.training.schedule import Schedule
from mdc_lightning.training.stage import fit_stage, quiet_libraries, trainer_settings
from mdc_lightning.training.tracking import Tracking


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turn the parser's errors into an ``InputError``, and dig out one that it has wrapped."""
    try:
        yield
    except (ArgumentError, ValueError) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        if cause is error or not (cause or isinstance(error, ArgumentError)):
            raise
        raise InputError(str(cause or error)) from error


class MDCCLI(LightningCLI):
    """``mdc fit|validate|test|predict``. A pipeline's stage is the same, from a dict and with ``run=False``.

    Args:
        args: The command line, or one config.
        data: A DataModule that equals the config's, and has already read its files.
        run: Whether ``args`` begin with a subcommand to run.
    """

    model: MDCModule
    datamodule: TableDataModule

    def __init__(self, args: ArgsType, data: TableDataModule | None = None, run: bool = True) -> None:
        self.shared, self.args = data, args
        self.stored: dict[str, Any] | None = None
        strict = {"exit_on_error": False}
        with plain_errors(), quiet_libraries():
            super().__init__(
                MDCModule,
                TableDataModule,
                subclass_mode_model=True,
                subclass_mode_data=True,
                save_config_callback=None,
                seed_everything_default=0,
                trainer_defaults={"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False},
                parser_kwargs=strict | dict.fromkeys(self.subcommands(), strict),
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                run=run,
            )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})
        # A checkpoint names its own model.
        parser.add_lightning_class_args(MDCModule, "model", subclass_mode=True, required=False)
        parser.add_lightning_class_args(TableDataModule, "data", subclass_mode=True)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder to write; the same command resumes it.")
        parser.add_argument("--schedule", type=Schedule, default=Schedule())
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        parser.link_arguments("data", "model.init_args.spec", compute_fn=self._spec, apply_on="instantiate")

    def _spec(self, data: TableDataModule) -> dict[str, Any]:
        data = self.shared or data
        if self.stored:
            data.adopt(self.stored["spec"])
        return data.spec

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        if not isinstance(self.args, list):
            self.config = parser.parse_object(self.args)
            return
        # Parsed in two rounds, so that a checkpoint's settings lie over the config's, and the flags over both.
        rest, flags = _split_model_flags(self.args)
        self.config = parser.parse_args(rest, _skip_validation=True)
        own = self.config[self.config.subcommand]
        if own.ckpt_path:
            checkpoint = read_checkpoint(own.ckpt_path)
            self.stored, kind = checkpoint["hyper_parameters"], public_path(stored_class(checkpoint))
            check(
                self.config.subcommand != "fit" or "optimizer_states" in checkpoint,
                f"{own.ckpt_path} is a finished model. Resume from a last.ckpt, or use --model.init_from.",
            )
            settings = {key: value for key, value in checkpoint["hyper_parameters"].items() if key != "spec"}
            flags = ["--model", json.dumps({"class_path": kind, "init_args": settings}), *flags]
        self.config = parser.parse_args([*rest, *flags])
        check(
            self.options.model,
            "Name a model: --config configs/methods/m_head.yaml, --model MultiHead, or --ckpt_path.",
        )

    def _parse_ckpt_path(self) -> None:
        """Lightning would import whatever class a checkpoint names; :meth:`parse_arguments` does not."""

    @property
    def options(self) -> Namespace:
        """The settings of the subcommand at hand."""
        return self.config.get(str(self.config.get("subcommand")), self.config)

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        self.datamodule = self.shared or self.datamodule
        given = dict(vars(self._get(self.config_init, "trainer")))
        join(given)
        out, parent = self.options.out, Path(given["default_root_dir"] or ".", "lightning_logs")
        self.folder = Path(out) if out else on_rank_zero(lambda: fresh_folder(parent))
        schedule = self._get(self.config_init, "schedule")
        settings = trainer_settings(given, self.folder, self.model, self.datamodule, schedule)
        try:
            return super().instantiate_trainer(**settings)
        except (ValueError, MisconfigurationException) as error:
            raise InputError(f"In the trainer settings: {error}") from error

    def fit(self, ckpt_path: str | None = None, **_: Any) -> None:
        config = yaml.safe_load(self._parser(self.subcommand).dump(self.options, skip_none=False))
        # Without these, the saved config repeats the fit in a fresh folder.
        config = {key: value for key, value in config.items() if key not in ("out", "ckpt_path", "weights_only")}
        tracking = self._get(self.config_init, "wandb")
        with quiet_libraries():
            fit_stage(self.trainer, self.model, self.datamodule, self.folder, config, tracking, ckpt_path)

    def after_fit(self) -> None:
        on_rank_zero(lambda: print(self.folder / "model.ckpt"))

    def before_test(self) -> None:
        check(self.stored, "Give the trained model with --ckpt_path.")

    before_predict = before_test

    def before_validate(self) -> None:
        self.before_test()
        check(len(self.datamodule.held_out("val")), f"{self.datamodule.source} has no validation rows.")

    def after_predict(self) -> None:
        def write() -> None:
            assert self.model.evaluated
            rows, predictions = self.model.evaluated
            table = answer_table(predictions, self.model.labels)
            table.insert(0, str((keys := self.datamodule.keys(rows.numpy())).name), keys)
            write_table([table], self.folder / "predictions.csv")
            print(self.folder / "predictions.csv")

        on_rank_zero(write)


def _split_model_flags(args: list[str]) -> tuple[list[str], list[str]]:
    """Take the ``--model.*`` flags, with their values, out of a command line."""
    rest, flags, words = list[str](), list[str](), iter(args)
    for word in words:
        if word.startswith("--model.") and not word.startswith(("--model.help", "--model.class_path")):
            flags += [word] if "=" in word else [word, next(words, "")]
        else:
            rest.append(word)
    return rest, flags
