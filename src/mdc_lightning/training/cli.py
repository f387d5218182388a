"""LightningCLI, with the data linked to the model, safe checkpoints, and one folder per fit."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import Namespace
from pytorch_lightning import Trainer
from pytorch_lightning.cli import (
    ArgsType,
    LightningArgumentParser,
    LightningCLI,
    LRSchedulerCallable,
    OptimizerCallable,
)
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from mdc_lightning.checkpoints import read_checkpoint
from mdc_lightning.data import TableDataModule
from mdc_lightning.errors import InputError, check, note
from mdc_lightning.inference.answers import answer_table
from mdc_lightning.inference.backend import Request
from mdc_lightning.modules import MDCModule
from mdc_lightning.modules.classes import public_path, stored_class
from mdc_lightning.modules.predictor import as_scores
from mdc_lightning.networks.hub import suited_size
from mdc_lightning.outputs import replaceable
from mdc_lightning.recipes.hardware import first_device
from mdc_lightning.recipes.recipe import Tracking
from mdc_lightning.recipes.schedule import Schedule
from mdc_lightning.recipes.settings import (
    Settings,
    arguments,
    find_class,
    lend_backbone,
    plain_errors,
    read_yaml,
    with_objects,
)
from mdc_lightning.tables.writers import write_table
from mdc_lightning.training.folders import MODEL, fresh_folder
from mdc_lightning.training.processes import join, on_rank_zero
from mdc_lightning.training.stage import fit_stage, quiet_libraries, trainer_settings

# Without these, a saved config repeats the fit in a fresh folder.
_NOT_SAVED = ("out", "ckpt_path", "weights_only")
_OPTIMISATION = {"optimizer": OptimizerCallable, "lr_scheduler": LRSchedulerCallable}


class MDCCLI(LightningCLI):
    """``mdc fit|validate|test|predict``.

    Args:
        args: The command line.
        run: Whether ``args`` begin with a subcommand to run.

    Attributes:
        ckpt_path: The checkpoint that the command names, if any.
        stored: Its hyperparameters.
        folder: Where the command writes.
        is_stage: Whether the fit is one of a command's several.
    """

    model: MDCModule
    datamodule: TableDataModule
    is_stage = False

    def __init__(self, args: ArgsType, run: bool = True) -> None:
        self.args = args
        self.ckpt_path: str | None = None
        self.stored: Settings | None = None
        self.stored_backbone: str | None = None
        self.fit_parser: LightningArgumentParser | None = None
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
        self.fit_parser = self.fit_parser or parser  # Of the subcommands, `fit` comes first.
        parser.add_lightning_class_args(Trainer, "trainer")
        parser.set_defaults({f"trainer.{key}": value for key, value in self.trainer_defaults.items()})
        # A checkpoint names its own model, and the spec comes from it or from the data.
        parser.add_subclass_arguments(MDCModule, "model", skip={"spec"}, instantiate=False, fail_untyped=False)
        self.add_data_arguments(parser)

    def add_data_arguments(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(TableDataModule, "data", subclass_mode=True)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--out", type=str | None, help="The folder to write; the same command resumes it.")
        parser.add_argument("--schedule", type=Schedule, default=Schedule())
        parser.add_argument("--wandb", type=Tracking, default=Tracking())
        for name, kind in _OPTIMISATION.items():
            parser.add_argument(f"--{name}", type=kind, help=f"Any of torch's, in place of model.{name}.")

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        assert isinstance(self.args, list)
        # A checkpoint's settings lie over the config's, and the flags over both.
        rest, flags = _split_model_flags(self.args)
        stored_backbone = None
        if path := _find_ckpt_path(rest):
            checkpoint = read_checkpoint(path)
            check(
                rest[0] != "fit" or "optimizer_states" in checkpoint,
                f"{path} is a finished model. Resume from a last.ckpt, or use --model.init_from.",
            )
            self.stored, kind = checkpoint["hyper_parameters"], stored_class(checkpoint, MDCModule)
            settings = {key: value for key, value in checkpoint["hyper_parameters"].items() if key != "spec"}
            stored_backbone = settings.pop("backbone", None)  # The parser would import a class that it names.
            flags = ["--model", json.dumps({"class_path": public_path(kind), "init_args": settings}), *flags]
        self.config = parser.parse_args([*rest, *flags])
        options = self.options
        check(options.model, "Name a model: --config configs/methods/m_head.yaml, --model MultiHead, or --ckpt_path.")
        # LightningCLI must not see the path, or it would import whatever class the checkpoint names.
        self.ckpt_path = options.pop("ckpt_path", None)
        data, model = (options.get(f"{section}.init_args") or Namespace() for section in ("data", "model"))
        if "init_from" in data:
            data.init_from = data.init_from or model.get("init_from")
        # Only a flag overrides the checkpoint's backbone. A config may name the class of one of the user's own.
        is_flagged = any("backbone" in flag.partition("=")[0].split(".") for flag in flags)
        if stored_backbone and not is_flagged:
            if isinstance(model.backbone, Namespace):
                lend_backbone(model.backbone.as_dict())
            self.stored_backbone = stored_backbone
        if "image_size" in data and (size := suited_size(model.as_dict())):
            given = parser.parse_args([*rest, *flags], defaults=False)
            data.image_size = _of_subcommand(given).get("data.init_args.image_size", size)

    @property
    def options(self) -> Namespace:
        """The settings of the subcommand at hand."""
        return _of_subcommand(self.config)

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate_classes(self.config)
        self.objects = self.config_init[self.subcommand] if self.subcommand else self.config_init
        self.datamodule = self.create_data()
        self.datamodule.device = first_device(vars(self.objects.trainer))
        kind, settings = find_class(self.objects.model.class_path, MDCModule), self.objects.model
        spec = self.stored["spec"] if self.stored else self.datamodule.spec
        given = with_objects(kind, settings.get("init_args", Namespace()).as_dict()) | settings.get("dict_kwargs", {})
        for name in filter(self.objects.get, _OPTIMISATION):
            check(name in given, f"A {kind.__name__} takes no --{name}.")
            given[name] = self.objects[name]
        self.model = kind(spec, **given | ({"backbone": self.stored_backbone} if self.stored_backbone else {}))
        self.trainer = self.instantiate_trainer()

    def create_data(self) -> TableDataModule:
        data = self.objects.data
        if not self.stored:
            note(data.describe())
        return data

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        given = dict(vars(self.objects.trainer))
        join(given)
        out, parent = self.options.out, Path(given["default_root_dir"] or ".", "lightning_logs")
        self.folder = Path(out) if out else on_rank_zero(lambda: fresh_folder(parent))
        fitting = self.subcommand in ("fit", None)
        settings = trainer_settings(given, self.folder, self.model, self.datamodule, self.objects.schedule, fitting)
        try:
            return super().instantiate_trainer(**settings)
        except (ValueError, MisconfigurationException) as error:
            raise InputError(f"In the trainer settings: {error}") from error

    def saved_config(self) -> Settings:
        """What ``mdc fit --config`` needs to repeat this fit."""
        assert self.fit_parser is not None
        config = yaml.safe_load(self.fit_parser.dump(self.options, skip_none=False))
        if self.stored_backbone and not config["model"]["init_args"]["backbone"]:
            config["model"]["init_args"]["backbone"] = self.stored_backbone
        return {key: value for key, value in config.items() if key not in _NOT_SAVED}

    def fit(self, **_: Any) -> None:
        config, tracking = self.saved_config(), self.objects.wandb
        with quiet_libraries():
            fit_stage(
                self.trainer, self.model, self.datamodule, self.folder, config, tracking, self.ckpt_path, self.is_stage
            )

    def after_fit(self) -> None:
        on_rank_zero(lambda: print(self.folder / MODEL))

    def validate(self, **kwargs: Any) -> None:
        checkpoint = self._trained_model()
        prepared = self.datamodule.prepared_for(self.model.schema, self.model.provenance)
        check(len(prepared.scored_rows("val")), f"{prepared.source} has no validation rows.")
        self.trainer.validate(ckpt_path=checkpoint, **kwargs)

    def test(self, **kwargs: Any) -> None:
        self.trainer.test(ckpt_path=self._trained_model(), **kwargs)

    def predict(self, **kwargs: Any) -> None:
        self.trainer.predict(ckpt_path=self._trained_model(), **kwargs)
        on_rank_zero(self._write_predictions)

    def _trained_model(self) -> str | None:
        check(self.stored, "Give the trained model with --ckpt_path.")
        return self.ckpt_path

    def _write_predictions(self) -> None:
        assert self.model.evaluated
        (rows, predictions), path = self.model.evaluated, self.folder / "predictions.csv"
        table = answer_table(as_scores(predictions), self.model.labels, Request())
        keys = self.model.prepared.keys
        table.insert(0, str(keys.name), keys.to_numpy()[rows.numpy()])
        with replaceable(path):
            write_table([table], path)
        print(path)


class StageCLI(MDCCLI):
    """One stage of a pipeline, which is ``mdc fit`` on a DataModule that has already read its files.

    Args:
        config: All of a fit's settings but the data's.
        data: The DataModule.
        data_settings: Those that it was made from, for the saved config.
    """

    is_stage = True

    def __init__(self, config: Settings, data: TableDataModule, data_settings: Settings) -> None:
        self.datamodule, self.data_settings = data, data_settings
        super().__init__(config, run=False)

    def add_data_arguments(self, parser: LightningArgumentParser) -> None:
        """The data is given."""

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        self.config = parser.parse_object(self.args)

    def create_data(self) -> TableDataModule:
        return self.datamodule

    def saved_config(self) -> Settings:
        data = {"class_path": self.data_settings["class_path"], "init_args": arguments(self.data_settings)}
        return super().saved_config() | {"data": data}


def _of_subcommand(config: Namespace) -> Namespace:
    return config[config.subcommand] if config.get("subcommand") else config


def _find_ckpt_path(args: list[str]) -> str | None:
    """The checkpoint that a command line names, itself or in a config. The real parser tells any mistakes."""
    scout = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    scout.add_argument("--ckpt_path")
    scout.add_argument("-c", "--config", action="append", default=[])
    found, _ = scout.parse_known_args(args)
    path = found.ckpt_path
    for config in reversed(found.config):
        with suppress(InputError):
            path = path or read_yaml(config).get("ckpt_path")
    return None if path == "null" else path


def _split_model_flags(args: list[str]) -> tuple[list[str], list[str]]:
    """Take the ``--model.*`` flags, with their values, out of a command line."""
    rest, flags, words = list[str](), list[str](), iter(args)
    for word in words:
        if word.startswith("--model.") and not word.startswith(("--model.help", "--model.class_path")):
            flags += [word] if "=" in word else [word, next(words, "")]
        else:
            rest.append(word)
    return rest, flags
