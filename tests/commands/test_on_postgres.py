from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from entrepot.commands.sessions import open_for_read

PROJECT = """
    [sources.towns]
    files = "inbox/towns_{date}.csv"
    delivery = "snapshot"
    key = "name"
    columns = { name = "text" }
"""


def test_a_reader_never_finds_a_table_emptied_by_a_rebuild(site, postgres):
    site.preamble = f'warehouse = "{postgres.url}"\n'
    site.project(PROJECT).load("towns_2026-10-01.csv", "name\nMetz\n")
    with ThreadPoolExecutor() as pool, open_for_read(site.warehouse.workspace) as session:
        rebuild = pool.submit(site.warehouse.rebuild, vault=True)
        while not rebuild.done() and not postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted"):
            wait([rebuild], 0.05)
        assert not rebuild.done(), f"The rebuild did not wait for the reader: {rebuild.result()}"
        assert session.engine.value("SELECT count(*) FROM history.towns") == 1
    assert not rebuild.result().failures


@pytest.mark.parametrize("login", ["127.0.0.1:Sesame/open", "ann:open@127.0.0.1:1/Sesame"])
def test_no_piece_of_a_password_with_a_slash_is_shown(site, login):
    site.preamble = f'warehouse = "postgresql://{login}@127.0.0.1/dw"\n'
    refused = site.project(PROJECT).cli("run")
    assert ("percent-encoded" in refused.err, "Sesame" in refused.err) == (True, False)
