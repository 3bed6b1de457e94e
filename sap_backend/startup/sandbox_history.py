"""A past for the sandbox, whose state lasts no longer than the process."""

import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

from datasphere_api.plain import spellings
from datasphere_api.v1.common_pb2 import ObjectType
from sap_backend.domain.object_types import ALL_TYPES, ObjectKind
from sap_backend.history.store import History
from sap_backend.sandbox import Content, company
from sap_backend.sandbox.company.yesterday import date_yesterdays_work
from sap_backend.sources.source import Fetched, ObjectHeader, ReadState

_TYPE_BY_WORD = {word: ObjectKind(kind) for kind, word in spellings(ObjectType.DESCRIPTOR).items()}


def give_a_past(name: str, content: Content, state_dir: Path) -> None:
    """Tells the history what a backend would have seen a month ago."""
    now = datetime.now(UTC)
    then = (now - timedelta(days=30)).timestamp()
    history = History(state_dir, name, math.inf, clock=lambda: then)
    edited = date_yesterdays_work(content, now) if name == "DEV" else []
    before = company("PRD") if edited else content
    history.read(
        [
            Fetched(
                ObjectHeader(space, old.name, _TYPE_BY_WORD[old.object_type], then), ReadState.READ, old.body
            )
            for space, edited_name in edited
            if (old := before.spaces[space].objects.get(edited_name))
        ]
    )
    for space in content.spaces.values():
        history.listed(
            space.name, ALL_TYPES, space.objects.keys() & before.spaces[space.name].objects.keys(), then
        )
