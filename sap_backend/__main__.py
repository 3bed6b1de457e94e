"""How a frontend starts its private backend."""

import contextlib
import json
import os
import sys

from sap_backend.settings.offered_tools import offered_to_local_user

if "--private" in sys.argv:
    # Before the slow imports, because the frontend's tool list waits for this line.
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(offered_to_local_user(os.environ)).encode() + b"\n")

from sap_backend.commands import main

main()
