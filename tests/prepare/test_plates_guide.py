import pandas as pd

RADII = {"DMSO": 6, "shrinker": 4, "sweller": 9}


def test_the_guide_goes_from_export_to_calls(tmp_path, microscope, run_guide):
    wells = {
        f"{row}{column:02}": name for row, name in zip("ABC", RADII, strict=True) for column in range(1, 5)
    }
    for seed, folder in enumerate(["export/P1", "export/P2", "new_export"]):
        for number, (well, compound) in enumerate(wells.items()):
            field = microscope.field(shape=(80, 80), radius=RADII[compound], seed=100 * seed + number)
            microscope.save(tmp_path / folder, well, field)
    platemap = pd.DataFrame({"well": list(wells), "compound": list(wells.values())})
    platemap.to_csv(tmp_path / "new_map.csv", index=False)
    moa = platemap["compound"].map({"shrinker": "small", "sweller": "large"})
    platemap.assign(moa=moa).to_csv(tmp_path / "platemap.csv", index=False)

    quick = ["model.pretrained=false", "trainer.max_epochs=1", "model.size=32", "model.views=1"]
    run_guide("plates.md", tmp_path, {"moa-train": quick})

    assert {"shrinker", "sweller"} <= set(pd.read_csv(tmp_path / "calls/compounds.csv")["compound"])
    assert len(list(tmp_path.glob("swept.zarr/plates/P*"))) == 2
