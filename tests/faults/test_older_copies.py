def test_an_older_copy_still_finds_the_raw_batch_of_a_file_that_was_read_again_since(site):
    site.project(
        '[sources.things]\nfiles = "inbox/*.csv"\ndelivery = "changes"\nkey = "id"\ncolumns.id = "text"'
    )
    site.load("a.csv", "id\n1\n")
    older = (site.folder / "warehouse.duckdb").read_bytes()
    site.warehouse.undo(1)
    site.warehouse.approve(1)
    (site.folder / "warehouse.duckdb").write_bytes(older)
    assert site.cli("verify", "--deep").code == 0
