import random
from collections import Counter

import pytest

from tests.support.generated import generate, mutate


def bodies(content):
    return {
        (s.name, name): stored.body for s in content.spaces.values() for name, stored in s.objects.items()
    }


def test_a_seed_always_gives_the_same_tenant():
    assert bodies(generate(1, 60, 2)) == bodies(generate(1, 60, 2)) != bodies(generate(2, 60, 2))


def test_a_tenant_is_mostly_tables_and_views_with_nothing_dangling():
    content = generate(3, 600, 3)
    objects = [(space, content.get(space, name)) for space, name in bodies(content)]
    types = Counter(stored.object_type for _, stored in objects)

    assert len(objects) == 600 and len(types) == 9
    assert 0.85 < (types["local-tables"] + types["remote-tables"] + types["views"]) / 600 < 0.95
    assert all(content.resolve(space, name) for space, stored in objects for name in stored.references)
    for space, stored in objects:
        if stored.object_type in ("local-tables", "views"):
            assert (
                8 <= len(content.document(space, stored.name)["definitions"][stored.name]["elements"]) <= 40
            )


@pytest.mark.parametrize("objects", [0, 30])
def test_each_mutation_changes_exactly_the_object_that_it_names(objects):
    content, rng = generate(4, objects, 2), random.Random(4)
    for _ in range(150):
        before = bodies(content)
        _, space, name = mutate(content, rng)

        assert {key for key, _ in before.items() ^ bodies(content).items()} == {(space, name)}
