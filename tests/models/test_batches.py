import importlib
import socket

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from moa_lightning import UserError, make_model
from moa_lightning.models.network.augment import warped
from moa_lightning.models.network.batches import Batches
from moa_lightning.models.network.cell_transforms import CellTransforms
from moa_lightning.models.network.recipe import Augment
from moa_lightning.models.network.sampling import EpochSampler, balanced_once


def groups_of(sizes):
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def epoch(sampler, number, rank=0):
    sampler.rank = rank
    sampler.set_epoch(number)
    return np.concatenate([rows for rows, _ in sampler])


@given(st.lists(st.integers(1, 200), min_size=2, max_size=6), st.integers(1, 4), st.integers(0, 99))
def test_ranks_share_one_balanced_epoch_in_equally_many_batches(sizes, ranks, seed):
    groups = groups_of(sizes)
    sampler = EpochSampler(groups, 8, seed, ranks)
    shares = [epoch(sampler, 3, rank) for rank in range(ranks)]
    assert len({len(share) for share in shares}) == 1
    assert len(list(sampler)) == len(sampler) and all(2 <= len(rows) <= 8 for rows, _ in sampler)
    counts = [np.isin(np.concatenate(shares), group).sum() for group in groups]
    assert max(counts) - min(counts) < ranks


def test_ranks_get_disjoint_cells():
    sampler = EpochSampler(groups_of([40, 40, 400]), 8, seed=0, ranks=2)
    assert not set(epoch(sampler, 0, rank=0)) & set(epoch(sampler, 0, rank=1))


def test_a_tiny_class_starves_no_other_and_every_cell_gets_its_turn():
    sampler = EpochSampler(groups_of([2, 100, 400]), 32, seed=0)
    assert len(epoch(sampler, 0)) == 300
    assert len(set(np.concatenate([epoch(sampler, number) for number in range(4)]))) == 502


def test_the_papers_undersampling_is_per_line():
    classes, lines = np.repeat([0, 1, 0, 1], [3, 9, 20, 7]), np.repeat([0, 1], [12, 27])
    kept = balanced_once(np.arange(39), classes, lines, seed=0)
    assert np.bincount(2 * lines[kept] + classes[kept]).tolist() == [3, 3, 7, 7]


def test_augmentations_differ_by_worker_rank_and_epoch_and_repeat_for_a_seed(panel):
    """Every row is the same cell, and the parent has read the store before the workers start."""
    crops = panel.crops.take(np.zeros(8, int))
    crops.read(np.arange(2))
    noise = CellTransforms([{"name": "GaussNoise", "p": 1}], crops.geometry.shape)
    batches = Batches(crops, np.zeros((8, 6), np.float32), transforms=noise)

    def drawn(workers):
        sampler, seen = EpochSampler([np.arange(8)], 2, seed=1, ranks=2), []
        for sampler.rank, sampler.epoch in [(0, 0), (1, 0), (0, 1)]:
            loader = DataLoader(batches, sampler=sampler, batch_size=None, num_workers=workers)
            seen += [crop.numpy().tobytes() for batch in loader for crop in batch["crops"]]
        return seen

    assert len(set(with_workers := drawn(2))) == 12
    assert drawn(0) == with_workers


@pytest.mark.parametrize("channels", [1, 2, 5, 8])
@pytest.mark.parametrize(
    "name", ["GaussianBlur", "RandomBrightnessContrast", "GaussNoise", "ColorJitter", "CLAHE"]
)
def test_a_dim_image_keeps_its_signal_in_any_number_of_channels(name, channels):
    crops = np.full((2, channels, 32, 32), 100, np.uint16)
    crops[..., 8:24, 8:24] = 300
    changed = CellTransforms([{"name": name, "p": 1}], crops.shape[1:])(crops, seed=1)
    assert changed.dtype == np.uint16 and changed.shape == crops.shape and changed.max() < 500
    assert changed[..., 12:20, 12:20].mean() > changed[..., :4, :].mean() + 80


@pytest.mark.parametrize(
    ("name", "message"), [("Normalize", "standardises"), ("GausNoise", "Did you mean GaussNoise")]
)
def test_unfit_transforms_are_refused(name, message):
    with pytest.raises(UserError, match=message):
        CellTransforms([{"name": name}], (5, 32, 32))


def test_importing_albumentations_asks_the_network_nothing(monkeypatch):
    asked = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: asked.append(address) or [])
    importlib.reload(importlib.import_module("albumentations"))
    assert not asked


def test_the_papers_augmentation_only_turns_by_right_angles():
    pixels = torch.rand(16, 5, 32, 32)
    augmented = warped(
        pixels, (32, 32), make_model("resnet18_paper").recipe.augment, torch.Generator().manual_seed(1)
    )
    turns = [
        [k for k in range(4) if torch.allclose(after, before.rot90(k, (1, 2)), atol=1e-4)]
        for before, after in zip(pixels, augmented, strict=True)
    ]
    assert all(turns) and len({k for found in turns for k in found}) == 4
    assert torch.allclose(warped(pixels, (32, 32), Augment(), torch.Generator()), pixels, atol=1e-4)
