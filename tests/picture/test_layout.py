import random
import subprocess
import sys
import time

import psutil

from mcp_frontend.picture import layout
from mcp_frontend.picture.geometry import Graph
from mcp_frontend.picture.layout import lay_out


async def test_a_long_link_goes_round_the_boxes_between_its_ends():
    placed = await lay_out(Graph(200, [48] * 3, [0, 1, 1], [(1, 0), (2, 0), (2, 1), (0, 0)]))
    [(x, y)] = placed.routes[1]
    left, top = placed.corners[1]
    assert x == left
    assert not top <= y <= top + 48


async def test_a_wide_fan_is_folded_to_a_screens_shape_and_no_link_touches_a_box():
    heights = [48 + 22 * (box % 4) for box in range(300)]
    links = [(0, box) for box in range(1, 250)] + [(box - 100, box) for box in range(250, 300)] + [(0, 299)]
    placed = await lay_out(Graph(200, heights, [0] + [1] * 299, links))
    width, height = (max(axis) - min(axis) for axis in zip(*placed.corners, strict=True))
    assert 1 < width / height < 3
    assert all(placed.corners[source][0] < placed.corners[user][0] for source, user in links)
    passages = {passage for route in placed.routes for passage in route}
    for (left, top), tall in zip(placed.corners, heights, strict=True):
        assert not [y for x, y in passages if x == left and top <= y <= top + tall]


async def test_a_cycle_is_laid_out():
    placed = await lay_out(Graph(200, [48] * 3, [0, 1, 2], [(1, 0), (2, 1), (0, 2)]))
    assert (placed.rough, len({x for x, _ in placed.corners})) == (False, 3)


async def test_a_dense_graph_is_given_up_on_in_time_and_still_placed(monkeypatch):
    monkeypatch.setattr(layout, "_SECONDS", {"careful": 0.5})
    rng = random.Random(1)
    links = list({(rng.randrange(500), rng.randrange(500)) for _ in range(1500)})
    before, started = set(psutil.Process().children()), time.monotonic()
    placed = await lay_out(Graph(200, [48] * 500, [box % 10 for box in range(500)], links))
    assert time.monotonic() - started < 5
    assert (placed.rough, len(set(placed.corners))) == (True, 500)
    assert set(psutil.Process().children()) <= before


def test_starting_the_server_loads_no_layout_code():
    script = "import sys, mcp_frontend.cli, mcp_frontend.modelling; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pygraphviz", "mcp_frontend.picture.layout"} & set(loaded)
