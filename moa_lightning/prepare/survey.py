"""Telling the user what an export holds, and what was left out of the store."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from moa_lightning.errors import listing
from moa_lightning.prepare.channels import describe
from moa_lightning.prepare.imaged import ImagedPlate
from moa_lightning.prepare.plates import Identity
from moa_lightning.screen.store import Store

log = logging.getLogger(__name__)

LISTED_FIELDS = 20


def log_survey(layout: str, plates: Sequence[ImagedPlate]) -> None:
    log.info(f"Found {len(plates)} plate(s), laid out as {layout.replace('pattern=', 'pattern= says')}.")
    for plate in plates:
        wells, sites = plate.fields["well"].unique(), plate.fields["site"].unique()
        facts = [
            f"{len(wells)} wells ({wells[0]} to {wells[-1]})"
            if len(wells) > 3
            else f"wells {listing(wells)}",
            f"sites {listing(sites, 12)}",
            f"{len(plate.fields):,} fields"
            + (" of {1}×{0} pixels".format(*plate.shape) if plate.header else ""),
            f"{plate.pixel_size:.4g} µm a pixel" if plate.pixel_size else "no pixel size",
            f"channels {describe(plate.channels)}",
        ]
        if (depth := max(plate.files["z"].nunique(), plate.header.length("Z") if plate.header else 1)) > 1:
            facts.append(f"{depth} z-planes, projected")
        present = plate.files.groupby(["well", "site"])["channel"].nunique()
        if incomplete := (present < plate.files["channel"].nunique()).sum():
            facts.append(f"{incomplete} fields lack a channel")
        if absent := _absent(plate.files["path"]):
            facts.append(f"{absent:,} listed files do not exist")
        if plate.header is None:
            facts.append("no image can be read")
        log.info(f"  {plate.name}: {'; '.join(facts)}")


def _absent(paths: pd.Series) -> int:
    """By listing folders, which on a network drive is far quicker than asking after each file."""
    wanted = set(paths.tolist())
    folders = [folder for folder in {path.rpartition("/")[0] for path in wanted} if Path(folder).is_dir()]
    return len(wanted - {f"{folder}/{entry.name}" for folder in folders for entry in os.scandir(folder)})


def log_left_out(store: Store, plates: Sequence[Identity]) -> None:
    """From the store, so that a resumed job also lists those of the plates that it found finished."""
    ours = {(plate.cell_line, plate.name) for plate in plates}
    lines, total = [], 0
    for plate in store.plates():
        if (plate.cell_line, plate.name) not in ours:
            continue
        fields = plate.table("fields").select(["well", "site", "flag", "left_out"]).to_pandas()
        lost = fields[fields["left_out"]].to_numpy()
        total += len(lost)
        lines += [
            f"  {plate.name} {well} site {site}: {flag}" for well, site, flag, _ in lost[:LISTED_FIELDS]
        ]
        if not plate.n_cells:
            log.warning(
                f"No cell was found on plate {plate.name}. Check that nuclei= names the nuclear stain."
            )
    if total:
        more = f"  All are in {store.path / 'plates'}/*/left_out.csv."
        log.warning("\n".join([f"{total:,} field(s) were left out:", *lines[:LISTED_FIELDS], more]))
