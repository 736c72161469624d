import os
import re
import shlex
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache."""
    os.environ["MOA_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MOA_TEST_DATA"):
        pytest.skip("set MOA_TEST_DATA to the folder of public data sets")
    return Path(os.environ["MOA_TEST_DATA"])


@pytest.fixture(scope="session")
def command():
    """Run `moa-NAME arguments…` in this process, which spares each test the imports."""

    def run(name, *arguments, cwd="."):
        main = import_module(f"moa_lightning.cli.{name.removeprefix('moa-')}").main
        with chdir(cwd), patch.object(sys, "argv", [name, *map(str, arguments)]):
            main()

    return run


@pytest.fixture(scope="session")
def run_guide(command):
    """Run the `moa-*` lines of a page's bash blocks in a folder. `extra` adds arguments, by command."""

    def run(page, cwd, extra=None):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        blocks = "\n".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL)).replace("\\\n", " ")
        lines = [shlex.split(line, comments=True) for line in blocks.splitlines() if line.startswith("moa-")]
        assert lines, f"{page} has no commands"
        for name, *arguments in lines:
            command(name, *arguments, *(extra or {}).get(name, []), cwd=cwd)

    return run


@pytest.fixture(scope="session")
def tiny_keys():
    """A panel of about 1,200 cells and a network of one stage, as arguments of moa-train."""
    panel = ["simulation.plates=1", "simulation.sites=1", "simulation.cells=2", "simulation.size=24"]
    network = ["model.pretrained=false", "model.size=32", "model.stages=1", "model.views=1"]
    return {"panel": panel, "network": [*network, "trainer.max_epochs=1"]}


@pytest.fixture(scope="session")
def panel(private_cache):
    """The same simulated panel, opened."""
    from moa_lightning import open_screen
    from moa_lightning.prepare.simulate import Panel, simulated_store

    return open_screen(simulated_store(Panel(plates=1, sites=1, cells=2, size=24)))
