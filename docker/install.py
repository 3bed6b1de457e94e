"""`python install.py COMMAND`: install the packages beside this file, and one of the project's commands.

The wheel holds both services, and an image must hold only one.
"""

import compileall
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

command = sys.argv[1]
app = Path(__file__).parent
project = tomllib.loads((app / "pyproject.toml").read_text("utf-8"))["project"]
name, version = project["name"], project["version"]

Path(sysconfig.get_path("purelib"), "app.pth").write_text(f"{app}\n")

# Both services read their version from the distribution's metadata.
metadata = app / f"{name.replace('-', '_')}-{version}.dist-info"
metadata.mkdir()
(metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")

module, function = project["scripts"][command].split(":")
script = Path(sysconfig.get_path("scripts"), command)
script.write_text(f"#!{sys.executable}\nfrom {module} import {function}\nraise SystemExit({function}())\n")
script.chmod(0o755)

# The root is read-only at run time, so Python could not cache its bytecode then.
if not compileall.compile_dir(app, quiet=1):
    sys.exit(1)
# COPY keeps the modes of the clone, which may be closed to other users.
subprocess.run(["chmod", "-R", "u=rwX,go=rX", app], check=True)
