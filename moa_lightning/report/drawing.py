"""The report of whichever command wrote a folder."""

from pathlib import Path

from filelock import FileLock

from moa_lightning.errors import UserError
from moa_lightning.report.outputs import read_record
from moa_lightning.report.predict import predict_page
from moa_lightning.report.prepare import prepare_page
from moa_lightning.report.screen import screen_page
from moa_lightning.screen.design import Design
from moa_lightning.screen.store import is_store


def write_report(folder: Path | str, design: Design | None = None) -> Path:
    """Draw report.html and figures/ in a store, or in the output of moa-train, moa-predict or moa-screen.

    `design` names a store's perturbation, label and controls. The other folders record their own.
    """
    folder = Path(folder).expanduser()
    if is_store(folder):
        # Jobs that add plates side by side take turns, so the last report has every plate.
        with FileLock(folder / ".lock-report"):
            return prepare_page(folder, design or Design()).write(folder)
    if (folder / "metrics.json").is_file():
        from moa_lightning.report.train import train_page  # with scikit-learn, which moa-prepare can spare

        return train_page(folder).write(folder)
    if (folder / "summary.json").is_file():
        is_screen = read_record(folder / "summary.json").get("command") == "screen"
        return (screen_page if is_screen else predict_page)(folder).write(folder)
    raise UserError(
        f"{folder} is neither a store nor the finished output of moa-train, moa-predict or moa-screen."
    )
