"""moa-train."""

from omegaconf import DictConfig

from moa_lightning.cli.launch import launch
from moa_lightning.cli.output import output_folder


def train(cfg: DictConfig) -> None:
    with output_folder(cfg) as out:
        print(out, repr(cfg.holdout), cfg.data)


def main() -> None:
    launch("train", train, text=["holdout", "init_from", "split.extra_lines", "split.from"])
