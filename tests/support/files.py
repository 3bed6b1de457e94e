"""Folders of exports, git repositories, and both services on top of them."""

import json
import os
import subprocess
import time

from tests.support.rig import in_process


def files_rig(folder, root, **settings):
    """`root` is FILES, and there is no tenant."""
    return in_process(folder, {"DSP_FILES_DIR": root, "DSP_STATE_DIR": folder / "state"} | settings)


def save(path, *documents):
    """As one export."""
    export = {}
    for document in documents:
        for section, parts in document.items():
            export.setdefault(section, {}).update(parts)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(export, indent=2, ensure_ascii=False), "utf-8")
    return path


def edit(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    save(path, document)


def save_content(root, content):
    for space in content.spaces.values():
        for name in space.objects:
            save(root / space.name / f"{name}.json", content.document(space.name, name))


def bytes_under(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }


GIT_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "MODELLER"), ("EMAIL", "modeller@example.com"))
}


def git(root, *arguments, **settings):
    environment = os.environ | GIT_SETTINGS | settings
    done = subprocess.run(["git", "-C", root, *arguments], env=environment, capture_output=True, check=True)
    return done.stdout.decode().strip()


def commit(root, author="MODELLER", at=None):
    if not (root / ".git").exists():
        git(root, "init", "-b", "main")
    git(root, "add", "--all")
    dates = {f"GIT_{role}_DATE": f"{int(at)} +0000" for role in ("AUTHOR", "COMMITTER")} if at else {}
    git(root, "commit", "--allow-empty", "-m", "Change the models", GIT_AUTHOR_NAME=author, **dates)
    return git(root, "rev-parse", "HEAD")


async def whole_graph(rig, environment):
    """Every object with its type, every link and every column link."""
    await rig.data("search_objects", environment=environment, query="anything")

    def read(view):
        entries = {
            node: e.type for space in view.require_all_spaces() for node, e in view.entries_in(space).items()
        }
        return entries, set(view.links("id", list(entries))), set(view.column_links("id", list(entries)))

    return await rig.backend.environments[environment].index.answer(read, None, time.monotonic() + 60)
