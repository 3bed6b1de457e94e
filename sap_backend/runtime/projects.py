"""Loads the project folders, and again whatever changes. A bad file hides what it defines and nothing else."""

import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import structlog

from sap_backend.errors import SetupRequired
from sap_backend.files import read_text
from sap_backend.runtime.documents import Document, parse_document
from sap_backend.runtime.project_files import AgentFile, ProjectFile, ToolFile
from sap_backend.yaml_files import parse_yaml

log = structlog.get_logger()

_YAML = (".yaml", ".yml")
_ENDINGS = {"knowledge": (".md", ".markdown", ".txt"), "tools": _YAML, "agents": _YAML}
_LARGEST_FILE = 10 * 1024 * 1024
# Looking for changes takes at most this share of the time, however many files there are.
_SHARE_FOR_LOOKING = 0.02

_Stamp = tuple[int, int, int, int]
_Parsed = ProjectFile | ToolFile | AgentFile | Document | SetupRequired


@dataclass(frozen=True, eq=False)
class Project:
    id: str
    file: ProjectFile
    documents: dict[str, Document] = field(default_factory=dict)
    tools: dict[str, ToolFile] = field(default_factory=dict)
    agents: dict[str, AgentFile] = field(default_factory=dict)
    """Each by its path in the project."""
    unreadable_documents: int = 0


@dataclass(frozen=True, slots=True)
class Shelf:
    projects: dict[str, Project] = field(default_factory=dict)
    problems: tuple[str, ...] = ()


class Projects:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._files: dict[str, tuple[_Stamp, _Parsed]] = {}
        self._shelf = Shelf()
        self._fresh_until = 0.0

    def if_fresh(self) -> Shelf | None:
        return self._shelf if not self._folder or time.monotonic() < self._fresh_until else None

    def current(self) -> Shelf:
        """Blocks while it reads what has changed."""
        with self._lock:
            if shelf := self.if_fresh():
                return shelf
            assert self._folder
            started = time.thread_time()
            stamps = dict(self._stamps(self._folder))
            fresh_until = time.monotonic() + min((time.thread_time() - started) / _SHARE_FOR_LOOKING, 1)
            if stamps != {path: stamp for path, (stamp, _) in self._files.items()}:
                known = self._files
                self._files = {
                    path: known[path]
                    if path in known and known[path][0] == stamp
                    else (stamp, self._parse(path, stamp))
                    for path, stamp in sorted(stamps.items())
                }
                self._shelf = self._assemble()
            self._fresh_until = fresh_until
            return self._shelf

    def _stamps(self, folder: Path) -> Iterator[tuple[str, _Stamp]]:
        for project in _entries(str(folder)):
            for part in _entries(project.path) if project.is_dir() else ():
                if part.name.lower() in ("project.yaml", "project.yml"):
                    yield from _stamped(part, f"{project.name}/", _YAML)
                elif part.name in _ENDINGS:
                    yield from _stamped(part, f"{project.name}/", _ENDINGS[part.name])

    def _parse(self, path: str, stamp: _Stamp) -> _Parsed:
        assert self._folder
        file, (_, part, *_) = self._folder / path, path.split("/")
        try:
            if (shown := path.encode(errors="replace").decode()) != path:
                raise SetupRequired(f"{shown}, line 1: the file's name is not Unicode. Rename it.")
            # A link could publish any file that the backend can read, such as its settings.
            if not file.resolve().is_relative_to((self._folder / path.partition("/")[0]).resolve()):
                raise SetupRequired(f"{path}, line 1: the file is a link to outside its project.")
            if stamp[2] > _LARGEST_FILE:
                raise SetupRequired(f"{path}, line 1: the file is over 10 MB. Split it.")
            text = read_text(file, path)
            if part == "knowledge":
                return parse_document(text, path.partition("/")[2], path)
            if part == "tools":
                return parse_yaml(text, ToolFile, path)
            return (
                parse_yaml(text, AgentFile, path) if part == "agents" else parse_yaml(text, ProjectFile, path)
            )
        except SetupRequired as problem:
            log.error("project file is not usable", cause=problem.message)
            return problem

    def _assemble(self) -> Shelf:
        folders: dict[str, dict[str, _Parsed]] = {}
        for path, (_, parsed) in self._files.items():
            project, _, inside = path.partition("/")
            folders.setdefault(project, {})[inside] = parsed
        problems = [p.message for _, p in self._files.values() if isinstance(p, SetupRequired)]
        projects = {}
        for name, files in folders.items():
            heads = [parsed for path, parsed in files.items() if "/" not in path]
            if len(heads) != 1:
                shown = name.encode(errors="replace").decode()
                problems.append(f"{shown}: a project needs exactly one project.yaml.")
            elif isinstance(heads[0], ProjectFile):
                projects[name] = Project(
                    name,
                    heads[0],
                    {path: parsed for path, parsed in files.items() if isinstance(parsed, Document)},
                    {path: parsed for path, parsed in files.items() if isinstance(parsed, ToolFile)},
                    {path: parsed for path, parsed in files.items() if isinstance(parsed, AgentFile)},
                    sum(
                        isinstance(p, SetupRequired)
                        for path, p in files.items()
                        if path.startswith("knowledge/")
                    ),
                )
        return Shelf(projects, tuple(problems))


def own_name(path: str, file: ToolFile | AgentFile) -> str:
    return file.name or PurePosixPath(path).stem


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """Without editors' and Kubernetes' hidden files."""
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if not entry.name.startswith((".", "~"))]
    except OSError:
        return []


def _stamped(entry: os.DirEntry[str], above: str, endings: tuple[str, ...]) -> Iterator[tuple[str, _Stamp]]:
    try:
        if entry.is_dir() and above.count("/") < 10:
            for inner in _entries(entry.path):
                yield from _stamped(inner, f"{above}{entry.name}/", endings)
        elif entry.name.lower().endswith(endings) and entry.is_file():
            status = entry.stat()
            yield above + entry.name, (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
    except OSError:
        pass  # It was removed this instant.
