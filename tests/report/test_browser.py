import shutil

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
SCRIPT = "</script><script>alert(1)</script>"


@pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
def test_reports_work_offline_in_a_browser(trained, screened, prepared, compared, predicted, tmp_path):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page, faults, requests = (
            playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET).new_page(),
            [],
            [],
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda request: requests.append(request.url))
        alone = tmp_path / "report.html"
        for folder in (trained, screened, prepared, compared, predicted):
            shutil.copy(folder / "report.html", alone)
            page.goto(alone.as_uri())
            assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
            assert page.locator("script:not([type])").count() == 1 and page.locator("td *").count() == 0
        assert {url for url in requests if not url.startswith("data:")} == {alone.as_uri()}

        table = page.locator(".table", has_text="predictions/treatment.csv")
        heads = table.locator("th").all_inner_texts()

        def column(name):
            return table.locator(f"td:nth-child({heads.index(name) + 1})").all_inner_texts()

        # Only 12 of the 54 rows are on the page, and all are sorted.
        table.get_by_role("button", name="distance").click()
        lowest = [float(text) for text in column("distance")]
        table.get_by_role("button", name="distance").click()
        highest = [float(text) for text in column("distance")]
        assert (
            lowest == sorted(lowest) and highest == sorted(highest, reverse=True) and highest[-1] > lowest[-1]
        )
        for typed, name in [("ALERT", SCRIPT), ("=1+1", "=1+1")]:
            table.get_by_role("searchbox").fill(typed)
            found = list(zip(column("compound"), column("nearest"), strict=True))
            assert name in column("compound") and all(name in row for row in found)
        table.get_by_role("searchbox").fill("")
        table.get_by_role("button", name="Show more").click()
        assert len(column("compound")) == 48

        plate = page.locator("#plates_distance image").first
        tips, box = plate.get_attribute("data-tips").split("\n"), plate.bounding_box()
        row, across = divmod(next(n for n, tip in enumerate(tips) if SCRIPT in tip), 12)
        plate.hover(position={"x": (across + 0.5) * box["width"] / 12, "y": (row + 0.5) * box["height"] / 8})
        assert page.inner_text("#tip").startswith(f"{'ABCDEFGH'[row]}{across + 1:02} {SCRIPT}")
        assert not faults
