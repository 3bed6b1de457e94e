"""One JSON file an object, at SPACE/type/NAME.json. A manifest tells which files are ours to remove."""

import contextlib
import re
import secrets
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from datasphere_api.plain import spell
from datasphere_api.v1.common_pb2 import OBJECT_TYPE_ER_MODELS, ObjectType
from sap_backend.domain.errors import InvalidArgument
from sap_backend.domain.object_types import ObjectKind
from sap_backend.index.records import IndexEntry
from sap_backend.lineage.documents import split_export
from sap_backend.lineage.meaning import own_parts
from sap_backend.plumbing.files import read_text, replace_file
from sap_backend.plumbing.json_answers import EXACT_JSON
from sap_backend.plumbing.state_folder import fingerprint
from sap_backend.plumbing.windows import DEVICE_NAME, of_any_length, once_free
from sap_backend.sources.export_files import OWN_NOTE, folder_of, objects_in, space_of

MANIFEST = ".datasphere-export"

_HEADER = "# datasphere-backend export, format 1. It removes no file that is not listed here."
_OWN_PATH = re.compile(r"[^/\\:.][^/\\:]*/[a-z-]+/[\w~.-]+\.json")
_MAX_STEM_BYTES = 120


@dataclass
class ExportCounts:
    written: int = 0
    unchanged: int = 0
    removed: int = 0


class ExportFolder:
    """Each method raises OSError, or InvalidArgument where it would harm a file that is not ours."""

    def __init__(self, root: Path) -> None:
        self.counts = ExportCounts()
        self._root = of_any_length(root.resolve())
        self._root.mkdir(parents=True, exist_ok=True)
        self._own: set[str] = set()
        if (manifest := self._place(MANIFEST)).exists():
            header, *paths = read_text(manifest, "The export's manifest").splitlines() or [_HEADER]
            if header != _HEADER:
                raise InvalidArgument(
                    f"{manifest} is damaged, or from a newer release. Restore it, or upgrade."
                )
            self._own = set(filter(_OWN_PATH.fullmatch, paths))

    def write_space(
        self, space: str, entries: Sequence[IndexEntry], bodies: Mapping[str, bytes], is_whole: bool
    ) -> None:
        """An object without a body keeps its file. Unless the space `is_whole`, so do those that are not listed."""
        paths = _paths(space, entries)
        self._check_case(folder_of(space))
        changed = {}
        for entry in entries:
            if entry.id in bodies:
                content = exported_form(bodies[entry.id], entry.name, entry.type)
                if self._needs_writing(paths[entry.id], content):
                    changed[paths[entry.id]] = content
        self.counts.unchanged += len(bodies) - len(changed)
        # Noted before they are written, so that a kill leaves no file that is ours and unlisted.
        self._note(self._own | {paths[node] for node in bodies})
        if is_whole:
            # Before writing, or a file that was renamed only in case would go after it was written.
            kept = set(paths.values())
            self._remove(lambda path: space_of(path) == space and path not in kept)
        for path, content in changed.items():
            self._place(path).parent.mkdir(parents=True, exist_ok=True)
            write_for_user(self._place(path), content)
        self.counts.written += len(changed)

    def remove_spaces(self, is_gone: Callable[[str], bool]) -> None:
        self._remove(lambda path: is_gone(space_of(path)))

    def _check_case(self, folder: str) -> None:
        """Where case does not count, one space's files would replace or remove another's."""
        if (self._root / folder).exists() and folder not in {held.name for held in self._root.iterdir()}:
            raise InvalidArgument(
                f"The target has a folder that differs from the space {folder} only in case, and this "
                "file system cannot tell them apart. Rename one of them."
            )

    def _needs_writing(self, path: str, content: bytes) -> bool:
        try:
            present = self._place(path).read_bytes()
        except FileNotFoundError:
            return True
        if present.replace(b"\r\n", b"\n") == content:  # git may check it out with Windows line ends.
            return False
        if path not in self._own and not self._is_own_in_another_case(path):
            raise InvalidArgument(f"{path} is in the way, and {MANIFEST} does not list it. Move it away.")
        return True

    def _is_own_in_another_case(self, path: str) -> bool:
        """Where case does not count, a renamed object's old file is at its new place."""
        alike = (self._place(own) for own in self._own if own.casefold() == path.casefold())
        return any(place.exists() and place.samefile(self._place(path)) for place in alike)

    def _remove(self, is_outdated: Callable[[str], bool]) -> None:
        outdated = set(filter(is_outdated, self._own))
        for place in map(self._place, outdated):
            with contextlib.suppress(FileNotFoundError):
                once_free(place.unlink)
                self.counts.removed += 1
            with contextlib.suppress(OSError):  # Only empty folders go.
                place.parent.rmdir()
                place.parent.parent.rmdir()
        self._note(self._own - outdated)

    def _note(self, own: Collection[str]) -> None:
        if own != self._own:
            self._own = set(own)
            write_for_user(
                self._place(MANIFEST), "\n".join([_HEADER, *sorted(own), ""]).encode(), durable=True
            )

    def _place(self, path: str) -> Path:
        place = self._root / path
        if not place.resolve().is_relative_to(self._root) or place.is_symlink():
            raise InvalidArgument(f"{path} is reached through a link. Export into a plain folder.")
        return place


def write_for_user(path: Path, content: bytes, durable: bool = False) -> None:
    """The folder is the user's, so the draft has a name that nothing else can have. The umask sets the rights."""
    replace_file(path, content, 0o666, durable, draft_name=f".datasphere-draft-{secrets.token_hex(8)}")


def exported_form(body: bytes, name: str, kind: ObjectKind) -> bytes:
    """The same bytes whether the tenant gave the object alone or with others.

    The canvas is left out, since only a single read has it. Keys keep their order, which is that of the columns.
    """
    read = EXACT_JSON.decode(body)
    document = own_parts(read, name) | split_export(read).get(name, {})
    if kind != OBJECT_TYPE_ER_MODELS:
        document.pop("editorSettings", None)
    if [found[:2] for found in objects_in(document)] != [(name, kind)]:
        document = read | {"meta": {OWN_NOTE: {"name": name, "type": spell(ObjectType, kind)}}}
    return msgspec.json.format(msgspec.json.encode(dict(sorted(document.items()))), indent=2) + b"\n"


def _paths(space: str, entries: Sequence[IndexEntry]) -> dict[str, str]:
    """By id. A name that some file system could not hold, or tell from another, gets a hash."""
    alike = Counter((entry.type, entry.name.casefold()) for entry in entries)
    paths = {}
    for entry in entries:
        stem = re.sub(r"^\.|[^\w.-]", "_", entry.name).encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
        if DEVICE_NAME.match(stem):
            stem = f"_{stem}"
        if stem != entry.name or alike[entry.type, entry.name.casefold()] > 1:
            stem += f"~{fingerprint(entry.name)[:8]}"
        paths[entry.id] = f"{folder_of(space)}/{spell(ObjectType, entry.type)}/{stem}.json"
        if not _OWN_PATH.fullmatch(paths[entry.id]):
            raise InvalidArgument(f"The space {space} cannot be the name of a folder.")
    return paths
