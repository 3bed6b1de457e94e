from types import SimpleNamespace

from datasphere_api.v1.common_pb2 import GAP_REASON_MORE_GAPS, GAP_REASON_UNRESOLVED, Gap
from datasphere_api.v1.lineage_pb2 import Match, SearchObjectsResponse
from sap_backend.domain.coverage import coverage_of
from sap_backend.graph.paging import BRIEF_BYTES, brief_page_of, json_size

ITEMS = [Match(id=f"S:{number}", snippet="ü" * (number % 90)) for number in range(300)]
GAPS = [Gap(reason=GAP_REASON_UNRESOLVED, subject=f"S:{number}", detail="x" * 200) for number in range(40)]


def page(offset=0, limit=0, items=ITEMS):
    def build(shown, page):
        return SearchObjectsResponse(items=shown, page=page, coverage=coverage_of(GAPS, 0))

    return brief_page_of(items, SimpleNamespace(offset=offset, limit=limit), build)


def test_brief_pages_are_full_and_hold_every_item_once():
    pages = [page()]
    while pages[-1].page.HasField("next_offset"):
        pages.append(page(pages[-1].page.next_offset))

    assert [item for shown in pages for item in shown.items] == ITEMS
    assert all(BRIEF_BYTES - 400 < json_size(shown) <= BRIEF_BYTES for shown in pages[:-1])


def test_gaps_without_room_are_counted():
    *listed, more = page().coverage.gaps

    assert (more.reason, more.subject) == (GAP_REASON_MORE_GAPS, f"{40 - len(listed)} more")
    assert listed == GAPS[:3]


def test_a_limit_lifts_the_size():
    shown = page(limit=200, items=[Match(id=item.id) for item in ITEMS])

    assert (len(shown.items), len(shown.coverage.gaps)) == (200, 26)


def test_gaps_give_way_to_one_long_item():
    def build(shown, page):
        return SearchObjectsResponse(items=shown, page=page, coverage=coverage_of(GAPS, 0))

    shown = brief_page_of([Match(snippet="x" * 3000)], SimpleNamespace(offset=0, limit=0), build)

    assert json_size(shown) <= BRIEF_BYTES
    assert [gap.subject for gap in shown.coverage.gaps] == ["S:0", "39 more"]
