"""Public data that `data=NAME` downloads on first use."""

import logging
from pathlib import Path

import pandas as pd
import pooch
from filelock import FileLock

from moa_lightning.errors import UserError, not_among
from moa_lightning.files import cache_folder, digest, write_table

log = logging.getLogger(__name__)

# BBBC021 (Caie et al. 2010), as profiled by Ljosa et al. 2013.
COMMIT = "05d496f1e0bb80a9f887ae8ea0e47181ade179ff"
URL = f"https://raw.githubusercontent.com/cytomining/cytominergallery/{COMMIT}/inst/extdata/"
PROFILES = "ljosa_jbiomolscreen_2013_per_well_mean.csv.gz"
PROFILES_HASH = "sha256:f723a6f78bf66ce7713226c890eb499a2687f22bc095968d5043f6a40e7847ee"
IMAGES = "BBBC021_v1_image.csv.gz"
WELLS_DIGEST = "23ab1326950b31fa"  # of what IMAGES says of the profiled wells

# The classes of Ljosa et al. Only the doses that they annotated have a profile.
MECHANISMS = {
    "Actin disruptors": ["cytochalasin B", "cytochalasin D", "latrunculin B"],
    "Aurora kinase inhibitors": ["AZ-A", "AZ258", "AZ841"],
    "Cholesterol-lowering": ["mevinolin/lovastatin", "simvastatin"],
    "DMSO": ["DMSO"],
    "DNA damage": ["chlorambucil", "cisplatin", "etoposide", "mitomycin C"],
    "DNA replication": ["camptothecin", "floxuridine", "methotrexate", "mitoxantrone"],
    "Eg5 inhibitors": ["AZ-C", "AZ138"],
    "Epithelial": ["AZ-J", "AZ-U", "PP-2"],
    "Kinase inhibitors": ["PD-169316", "alsterpaullone", "bryostatin"],
    "Microtubule destabilizers": ["colchicine", "demecolcine", "nocodazole", "vincristine"],
    "Microtubule stabilizers": ["docetaxel", "epothilone B", "taxol"],
    "Protein degradation": ["ALLN", "MG-132", "lactacystin", "proteasome inhibitor I"],
    "Protein synthesis": ["anisomycin", "cyclohexamide", "emetine"],
}


def fetch_example(name: str) -> tuple[Path, Path]:
    """The example's feature table and its plate map, from the cache if they are there."""
    if name != "bbbc021_wells":
        raise not_among("data.example", name, "an example", ["bbbc021_wells"])
    folder = cache_folder() / "examples" / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        profiles, platemap = _fetch(PROFILES, PROFILES_HASH, folder), folder / "platemap.csv"
        if not platemap.exists():
            write_table(_platemap(profiles, _fetch(IMAGES, None, folder)), platemap)
    return profiles, platemap


def _fetch(name: str, checksum: str | None, folder: Path) -> Path:
    try:
        return Path(pooch.retrieve(URL + name, checksum, name, folder))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{URL + name} could not be downloaded whole ({type(error).__name__}). "
            f"Fetch it on a machine with internet access, and put it in {folder}."
        ) from error


def _platemap(profiles: Path, images: Path) -> pd.DataFrame:
    names = {
        "Plate_DAPI": "plate",
        "Well_DAPI": "well",
        "Compound": "compound",
        "Concentration": "concentration",
    }
    wrong = UserError(f"{images} is not the expected table. Delete it, and run the command again.")
    try:
        listed = pd.read_csv(images)[[f"Image_Metadata_{name}" for name in names]]
    except (OSError, ValueError, EOFError, KeyError) as error:
        raise wrong from error
    profiled = pd.read_csv(profiles, usecols=[0, 1], header=0, names=["plate", "well"])
    wells = profiled.merge(listed.set_axis(list(names.values()), axis=1).drop_duplicates(), how="left")
    if digest(wells.to_numpy().tolist()) != WELLS_DIGEST:
        raise wrong
    moa = {compound: moa for moa, compounds in MECHANISMS.items() for compound in compounds}
    return wells.assign(
        cell_line="MCF7", batch=wells["plate"].str.partition("_")[0], moa=wells["compound"].map(moa)
    )
