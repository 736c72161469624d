import tarfile

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def write(tmp_path):
    """Write text, or a DataFrame, under a name in the test's folder."""

    def write(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode(encoding))
        elif path.suffix == ".parquet":
            content.to_parquet(path)
        elif path.suffix == ".xlsx":
            content.to_excel(path, index=False)
        else:
            content.to_csv(path, index=False)
        return path

    return write


@pytest.fixture
def cells():
    """Three plates × six wells × two sites × five cells, in pycytominer's style."""
    rng = np.random.default_rng(0)
    index = [["P1", "P2", "P3"], ["A01", "A02", "A10", "B01", "B02", "B10"], ["1", "2"], range(1, 6)]
    names = ["Metadata_Plate", "Metadata_Well", "Metadata_Site", "Metadata_ObjectNumber"]
    table = pd.MultiIndex.from_product(index, names=names).to_frame(index=False)
    table["Metadata_compound"] = np.where(table["Metadata_Well"].str.endswith("01"), "DMSO", "taxol")
    for name in "Cells_AreaShape_Area", "Nuclei_Intensity_Mean", "Cytoplasm_Texture_Entropy":
        table[name] = np.where(rng.random(len(table)) < 0.1, np.nan, rng.normal(100, 30, len(table)))
    return table


@pytest.fixture(scope="session")
def formats(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    with tarfile.open(real_data / "formats.tar.xz") as archive:
        for member in archive:
            if any(part in member.name for part in ("/tables/", "/plate_maps/", "BBBC021_v1_image")):
                archive.extract(member, folder, filter="data")
    return folder / "formats"
