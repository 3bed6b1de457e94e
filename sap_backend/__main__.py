"""How a frontend starts its private backend."""

import contextlib
import json
import os
import sys

from datasphere_api.loading import begin_loading

if "--private" in sys.argv:
    begin_loading()
    from sap_backend.settings.offered_tools import offered_to_local_user

    # Before the slow imports, because the frontend's tool list waits for this line.
    with contextlib.suppress(OSError):  # The frontend has gone. Windows calls that an invalid argument.
        os.write(sys.stdout.fileno(), json.dumps(offered_to_local_user(os.environ)).encode() + b"\n")

from sap_backend.commands import main

main()
