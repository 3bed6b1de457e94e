"""Renews docs/lineage.png: `python -m tests.picture.screenshot`. It looks best with the Inter font installed."""

import asyncio
import tempfile
from pathlib import Path

from tests.picture.browser import chromium, open_saved
from tests.support.rig import rig_for


async def main(folder):
    async with rig_for(folder) as rig, chromium() as browser:
        page = await browser.new_page(viewport={"width": 1606, "height": 548}, device_scale_factor=1.5)
        question = {"space": "SALES", "technical_name": "4AM_SALES", "max_depth": 10}
        await open_saved(page, rig, folder, "get_dependencies", **question)
        await page.click('[data-id="SALES:3VF_SALES_ORDER"]')
        await page.evaluate("camera.approach(Infinity, 0, 0.75)")
        await page.mouse.move(0, 0)
        await page.screenshot(path=Path(__file__).parents[2] / "docs/lineage.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
