from copy import deepcopy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy.special import softmax

from moa_lightning import UserError, make_model, open_screen
from moa_lightning.models.interface import Fitting, Transfer
from moa_lightning.models.network import trainer
from moa_lightning.models.network.controls import Controls
from moa_lightning.models.network.learner import Learner
from moa_lightning.models.saving import load_model, save_model
from moa_lightning.screen.store import Store

EXACT = {"max_epochs": 2, "precision": 32}


@pytest.fixture(scope="module", autouse=True)
def no_download():
    """Random weights stand in for ImageNet's."""
    create = timm.create_model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, **options))
        yield


@pytest.fixture(scope="module")
def screen(panel):
    return panel.take(panel.metadata["cell_line"].isin(["KPL4", "MCF7"]).to_numpy())


def parts(screen, taught="train"):
    return np.where(screen.is_control, "reference", taught)


def fitted(screen, fitting=None, keys=EXACT, **settings):
    model = make_model("resnet18", **{"size": 32, "stages": 2} | settings)
    model.use(keys)
    model.fit(screen, parts(screen), fitting or Fitting())
    return model


@pytest.fixture(scope="module")
def model(screen, no_download):
    return fitted(screen)


def copy_of(screen, path, change, **geometry):
    """The screen in a new store, with `change` applied to each plate's crops."""
    store = Store.create(path, replace(screen.geometry, **geometry))
    for (line, plate), cells in screen.metadata.groupby(["cell_line", "plate"], observed=True):
        with store.add_plate(line, plate, "copy") as writer:
            writer.append(change(screen.crops.read(cells.index.to_numpy())), cells)
    return open_screen(path)


def probabilities(model, screen):
    return softmax(model.predict(screen).logits, axis=1)


def test_a_plates_gain_cancels(model, screen, tmp_path):
    random = np.random.default_rng(0)
    dimmed = copy_of(
        screen,
        tmp_path,
        lambda crops: (crops * random.uniform(0.25, 1, (5, 1, 1))).astype("float32"),
        dtype="float32",
    )
    assert probabilities(model, dimmed) == pytest.approx(probabilities(model, screen), abs=1e-3)


def test_channels_are_matched_by_name(model, screen, tmp_path):
    names = tuple(name.lower() for name in screen.geometry.channels[::-1])
    backwards = copy_of(screen, tmp_path / "a", lambda crops: crops[:, ::-1], channels=names)
    assert probabilities(model, backwards) == pytest.approx(probabilities(model, screen), abs=1e-4)
    with pytest.raises(UserError, match="lacks Mito"):
        model.predict(
            copy_of(screen, tmp_path / "b", lambda crops: crops[:, :4], channels=("DNA", "ER", "RNA", "AGP"))
        )


def test_a_wider_crop_is_cut_to_the_models_width(model, screen, tmp_path):
    wider = copy_of(
        screen, tmp_path, lambda crops: np.pad(crops, [(0, 0), (0, 0), (6, 6), (6, 6)]), size=(36, 36)
    )
    assert probabilities(model, wider) == pytest.approx(probabilities(model, screen), abs=1e-4)


def test_a_compounds_answer_does_not_depend_on_its_plates_other_compounds(model, screen):
    kept = screen.is_control | (screen.metadata["compound"] == "emetine").to_numpy()
    assert probabilities(model, screen.take(kept)) == pytest.approx(
        probabilities(model, screen)[kept], abs=1e-4
    )


def test_a_control_well_is_left_out_of_its_own_reference(screen):
    controls = Controls.of(screen)
    odd = np.flatnonzero(controls.cells)[0]
    sums = np.zeros((len(controls.wells), 1))
    sums[odd] = 100
    for reference in (controls.centres(sums), controls.brightness(sums)):
        assert reference[odd, 0] == 0 and reference[odd + 1, 0] > 0


def test_fast_prediction_agrees_with_the_plain_network(screen):
    model = fitted(screen, use_controls=False, probe=0, views=1)
    images, brightness = next(model._cells(screen).images(np.arange(20)))
    plain = model.classifier.eval()(images, brightness).detach().numpy()
    assert model.predict(screen, np.arange(20)).logits == pytest.approx(plain, abs=1e-4)
    model.use({"precision": "bf16-mixed"})
    assert model.predict(screen, np.arange(20)).logits == pytest.approx(plain, abs=0.1)


def test_a_saved_model_gives_the_same_and_a_cut_one_is_refused(model, screen, tmp_path):
    save_model(model, tmp_path / "model", {})
    loaded = load_model(tmp_path)[0]
    loaded.use(EXACT)
    assert probabilities(loaded, screen) == pytest.approx(probabilities(model, screen), abs=1e-4)
    weights = tmp_path / "model/weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path)


def test_frozen_layers_stay_bit_for_bit_and_get_no_gradient(model, screen):
    tuned = deepcopy(model)
    tuned.tune(screen, parts(screen, "tune"), Fitting(transfer=Transfer(learning_rate=0.01)))
    before, after = (own.classifier.backbone.layers.state_dict() for own in (model, tuned))
    for name in before:
        assert torch.equal(before[name], after[name]) != name.startswith("layer2"), name
    backbone, images = tuned.classifier.backbone, torch.rand(4, 5, 32, 32)
    tuned.classifier.train()
    in_training = backbone.stages(images)[0]
    assert not in_training.requires_grad
    assert torch.equal(in_training, backbone.eval().stages(images)[0])


def test_an_interrupted_fit_goes_on_to_the_same_weights(model, screen, tmp_path, monkeypatch):
    step, epochs = Learner.training_step, []

    def watched(self, batch, index):
        if self.current_epoch == 1 and index == 2 and "stopped" not in epochs:
            epochs[:] = ["stopped"]
            raise MemoryError
        epochs.append(self.current_epoch)
        return step(self, batch, index)

    monkeypatch.setattr(Learner, "training_step", watched)
    with pytest.raises(MemoryError):
        fitted(screen, Fitting(folder=tmp_path))
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["epoch"] == 0
    resumed = fitted(screen, Fitting(folder=tmp_path))
    assert set(epochs) == {"stopped", 1}
    assert np.array_equal(resumed.predict(screen).logits, model.predict(screen).logits)


def test_a_cut_checkpoint_starts_the_fit_again(model, screen, tmp_path, caplog):
    fitted(screen, Fitting(folder=tmp_path), {"max_epochs": 1})
    (tmp_path / "last.ckpt").write_bytes((tmp_path / "last.ckpt").read_bytes()[:-1000])
    again = fitted(screen, Fitting(folder=tmp_path))
    assert "cut short" in caplog.text
    assert np.array_equal(again.predict(screen).logits, model.predict(screen).logits)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path):
    resource, path = pytest.importorskip("resource"), tmp_path / "last.ckpt"
    trainer.WholeCheckpoints().save_checkpoint({"epoch": 1}, path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            trainer.WholeCheckpoints().save_checkpoint({"weights": torch.zeros(2**21)}, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert torch.load(path) == {"epoch": 1} and list(tmp_path.iterdir()) == [path]


def test_another_seed_gives_another_model(model, screen):
    assert not np.allclose(
        fitted(screen, Fitting(seed=1)).predict(screen).logits, model.predict(screen).logits
    )


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint8"), (8, "float32")])
def test_any_number_of_channels_and_oblong_crops_train(screen, tmp_path, channels, dtype):
    def change(crops):
        return (
            np.tile(crops[:, :, 2:22], (1, 2, 1, 1))[:, :channels] / 32 - (dtype == "float32") * 20
        ).astype(dtype)

    other = copy_of(
        screen,
        tmp_path,
        change,
        channels=tuple("abcdefgh"[:channels]),
        dtype=dtype,
        size=(20, 24),
        nuclei=None,
    )
    model = fitted(other, keys={"max_epochs": 1}, stages=1)
    explanation = model.explain(other, np.flatnonzero(~other.is_control)[:5])
    assert np.isfinite(model.predict(other).logits).all()
    assert len(explanation.importance) == channels and explanation.maps.shape == (5, 32, 32)


@pytest.mark.parametrize("backbone", ["mobilenetv3_small_050", "test_vit", "convnext_atto"])
def test_any_timm_backbone_trains_and_tunes(screen, backbone):
    few = screen.take(screen.is_control | (np.arange(len(screen)) < 40))
    model = fitted(few, keys={"max_epochs": 1}, backbone=backbone, probe=0)
    model.tune(few, parts(few, "tune"), Fitting())
    assert model.name == backbone and np.isfinite(model.predict(few).logits).all()


def test_weights_that_cannot_be_had_name_the_way_out(screen, monkeypatch):
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained:
            raise ConnectionError
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UserError, match=r"model\.pretrained=false"):
        fitted(screen)


def test_the_paper_model_keeps_its_sizes():
    recipe = make_model("resnet18_paper").recipe
    assert recipe.input_size((300, 300)) == (244, 244) and recipe.input_size((68, 68)) == (68, 68)


def test_workers_are_given_no_table(model, screen):
    batches = model._cells(screen).batches(model.classes)
    held = [*vars(batches).values(), *vars(batches.crops).values()]
    assert not any(
        isinstance(value, pd.DataFrame | pd.Series) or getattr(value, "dtype", "") == "O" for value in held
    )
