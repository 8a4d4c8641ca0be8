import tomllib

import pytest

from entrepot.staging.headers import column_name

PRICE = 'id = "text"\nprix_ht = "text"'


def test_a_header_matches_however_it_is_written(bench):
    outcome = bench.stage('id = "text"\nprenom = "text"', "  Prénom ,I.D.\nAda,1")
    assert (outcome.column("prenom"), outcome.staged.notes) == (["Ada"], ())


def test_the_exact_match_wins_and_with_none_both_are_named(bench):
    assert bench.stage(PRICE, "id,Prix HT,prix_ht\n1,a,b").column("prix_ht") == ["b"]
    refusal = bench.stage(PRICE, "id,Prix HT,PRIX-HT\n1,a,b").staged.refusal
    assert '"Prix HT" (position 2) and "PRIX-HT" (position 3)' in refusal
    assert bench.stage(f'id = "text"\n{refusal.rpartition("]: ")[2]}', "id,Prix HT,PRIX-HT\n1,a,b").column(
        "prix_ht"
    ) == ["a"]


def test_a_header_that_is_another_columns_own_is_not_borrowed(bench):
    outcome = bench.stage('id = "text"\nab = "text"\na_b = { optional = true }', "id,ab\n1,x")
    assert (outcome.column("ab"), outcome.column("a_b")) == (["x"], [None])


def test_a_position_picks_among_repeated_and_unnamed_headers(bench):
    columns = 'id = { position = 1 }\nsecond = { header = "Voix", position = 3 }'
    row = bench.stage(columns, ",Voix,Voix\n1,a,b").rows[0]
    assert (row["id"], row["second"]) == ("1", "b")
    assert "second is missing" in bench.stage(columns, ",Voix,Other\n1,a,b").staged.refusal
    assert "position = 2" in bench.stage('id = "text"\nvoix = "text"', "id,Voix,Voix\n1,a,b").staged.refusal


def test_two_columns_can_read_one_header(bench):
    row = bench.stage('id = "text"\nnumber = { type = "integer", header = "id" }', "id\n007").rows[0]
    assert (row["id"], row["number"]) == ("007", 7)


def test_a_change_of_shape_gives_the_line_to_write(bench):
    columns, table = 'id = "text"\ncity = "text"', "id,City name,Âge (ans)\n1,Metz,3"
    staged = bench.stage(columns, table).staged
    assert staged.refusal.endswith('city = { type = "text", header = ["City name"] }')
    checked = bench.stage('id = "text"\ncity = { required = true }', table).staged
    assert checked.refusal.endswith('header = ["City name"], among the settings of city')
    assert "optional = true" in bench.stage(columns, "id\n1").staged.refusal
    (note,) = bench.stage('id = "text"', table).staged.notes
    added = note.rpartition("]: ")[2].replace("; ", "\n")
    assert list(tomllib.loads(added)) == ["city_name", "age_ans"]
    assert bench.stage(f'id = "text"\n{added}', table).column("age_ans") == ["3"]
    assert bench.stage('id = "text"', table, 'ignore = ["city*", "Âge (ans)"]').staged.notes == ()


def test_the_first_row_of_a_file_with_no_header_is_not_quoted(bench):
    staged = bench.stage(PRICE, "1,Ada Lovelace\n2,x").staged
    assert "No declared column" in staged.refusal
    assert "Ada" not in staged.refusal + "".join(staged.notes)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("CustomerId", "customer_id"),
        ("% Voix/Ins", "pct_voix_ins"),
        ("31.12.2018", "n_31_12_2018"),
        ("Straße", "strasse"),
        ("loaded at", "source_loaded_at"),
        ("", "column"),
        ("taken", "taken_2"),
    ],
)
def test_a_header_suggests_a_name(header, name):
    assert column_name(header, {"taken"}) == name
