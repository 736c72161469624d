import re
import shutil
from pathlib import Path

import pytest

from moa_lightning import make_model

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["experiments.md", "networks.md", "clusters.md"])
def test_a_guides_commands_run(page, run_guide, tiny_keys, panel, tmp_path):
    run_guide(page, tmp_path, {"moa-train": [*tiny_keys["panel"], *tiny_keys["network"]]})
    assert list(tmp_path.glob("runs/**/metrics.json"))


def test_the_python_guide_runs(panel, tmp_path, monkeypatch):
    def small(name, **settings):
        return make_model(name, **settings, pretrained=False, size=32, stages=1, epochs=1)

    monkeypatch.setattr("moa_lightning.make_model", small, raising=False)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(panel.crops.folders[0].parents[1], "screen.zarr")
    exec(
        re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL)[
            1
        ],
        {},
    )
    assert Path("runs/kpl4/report.html").exists() and Path("calls/compounds.csv").exists()


def test_every_link_between_the_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(
            r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"
