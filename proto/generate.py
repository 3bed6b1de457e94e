"""Derives the stubs, the MCP tool list and the references from the proto files.

With --check it changes nothing, and fails if any of them is out of date.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def compile_stubs(scratch: Path) -> dict[Path, str]:
    sources = sorted(path.relative_to(ROOT / "proto").as_posix() for path in ROOT.glob("proto/*/v1/*.proto"))
    with_services = [name for name in sources if "\nservice " in (ROOT / "proto" / name).read_text("utf-8")]
    plugins = {**os.environ, "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    for options in (
        [f"--python_out={scratch}", f"--mypy_out=quiet:{scratch}", *sources],
        [f"--grpc_python_out={scratch}", f"--mypy_grpc_out=quiet:{scratch}", *with_services],
        [f"--descriptor_set_out={scratch / 'image'}", "--include_source_info", *sources],
    ):
        command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *options]
        subprocess.run(command, cwd=ROOT / "proto", env=plugins, check=True)
    return {ROOT / "proto" / p.relative_to(scratch): p.read_text("utf-8") for p in scratch.glob("*/v1/*")}


def settle(files: dict[Path, str], check: bool) -> None:
    stale = [path for path, text in files.items() if not path.exists() or path.read_text("utf-8") != text]
    if check and stale:
        sys.exit(f"Run `make generate`. Out of date: {', '.join(str(p.relative_to(ROOT)) for p in stale)}")
    for path in stale:
        path.write_text(files[path], "utf-8", newline="\n")


def main() -> None:
    check = "--check" in sys.argv
    with tempfile.TemporaryDirectory() as scratch:
        settle(compile_stubs(Path(scratch)), check)
        import references  # It imports the stubs, which must be current first.

        contract = references.Contract((Path(scratch) / "image").read_bytes())
    tools = {"tools": contract.tools(), "askSchema": contract.ask_schema()}
    derived = {
        ROOT / "proto" / "datasphere_api" / "tools.json": json.dumps(tools, indent=1) + "\n",
        ROOT / "docs" / "tool-reference.md": contract.tool_reference(),
        ROOT / "docs" / "grpc-reference.md": contract.grpc_reference(),
    }
    settle(derived, check)


if __name__ == "__main__":
    main()
