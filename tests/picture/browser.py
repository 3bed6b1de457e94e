"""Headless Chromium, and the saved page opened in it."""

import contextlib
import shutil

from playwright.async_api import async_playwright

from mcp_frontend.picture.saving import saved_page

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# In a process of its own, a sandboxed frame may start its first timer before a test's clock is installed there.
_ONE_PROCESS_A_PAGE = "--disable-site-isolation-trials"


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser")


@contextlib.asynccontextmanager
async def chromium():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium_path(), args=[*_QUIET, _ONE_PROCESS_A_PAGE]
        )
        try:
            yield browser
        finally:
            await browser.close()


async def open_saved(page, rig, folder, tool, **arguments):
    """Returns what the command would say of the file."""

    async def call(name, given):
        return await rig.reply(name, **given)

    text, summary = await saved_page(tool, {"environment": "DEV"} | arguments, call)
    path = folder / "lineage.html"
    path.write_text(text, "utf-8")
    await page.goto(path.as_uri())
    return summary
