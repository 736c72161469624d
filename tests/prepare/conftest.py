import numpy as np
import pytest
import tifffile


class Microscope:
    """Draws small fields whose nuclei are at known places, and saves them under ImageXpress names."""

    channels = "channels={DNA:1,actin:2}"

    @staticmethod
    def places(shape=(160, 200), step=40):
        y, x = np.mgrid[step // 2 : shape[0] - 10 : step, step // 2 : shape[1] - 10 : step]
        return np.column_stack([y.ravel(), x.ravel()])

    @staticmethod
    def plane(places, shape=(160, 200), radius=6.0, height=2000.0):
        y, x = np.indices(shape)
        image = np.zeros(shape)
        for row, column in places:
            image = np.maximum(image, np.clip((radius - np.hypot(y - row, x - column)) / 2 + 0.5, 0, 1))
        return height * image

    def field(self, places=None, shape=(160, 200), radius=6.0, height=2000.0, seed=0, light=1.0):
        places = self.places(shape) if places is None else places
        planes = [
            self.plane(places, shape, radius, height),
            self.plane(places, shape, 2 * radius, height / 2),
        ]
        noise = np.random.default_rng(seed).normal(0, 5, (2, *shape))
        return (100 + (np.stack(planes) + 200) * light + noise).clip(0, 65535).astype(np.uint16)

    @staticmethod
    def save(folder, well, field, site=1, **options):
        folder.mkdir(parents=True, exist_ok=True)
        for number, plane in enumerate(field, 1):
            tifffile.imwrite(folder / f"screen_{well}_s{site}_w{number}.tif", plane, **options)

    def plate(self, folder, wells=("A01", "A02"), seed=0, **options):
        for number, well in enumerate(wells):
            self.save(folder, well, self.field(seed=100 * seed + number, **options))
        return folder


@pytest.fixture(scope="session")
def microscope():
    return Microscope()


@pytest.fixture
def prepare(tmp_path):
    """`prepare_images` into the test's own store, which it then opens."""
    from moa_lightning import open_screen
    from moa_lightning.prepare.images import prepare_images

    def run(images, out="out.zarr", **keys):
        prepare_images(images, tmp_path / out, **{"channels": ["DNA", "actin"], "pixel_size": 1.25} | keys)
        return open_screen(tmp_path / out)

    return run
