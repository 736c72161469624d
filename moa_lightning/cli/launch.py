"""Running a command's job under Hydra, and ending a user's mistake in one line."""

import errno
import logging
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

import hydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from moa_lightning.cli.output import ConsoleLog, in_sweep, new_folder
from moa_lightning.cli.overrides import is_sweep, mapping_or_text, quoted, rewrite
from moa_lightning.errors import UserError, not_among
from moa_lightning.files import CONF

COLUMNS = ["cell_line", "batch", "plate", "well", "site", "compound", "concentration", "moa"]
DATA_TEXT = ["path", "platemap", "label", "perturbation", "reagent", "control", "positive", "exclude"]
TEXT = ["out", *(f"data.{key}" for key in DATA_TEXT), *(f"data.columns.{name}" for name in COLUMNS)]

Job = Callable[[DictConfig], None]


@contextmanager
def _one_line() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        _fail(error)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            _fail("The disk is full. Finished work is kept: free some space and give the same command again.")
        if error.filename is None:
            raise
        _fail(f"{error.filename}: {error.strerror}.")
    except KeyboardInterrupt:
        _fail("Interrupted. The same command with the same out= goes on from here.")


@_one_line()
def launch(name: str, job: Job, text: Collection[str] = ()) -> None:
    """Run `job` on conf/<name>.yaml and the command line. The keys in `text` reach it as typed."""
    text = [*TEXT, *text]
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, where it would print
    typed = sys.argv
    values: dict[str, list[str]] = {}
    try:
        flags, values = rewrite(typed[1:], text)
        overrides = [f"{key}={','.join(choices)}" for key, choices in values.items()]
        if is_sweep(flags):
            overrides += _sweep_overrides(name, values)
        sys.argv = [typed[0], *flags, *overrides]
        task = partial(_run, job, text)
        task.__name__, task.__module__ = name, "__main__"  # type: ignore[attr-defined]
        hydra.main(str(CONF), name, version_base="1.3")(task)()
    except (HydraException, OmegaConfBaseException) as error:
        _fail(_config_mistake(error, name, values))
    finally:
        sys.argv = typed


def _run(job: Job, text: Collection[str], cfg: DictConfig) -> None:
    """One job of a sweep, perhaps on another machine, or the only job."""
    log = logging.getLogger("moa_lightning")
    log.handlers = [ConsoleLog()]
    with open_dict(cfg):
        for key in text:
            value = OmegaConf.select(cfg, key)
            if isinstance(value, str) and isinstance(mapping := mapping_or_text(value), dict):
                OmegaConf.update(cfg, key, mapping, merge=False)
    # A sweep goes on with its other jobs, and Hydra names the one that failed.
    with nullcontext() if in_sweep() else _one_line():
        job(cfg)


def _sweep_overrides(name: str, values: dict[str, list[str]]) -> list[str]:
    """All jobs share one `out`, and Hydra keeps its own files in a hidden folder there."""
    if values.get("out", ["null"]) == ["null"]:
        out = new_folder(name)
        chosen = [] if "out" in values else [f"out={quoted(str(out))}"]
    else:
        out, chosen = Path(values["out"][0][1:-1]).expanduser(), []
    return [*chosen, f"hydra.sweep.dir={quoted(str(out / '.sweep'))}"]


def _config_mistake(error: Exception, name: str, values: dict[str, list[str]]) -> Exception | str:
    if isinstance(error, MissingConfigException) and error.options and error.missing_cfg_file:
        group, _, choice = error.missing_cfg_file.rpartition("/")
        return not_among(group, choice, f"a choice of {group}", error.options)
    if match := re.search(r"Could not override '([^']*)'", str(error)):
        groups = [f"{key}={value[0]}" for key, value in values.items() if (CONF / key).is_dir()]
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            known = _keys(hydra.compose(name, [group for group in groups if not group.startswith(match[1])]))
        section = match[1].rpartition(".")[0]
        near = [key for key in known if key.rpartition(".")[0] == section]
        near = near or [key for key in known if "." not in key]
        hint = str(not_among("", match[1], f"a key of moa-{name}", near))
        return hint.removeprefix("=")
    return " ".join(str(error).split("See https")[0].split())


def _keys(section: DictConfig, prefix: str = "") -> list[str]:
    keys = []
    for name, value in section.items_ex(resolve=False):
        keys.append(f"{prefix}{name!s}")
        if isinstance(value, DictConfig):
            keys += _keys(value, f"{prefix}{name!s}.")
    return keys


def _fail(message: object) -> None:
    print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(1)
