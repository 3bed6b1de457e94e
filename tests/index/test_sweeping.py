import os
import time

from sap_backend.index.database import Database
from sap_backend.index.schema import INDEX


async def opened(folder, identity):
    database = Database(folder, identity, INDEX)
    await database.write(lambda db: db.execute("INSERT INTO space_list VALUES (1, ?, 1)", (identity,)))
    return database


async def test_a_new_index_sweeps_only_those_that_nobody_uses(tmp_path):
    running, unused, read_lately = [await opened(tmp_path, name) for name in ("running", "unused", "read")]
    unused.close()
    for path in tmp_path.iterdir():
        os.utime(path, (time.time() - 8 * 86400,) * 2)
    read_lately.close()

    (await opened(tmp_path, "new")).close()

    running.close()
    kept = {}
    for name in ("running", "read", "unused"):
        database = Database(tmp_path, name, INDEX)
        kept[name] = await database.read(lambda db: bool(db.execute("SELECT * FROM space_list").fetchall()))
        database.close()
    assert kept == {"running": True, "read": True, "unused": False}
