"""Runs inside a container, and prints where its user can read any of the given strings.

They come in hex, so that the search does not plant them in its own command line.
"""

import contextlib
import json
import os
import sys
from pathlib import Path

needles = [bytes.fromhex(argument) for argument in sys.argv[1:]]
found = {"files": [], "variables": [], "command_lines": [], "memory": [], "memory_read": []}


def holds(content):
    return any(needle in content for needle in needles)


def note(kind, path):
    with contextlib.suppress(OSError):
        if path.is_file() and not path.is_symlink() and holds(path.read_bytes()):
            found[kind].append(str(path))


def regions(process):
    with (process / "mem").open("rb", buffering=0) as memory:
        for line in (process / "maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if rights.startswith("rw"):
                with contextlib.suppress(OSError):
                    yield os.pread(memory.fileno(), end - start, start)


for folder, folders, names in os.walk("/"):
    if folder == "/":
        folders[:] = set(folders) - {"proc", "sys"}
    for name in names:
        note("files", Path(folder, name))

for process in Path("/proc").glob("[0-9]*"):
    note("variables", process / "environ")
    note("command_lines", process / "cmdline")
    if int(process.name) != os.getpid():
        with contextlib.suppress(OSError):
            command = (process / "comm").read_text().strip()
            if any(map(holds, regions(process))):
                found["memory"].append(command)
            found["memory_read"].append(command)

print(json.dumps(found))
