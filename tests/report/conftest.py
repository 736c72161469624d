import json
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

# Names that are markup, a formula, a missing value or a number to a careless reader.
SCRIPT, FORMULA = "</script><script>alert(1)</script>", "=1+1"
COMPOUNDS = {
    SCRIPT: "<b>a</b>",
    FORMULA: "<b>a</b>",
    "NA": "=b",
    "007": "=b",
    "c1": "c & $d$",
    "c2": "c & $d$",
}
DOSES = (0.3, 1, 10)


def _library(lines=("L1", "L2", "0012"), fixed_layout=False, noise=1.0):
    """Wells with features: 2 plates a line, 3 classes of 2 compounds, 3 doses."""
    random, rows = np.random.default_rng(0), []
    effects = {moa: random.normal(0, 1.2, 12) for moa in dict.fromkeys(COMPOUNDS.values())}
    treatments = [("DMSO", np.nan)] * 12 + [(name, dose) for name in COMPOUNDS for dose in DOSES] * 2
    for line in lines:
        for plate in (1, 2):
            places = np.arange(48) if fixed_layout else random.permutation(96)
            for place, (name, dose) in zip(places, treatments, strict=False):
                values = effects.get(COMPOUNDS.get(name), 0) * np.log10(30 * dose if dose > 0 else 1)
                values = values + random.normal(0, noise, 12)
                well = f"{'ABCDEFGH'[place // 12]}{place % 12 + 1:02}"
                rows.append(
                    [line, f"{line}-{plate}", well, name, dose, COMPOUNDS.get(name), 100, *(20 + values)]
                )
    names = ["cell_line", "plate", "well", "compound", "concentration", "moa", "n_cells"]
    return pd.DataFrame(rows, columns=[*names, *(f"Cells_Intensity_{n}" for n in range(12))])


class Report:
    """What a reader sees of a folder's report."""

    def __init__(self, folder):
        self.html = (folder / "report.html").read_text(encoding="utf-8")
        self.figures = set(re.findall(r'<figure id="([^"]+)"', self.html))
        self.headline = self._texts(r'<p class="headline">(.*?)</p>')[0]
        self.warnings = " ".join(self._texts(r"Warning\.</b>(.*?)</p>"))
        self.sections = self._texts(r"<h2>(.*?)</h2>")
        self.pictures = self._texts(r'<img src="[^"]+" alt="(.*?)"')

    def table(self, caption):
        (block,) = [
            part for part in self.html.split('<div class="table">')[1:] if caption in part.split("</p>")[0]
        ]
        columns = re.findall(r"<th[^>]*><button>(.*?)</button>", block)
        return pd.DataFrame(json.loads(re.search(r'json">(.*?)</script>', block)[1]), columns=columns)

    def _texts(self, pattern):
        return [unescape(text) for text in re.findall(pattern, self.html, re.DOTALL)]


@pytest.fixture(scope="session")
def library():
    return _library


@pytest.fixture(scope="session")
def report():
    return Report


@pytest.fixture(scope="session")
def profiles(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "profiles.csv"
    _library().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def trained(command, profiles):
    out = profiles.with_name("trained")
    command("moa-train", "holdout=0012", "model=linear", f"data.path={profiles}", f"out={out}")
    return out


@pytest.fixture(scope="session")
def predicted(command, profiles, trained):
    out = profiles.with_name("predicted")
    command("moa-predict", f"run={trained}", f"data.path={profiles}", f"out={out}")
    return out


@pytest.fixture(scope="session")
def screened(command, tmp_path_factory):
    """A genetic screen that reaches the last stage, with a hit that is named SCRIPT."""
    from moa_lightning.discovery.simulate import SimulatedScreen

    folder, simulation = tmp_path_factory.mktemp("screen"), SimulatedScreen(genes=300, features=16, effect=14)
    wells, truth = simulation.wells(), simulation.truth
    renamed = {truth["gene"][(truth["strength"] == 1) & ~truth["listed"]].iloc[0]: SCRIPT}
    wells.metadata.replace({"gene": renamed}).join(wells.features).to_csv(folder / "wells.csv", index=False)
    lines = ["\t".join([name, "", *genes]) for name, genes in simulation.gene_sets.items()]
    (folder / "sets.gmt").write_text("\n".join(lines))
    data = ["data.path=wells.csv", "data.perturbation=gene", "data.control=neg", "gene_sets=sets.gmt"]
    command("moa-screen", *data, "model=linear", "out=out", cwd=folder)
    return folder / "out"


@pytest.fixture(scope="session")
def prepared(command, tmp_path_factory):
    """Six fields with 12 nuclei each, but for an empty one in B02 and a saturated one in B03."""
    import tifffile

    folder, random = tmp_path_factory.mktemp("prepare"), np.random.default_rng(0)
    (folder / "P1").mkdir()
    y, x = np.indices((120, 160))
    nuclei = np.clip(3.5 - np.hypot(y % 40 - 20, x % 40 - 20) / 2, 0, 1)
    wells = {"A01": "DMSO", "A02": SCRIPT, "A03": FORMULA, "B01": "NA", "B02": "killer", "B03": "glare"}
    for well in wells:
        for channel in (1, 2):
            plane = 300 + 2000 * nuclei * (well != "B02") + random.normal(0, 5, nuclei.shape)
            plane[:60] = 65535 if well == "B03" else plane[:60]
            tifffile.imwrite(folder / "P1" / f"s_{well}_s1_w{channel}.tif", plane.astype(np.uint16))
    pd.Series(wells, name="compound").rename_axis("well").to_csv(folder / "map.csv")
    keys = ["images=P1", "channels=[DNA,actin]", "pixel_size=1.25", "data.platemap=map.csv", "out=s.zarr"]
    command("moa-prepare", *keys, cwd=folder)
    return folder / "s.zarr"


@pytest.fixture(scope="session")
def compared(run_guide, tmp_path_factory):
    """The guide's own sweeps and their comparison."""
    folder = tmp_path_factory.mktemp("guide")
    _library(["KPL4", "MCF7", "T47D"], noise=2.5).to_csv(folder / "profiles.csv", index=False)
    run_guide("reports.md", folder)
    return folder / "comparison"


@pytest.fixture(scope="session")
def offline(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        for name in ("DATA", "CACHE", "CONFIG"):
            patch.setenv(f"WANDB_{name}_DIR", str(tmp_path_factory.mktemp("wandb")))
        yield
        import wandb

        wandb.teardown()


@pytest.fixture(scope="session")
def network(command, tmp_path_factory, offline):
    """A tiny network's run, which is also logged to W&B."""
    out = tmp_path_factory.mktemp("network")
    tiny = ["simulation.plates=1", "simulation.sites=1", "simulation.cells=2", "simulation.size=16"]
    quick = ["model.pretrained=false", "model.stages=1", "trainer.max_epochs=2", "trainer.workers=0"]
    command(
        "moa-train", "experiment=within_cellline", "holdout=KPL4", *tiny, *quick, "logger=wandb", f"out={out}"
    )
    return out
