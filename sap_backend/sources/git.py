"""A folder as a git commit had it. Only git's object store is read: no checkout, no filter, no hook."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sap_backend.domain.errors import InvalidArgument, SetupRequired, TimedOut
from sap_backend.plumbing.windows import find_program
from sap_backend.sources import export_files
from sap_backend.sources.folder_scan import ScannedFile

# No leading "-", which would be an option, and no ":", which would name a path or search the messages.
_REVISION = re.compile(r"[\w@][\w@./^~{}+#=,-]*")
_SECONDS = 40
_NO_GIT = "A revision needs git, which the backend does not find. Install it."
_LINK_MODE = b"120000"
# A partial clone would otherwise fetch what it lacks, by a command that the repository's own settings name.
_SETTINGS = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


@dataclass(frozen=True, slots=True)
class Commit:
    author: str
    at: float
    paths: list[str]


class GitFolder:
    """`root` is a folder or one file, anywhere in a work tree. Methods block, and raise BackendError."""

    def __init__(self, root: Path) -> None:
        self._folder, self._path = (root, ".") if root.is_dir() else (root.parent, root.name)

    def branch_point(self, revision: str) -> str | None:
        """Where HEAD left `revision`, so that what others have merged since is not taken for our change."""
        if not _REVISION.fullmatch(revision):
            return None
        found = self._git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}", may_miss=True
        )
        if not re.fullmatch("[0-9a-f]+", commit := found.decode().strip()):
            return None
        return self._git("merge-base", commit, "HEAD", may_miss=True).decode().strip() or commit

    def commit_at(self, moment: float) -> str | None:
        """None if git is not there, or did not hold the folder then."""
        try:
            before = f"--min-age={int(moment)}"
            commit = self._git("rev-list", "-1", "--first-parent", before, "HEAD", "--").decode().strip()
            return commit if commit and self._git("ls-tree", commit, "--", self._path) else None
        except (InvalidArgument, SetupRequired):
            return None

    def files_at(self, commit: str, now: Mapping[str, ScannedFile]) -> dict[str, ScannedFile]:
        """Files whose bytes are the same `now` are not read again."""
        files: dict[str, ScannedFile] = {}
        wanted: dict[str, str] = {}
        for line in self._git("ls-tree", "-r", "-z", commit, "--", self._path).split(b"\0")[:-1]:
            facts, _, name = line.partition(b"\t")
            (mode, kind, blob_id), path = facts.split(), name.decode(errors="replace")
            if kind != b"blob" or mode == _LINK_MODE:
                # Git holds nothing of what lies behind a link or in a submodule, so it is taken as it is now.
                files |= {held: file for held, file in now.items() if f"{held}/".startswith(f"{path}/")}
            elif path in now and now[path].blob_id == blob_id.decode():
                files[path] = now[path]
            elif path == self._path or export_files.may_be_export(path):
                wanted[path] = blob_id.decode()
        return files | self._read(wanted)

    def commits_after(self, commit: str) -> list[Commit]:
        """Those that touch the folder, the latest first."""
        options = ("--no-show-signature", "--no-renames", "--relative", "--name-only", "-z")
        log = self._git("log", *options, "--format=%x01%at %aN", f"{commit}..HEAD", "--", self._path)
        commits = []
        for entry in log.decode(errors="replace").split("\x01")[1:]:
            heading, _, paths = entry.partition("\0")
            at, _, author = heading.partition(" ")
            if at.isdecimal():
                commits.append(Commit(author, int(at), paths.removeprefix("\n").split("\0")[:-1]))
        return commits

    def _read(self, blob_ids: dict[str, str]) -> dict[str, ScannedFile]:
        if not blob_ids:
            return {}
        files = {}
        sizes = self._git("cat-file", "--batch-check=%(objectsize)", stdin="\n".join(blob_ids.values()))
        for path, size in zip(blob_ids, sizes.splitlines(), strict=True):
            if not size.isdigit():
                raise SetupRequired(f"This clone lacks the earlier {path}. Clone it without --filter.")
            if int(size) > export_files.MAX_BYTES:
                files[path] = ScannedFile(export_files.too_large(path))
        blob_ids = {path: blob_id for path, blob_id in blob_ids.items() if path not in files}
        blobs, start = self._git("cat-file", "--batch=%(objectsize)", stdin="\n".join(blob_ids.values())), 0
        for path, blob_id in blob_ids.items():
            begin = blobs.index(b"\n", start) + 1
            end = begin + int(blobs[start:begin])
            files[path] = ScannedFile(export_files.read_export_file(path, blobs[begin:end]), blob_id)
            start = end + 1
        return files

    def _git(self, *arguments: str, stdin: str = "", may_miss: bool = False) -> bytes:
        # Inside a hook, GIT_DIR and its like are relative to another folder.
        inherited = {
            k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG") or k[:4] not in ("GIT_", "DSP_")
        }
        if not (git := find_program("git", scripts=False)):
            raise SetupRequired(_NO_GIT)
        try:
            done = subprocess.run(
                [git, "-C", self._folder, "--literal-pathspecs", "-c", "core.fsmonitor=", *arguments],
                input=stdin.encode(),
                capture_output=True,
                env=inherited | _SETTINGS,
                timeout=_SECONDS,
            )
        except OSError:
            raise SetupRequired(_NO_GIT) from None
        except subprocess.TimeoutExpired:
            raise TimedOut("git did not answer in time.") from None
        if done.returncode and not (may_miss and done.returncode == 1):
            cause = done.stderr.decode(errors="replace").partition("\n")[0].removeprefix("fatal: ")
            raise InvalidArgument(f"since is no time or age, and git cannot read it as a revision: {cause}")
        return done.stdout
