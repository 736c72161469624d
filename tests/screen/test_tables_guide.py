import numpy as np
import pandas as pd

from moa_lightning.files import read_json


def test_the_guide_trains_on_a_cellprofiler_export(write, run_guide, tmp_path):
    rng = np.random.default_rng(0)
    wells = pd.DataFrame({"well": [f"{row}{column}" for row in "ABCD" for column in range(1, 9)]})
    drug = np.tile([0, 0, 1, 2, 3, 4, 0, 0], 4)
    wells["compound"] = np.array(["DMSO", "paclitaxel", "nocodazole", "emetine", "anisomycin"])[drug]
    wells["moa"] = np.array(["", "microtubule", "protein synthesis"])[(drug + 1) // 2]
    write("platemap.csv", wells.assign(concentration=np.where(drug, 1, np.nan)))
    write("exclude.csv", "plate,well\nP1,A3\n")
    image = np.repeat(np.arange(len(wells)), 3)
    objects = pd.DataFrame({"ImageNumber": image + 1, "ObjectNumber": np.tile([1, 2, 3], len(wells))})
    for plate in "P1", "P2", "P3":
        images = {"ImageNumber": wells.index + 1, "Metadata_Plate": plate, "Metadata_Well": wells["well"]}
        write(f"cellprofiler/{plate}/Image.csv", pd.DataFrame(images))
        for kind, moa in {"Cells": "microtubule", "Nuclei": "protein synthesis"}.items():
            values = rng.normal(100, 5, (len(image), 4)) + 50 * (wells["moa"] == moa).to_numpy()[image, None]
            table = objects.join(pd.DataFrame(values).add_prefix("Texture_"))
            write(f"cellprofiler/{plate}/{kind}.csv", table)
    run_guide("tables.md", tmp_path)
    assert read_json(tmp_path / "runs/trees/metrics.json")["test"]["well"]["accuracy"] > 0.9
    split = pd.read_csv(tmp_path / "runs/final/split.csv")
    assert set(split.loc[split["well"] == "A03", "plate"]) == {"P2", "P3"}
