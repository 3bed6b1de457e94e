"""`datasphere-backend login`, with the steps that a browser would take."""

import asyncio
import ssl
import subprocess

import httpx

from tests.support.rig import BACKEND_COMMAND


async def log_in(site, environment="DEV", command=BACKEND_COMMAND):
    arguments = ("login", environment, "--port", "0", "--no-browser")
    process = await asyncio.create_subprocess_exec(
        command, *arguments, env=site.environment(), stdout=subprocess.PIPE
    )
    try:
        _, address, hint = [(await process.stdout.readline()).decode().strip() for _ in range(3)]
        tls = ssl.create_default_context(cafile=site.settings["DSP_CA_BUNDLE"])
        async with httpx.AsyncClient(verify=tls, trust_env=False) as browser:
            back = httpx.URL((await browser.get(address)).headers["location"])
            await browser.get(back.copy_with(host="127.0.0.1", port=int(hint.rpartition(":")[2])))
        await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()
    assert process.returncode == 0
