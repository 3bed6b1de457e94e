"""The past of a folder that git keeps."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from datasphere_api.v1.common_pb2 import GAP_REASON_BEFORE_HISTORY, Gap
from sap_backend.domain.ids import object_id
from sap_backend.history.records import EarlierVersion, Edit, Past
from sap_backend.sources.file_catalog import CatalogObject, FileCatalog
from sap_backend.sources.folder_scan import ScannedFile
from sap_backend.sources.git import Commit, GitFolder

_NOT_COMMITTED = "not committed"


def past_in_git(
    git: GitFolder,
    commit: str,
    files: Mapping[str, ScannedFile],
    now: FileCatalog,
    spaces: Collection[str] | None,
) -> Past:
    """`spaces` is None for all. Blocks. Raises: BackendError"""

    def catalog_at(revision: str) -> FileCatalog:
        return FileCatalog((file.content for file in git.files_at(revision, files).values()), now)

    then, past = catalog_at(commit), Past(commit[:12])
    touching: dict[str, list[Commit]] = defaultdict(list)
    for made in git.commits_after(commit):
        for path in made.paths:
            touching[path].append(made)
    committed = catalog_at("HEAD") if touching else then
    for space in then.spaces | now.spaces:
        if spaces is not None and space not in spaces:
            continue
        old, new = then.space(space), now.space(space)
        for problem in old.problems:
            if problem not in new.problems:
                gap = Gap(
                    reason=GAP_REASON_BEFORE_HISTORY,
                    subject=space,
                    detail=f"At {past.since}: {problem.detail}",
                )
                past.gaps.append(gap)
        for name in old.objects.keys() | new.objects.keys():
            before, after = old.objects.get(name), new.objects.get(name)
            if _stamp(before) == _stamp(after) or not (latest := after or before):
                continue
            commits = touching[_file_of(latest.definition.path, touching)]
            edit = _edit(before, commits, not old.problems, is_gone=not after and not new.problems)
            at_head = _stamp(committed.space(space).objects.get(name))
            if at_head != _stamp(after):
                earlier_authors = edit.authors if at_head != _stamp(before) else ()
                edit = replace(edit, changed_on=None, authors=(_NOT_COMMITTED, *earlier_authors))
            past.edits[object_id(space, name)] = edit
    return past


def _stamp(found: CatalogObject | None) -> str:
    return found.stamp if found else ""


def _file_of(path: str, files: Collection[str]) -> str:
    """For a zip's member, the zip."""
    while path and path not in files:
        path = path.rpartition("/")[0]
    return path


def _edit(before: CatalogObject | None, commits: list[Commit], was_whole: bool, is_gone: bool) -> Edit:
    version = None
    if before and not before.conflict:
        version = EarlierVersion(before.definition.type, before.definition.body)
    return Edit(
        version,
        is_known=not before.conflict if before else was_whole,
        is_gone=is_gone,
        changed_on=commits[0].at if commits else None,
        authors=tuple(dict.fromkeys(commit.author for commit in commits)),
    )
