"""A run's folder: one job's alone, with its config, versions and log."""

import logging
import platform
import re
import secrets
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, requires, version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from moa_lightning.errors import UserError, listing
from moa_lightning.files import digest, whole, write_json
from moa_lightning.progress import console

OWN_RECORDS = {"config.yaml", "versions.json", "log.txt", "split.csv"}  # written before any result


class ConsoleLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            console.print(f"Warning: {record.getMessage()}", style="yellow")
        else:
            console.print(record.getMessage())


def new_folder(command: str) -> Path:
    return Path("runs", f"{command}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def plain(section: DictConfig) -> dict[str, Any]:
    """A config as dicts and lists."""
    return OmegaConf.to_container(section, resolve=True)  # type: ignore[return-value]


def in_sweep() -> bool:
    return HydraConfig.get().mode == RunMode.MULTIRUN


def job_folder(cfg: DictConfig) -> Path:
    """`out`, a new folder without it, or in a sweep a folder under it that is named by the overrides."""
    hydra = HydraConfig.get()
    out = new_folder(str(hydra.job.config_name)) if cfg.out is None else Path(cfg.out).expanduser()
    if not in_sweep():
        return out
    overrides = [item for item in hydra.overrides.task if not item.startswith("out=")]
    # A path is named by its last part, and told from its namesakes by the digest.
    short = [re.sub(r"=.*[/\\]", "=", item.replace("'", "")) for item in sorted(overrides)]
    full = "__".join(sorted(overrides)).replace("'", "")  # a comma would split the name in a later sweep
    name = re.sub(r"[^\w=.+-]+", "_", "__".join(short))[:150] or "default"
    return out / (name if name == full else f"{name}-{digest(full)[:6]}")


@contextmanager
def output_folder(cfg: DictConfig, may_differ: Collection[str] = ()) -> Iterator[Path]:
    """Lock the job's folder and log to it. It must be new, or this same job's but for `may_differ` keys."""
    out, config = job_folder(cfg), plain(cfg)
    if out.is_file():
        raise UserError(f"out={out} is a file. Give a folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another process is writing to {out}. Let it finish, or give another out=."
        ) from None
    with lock:
        _check_same_job(out, config, ["out", *may_differ])
        write_json(_versions(), out / "versions.json")
        with whole(out / "config.yaml") as partial:
            partial.write_text(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), encoding="utf-8")
        handler = logging.FileHandler(out / "log.txt", encoding="utf-8")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log = logging.getLogger("moa_lightning")
        log.addHandler(handler)
        try:
            yield out
        finally:
            log.removeHandler(handler)
            handler.close()


def _check_same_job(out: Path, config: dict[str, Any], may_differ: list[str]) -> None:
    present = {path.name for path in out.glob("[!.]*")}
    if not present:
        return
    if "versions.json" not in present:
        raise UserError(f"{out} holds other files ({listing(sorted(present), 3)}). Give a new or empty out=.")
    if present <= OWN_RECORDS:  # stopped before any result, most often by a mistake that is now mended
        (out / "log.txt").unlink(missing_ok=True)
        return
    before, now = _flat(yaml.safe_load((out / "config.yaml").read_bytes())), _flat(config)
    changed = [
        f"{key}={before.get(key)} there, {now.get(key)} now"
        for key in dict.fromkeys([*now, *before])
        if before.get(key) != now.get(key)
        and not any(f"{key}.".startswith(f"{free}.") for free in may_differ)
    ]
    if changed:
        raise UserError(f"{out} holds another job ({listing(changed, 3)}). Give another out=.")


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def _versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": platform.platform()}
    try:
        needed = [re.split(r"[^\w-]", line)[0] for line in requires("moa_lightning") or [] if ";" not in line]
        return found | {name: version(name) for name in ["moa_lightning", *needed]}
    except PackageNotFoundError:  # a checkout that was never installed
        return found
