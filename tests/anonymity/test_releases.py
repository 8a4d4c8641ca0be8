import csv
import json
import random
import shutil
import stat

import pyarrow.parquet as pq
import pytest
from kit import Site

from entrepot.errors import EntrepotError

pytestmark = pytest.mark.slow

SOURCES = """
[sources.people]
files = "inbox/people_{date}.csv"
delivery = "snapshot"
key = "id"
subject = true
max_change = false
[sources.people.columns]
id = "text"
name = { type = "text", personal = true }
age = "integer"
sex = "text"
born = "date"
postcode = "text"
score = "decimal(6,2)"
illness = { type = "text", personal = true }
note = "text"

[sources.visits]
files = "inbox/visits.csv"
delivery = "changes"
key = "visit"
[sources.visits.columns]
visit = "text"
patient = { type = "text", references = "people" }
ward = "text"

[sources.doses]
files = "inbox/doses.csv"
delivery = "changes"
key = "dose"
[sources.doses.columns]
dose = "text"
visit = { type = "text", references = "visits" }
drug = "text"

[rules.initial]
from = "people"
description = "The first letter of the name."
sql = "substring(name, 1, 1)"
type = "text"

[dimensions.patient]
from = "people"
track = ["age", "sex"]
overwrite = [{ called = "name" }, "initial"]

[facts.visits]
from = "visits"
dimensions = { patient = "patient" }
degenerate = ["ward"]
"""
HEADER = "id,name,age,sex,born,postcode,score,illness,note\n"
PEOPLE = [
    "p1,Ann,31,F,1995-01-10,75011,0.30,flu,=1+1",
    "p2,Bea,34,F,1995-03-02,75012,0.35,gout,@x",
    "p3,Cy,38,M,1995-07-20,69001,-0.05,flu,-5",
    "p4,Di,36,M,1995-09-30,69002,-0.10,flu,-x",
    "p5,Ed,72,M,1954-01-01,2A004,9.99,mumps,a;=b-c",
]
AGES = "31;30-34;30-39;*\n34;30-34;30-39;*\n36;35-39;30-39;*\n38;35-39;30-39;*\n72;70-74;70-79;*\n"


def load(site):
    site.project(SOURCES)
    site.deliver("people_2026-01-01.csv", HEADER + "\n".join(PEOPLE))
    site.deliver("visits.csv", "visit,patient,ward\nv1,p1,A\nv2,p1,A\nv3,p1,A\nv4,p2,B\nv5,p3,B\nv6,p4,B\n")
    site.deliver("doses.csv", "dose,visit,drug\nd1,v1,x\nd2,v2,x\nd3,v4,y\nd4,v5,y\nd5,v6,y\n")
    site.run()
    (site.folder / "age.csv").write_text(AGES)
    return site


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return load(Site(tmp_path_factory.mktemp("clinic"))).folder


@pytest.fixture
def clinic(site, loaded, engine):
    if engine != "duckdb":
        return load(site)
    shutil.copytree(loaded, site.folder, dirs_exist_ok=True)
    return site


def declare(site, quasi, more="", relation="latest.people", k=2):
    site.project(
        f'{SOURCES}\n[releases.r]\nfrom = "{relation}"\nk = {k}\nquasi_identifiers = {{ {quasi} }}\n{more}'
    )


def released(site, *release, **settings):
    declare(site, *release, **settings)
    with site.warehouse.anonymize("r", site.folder / "out.csv").output.open(newline="") as file:
        return [",".join(row) for row in csv.reader(file)]


def refusal(site, *release, **settings):
    declare(site, *release, **settings)
    with pytest.raises(EntrepotError) as refused:
        site.warehouse.anonymize("r", site.folder / "out.csv")
    assert not (site.folder / "out.csv").exists()
    return str(refused.value)


def test_only_listed_columns_are_released_and_suppressed_rows_are_left_out(clinic):
    rows = released(clinic, 'age = "age.csv", sex = {}', 'max_suppressed = "20%"')
    assert rows == ["age,sex", "30-34,F", "30-34,F", "35-39,M", "35-39,M"]
    assert stat.S_IMODE((clinic.folder / "out.csv").stat().st_mode) == 0o600
    assert released(clinic, 'age = "age.csv", sex = {}') == ["age,sex", "*,F", "*,F", "*,M", "*,M", "*,M"]


@pytest.mark.parametrize(
    ("quasi", "labels"),
    [
        ('born = { date = ["month", "quarter", "year"] }', ["1995-Q1", "1995-Q3"]),
        ('born = { date = ["day", "year"] }', ["1995", "1995"]),
        ('born = { date = "10 years" }', ["[1990, 2000)", "[1990, 2000)"]),
        ("postcode = { prefix = [4, 2] }", ["6900*", "7501*"]),
        ("age = { bands = [5, 10] }", ["[30, 35)", "[35, 40)"]),
        ("score = { bands = [0.1, 1] }", ["[-0.1, 0)", "[0.3, 0.4)"]),
    ],
)
@pytest.mark.sample
def test_built_in_hierarchies_need_no_file(clinic, quasi, labels):
    assert released(clinic, quasi, 'max_suppressed = "20%"')[1:] == sorted(labels * 2)


def test_l_keeps_a_group_with_one_illness_from_being_released(clinic):
    rows = released(clinic, 'age = "age.csv"', 'max_suppressed = "20%"\nsensitive = "illness"\nl = 2')
    assert rows[1:] == ["30-39,flu", "30-39,flu", "30-39,flu", "30-39,gout"]


def test_a_gap_is_a_value_of_its_own_until_the_column_is_hidden(clinic):
    clinic.load("people_2026-01-02.csv", HEADER + "\n".join([*PEOPLE[:4], "p6,,,,,,,,"]))
    assert released(clinic, 'age = "age.csv"')[1:] == ["*"] * 5
    clinic.load("people_2026-01-03.csv", HEADER + "\n".join([*PEOPLE[:2], "p6,,,,,,,,", "p7,,,,,,,,"]))
    assert released(clinic, 'age = "age.csv", sex = {}')[1:] == ["30-34,F", "30-34,F", ",", ","]


def test_csv_holds_no_formula_and_parquet_holds_the_values_as_they_are(clinic):
    rows = released(clinic, "sex = {}", 'keep = ["note", "score"]')
    assert rows[1:] == ["F,'=1+1,0.30", "F,'@x,0.35", "M,'-x,-0.10", "M,-5,-0.05", "M,a;'=b-c,9.99"]
    table = pq.read_table(clinic.warehouse.anonymize("r", clinic.folder / "out.parquet").output)
    assert table["note"].to_pylist() == ["=1+1", "@x", "-5", "-x", "a;=b-c"]
    assert str(table["score"].type) == "decimal128(6, 2)"


def test_the_order_of_a_release_does_not_depend_on_keys_or_on_the_order_of_delivery(clinic):
    values = [f"x,{20 + n % 7},{'FM'[n % 2]},,,,,note {n}" for n in range(300)]
    seen = []
    for day in (2, 3):
        random.Random(day).shuffle(values)
        clinic.load(
            f"people_2026-01-0{day}.csv", HEADER + "\n".join(f"k{n},{v}" for n, v in enumerate(values))
        )
        seen.append(released(clinic, "age = { bands = [5] }, sex = {}", 'keep = "note"'))
    assert len(seen[0]) == 301
    assert seen[0] == seen[1]


@pytest.mark.parametrize("relation", ["history.people", "mart.dim_patient"])
def test_the_versions_of_one_person_are_no_crowd_to_hide_in(clinic, relation):
    for day, age in ((2, 73), (3, 74)):
        clinic.load(f"people_2026-01-0{day}.csv", HEADER + "\n".join(PEOPLE).replace(",72,", f",{age},"))
    rows = released(clinic, "age = { bands = [5] }", 'max_suppressed = "20%"', relation=relation)
    assert rows[1:] == ["[30, 35)", "[30, 35)", "[35, 40)", "[35, 40)"]
    found = clinic.warehouse.risk(relation, ["sex"])
    assert (found.rows, found.people, found.k) == (7, 5, 2)


@pytest.mark.parametrize(
    ("relation", "column", "people"),
    [("latest.visits", "ward", 4), ("mart.fact_visits", "ward", 4), ("latest.doses", "drug", 4)],
)
def test_rows_count_as_the_person_that_they_lead_to(clinic, relation, column, people):
    found = clinic.warehouse.risk(relation, [column])
    assert (found.people, found.k, found.alone) == (people, 1, 1)
    rows = released(clinic, f"{column} = {{}}", 'max_suppressed = "25%"', relation=relation)
    assert rows[1:] in (["B"] * 3, ["y"] * 3)


@pytest.mark.parametrize(
    ("relation", "column", "rows"),
    [
        ("latest.people", "sex", 4),
        ("history.people", "sex", 4),
        ("mart.dim_patient", "sex", 4),
        ("latest.visits", "ward", 3),
        ("mart.fact_visits", "ward", 3),
        ("latest.doses", "drug", 3),
    ],
)
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_a_restricted_person_is_kept_out_with_all_that_leads_to_them(clinic, relation, column, rows):
    clinic.warehouse.restrict("people", "p1")
    assert len(released(clinic, f"{column} = {{}}", relation=relation)[1:]) == rows


def test_every_file_of_a_release_is_on_record(clinic, tmp_path):
    released(clinic, "sex = {}")
    clinic.warehouse.anonymize("r", tmp_path / "elsewhere.parquet")
    files = json.loads(clinic.value("SELECT value FROM audit.state WHERE kind = 'release' AND name = 'r'"))
    assert set(files) == {"out.csv", str(tmp_path / "elsewhere.parquet")}
    assert clinic.warehouse.requests()["action"].to_pylist().count("anonymize") == 2


def test_the_report_prices_each_step_and_answers_each_question(clinic):
    declare(clinic, 'age = "age.csv"', 'max_suppressed = "20%"')
    result = clinic.cli("anonymize", "r", "--output", clinic.folder / "out.csv")
    assert result.code == 0
    for words in (
        "singling out",
        "linking",
        "inference",
        "Not measured",
        "do not make data anonymous",
        "chosen",
    ):
        assert words in result.out
    [made] = json.loads(
        clinic.cli("anonymize", "r", "--output", clinic.folder / "out.csv", "--format", "json").out
    )
    assert [step["loss"] for step in made["steps"]] == pytest.approx([0, 4, 8, 11.6096], abs=1e-4)
    assert (made["loss"], made["suppression_loss"]) == pytest.approx((4, 2.3219), abs=1e-4)
    assert (made["k"], made["suppressed"], made["before"]["alone"]) == (2, 1, 5)


@pytest.mark.parametrize(
    ("relation", "quasi", "more", "words"),
    [
        ("latest.people", "sex = {}", 'keep = "id"', "id identifies a person"),
        ("latest.people", "id = { prefix = [1] }", "", "id identifies a person"),
        ("latest.people", "sex = {}", 'keep = "name"', "name is personal"),
        ("latest.people", "sex = {}", 'sensitive = "illness"', "illness is personal"),
        ("latest.visits", "ward = {}", 'keep = "patient"', "patient identifies a person"),
        ("latest.visits", "ward = {}", 'keep = "visit"', "visit is a key"),
        ("latest.doses", "drug = {}", 'keep = "visit"', "visit identifies a person"),
        ("mart.dim_patient", "sex = {}", 'keep = "called"', "called is personal"),
        ("mart.dim_patient", "sex = {}", 'keep = "initial"', "initial is personal"),
        ("mart.dim_patient", "sex = {}", 'keep = "patient_sk"', "patient_sk is a key"),
        ("mart.fact_visits", "ward = {}", 'keep = "patient_sk"', "patient_sk is a key"),
        ("latest.people", "sex = {}", 'keep = "Name"', 'Did you mean "name"'),
        ("latest.peeple", "sex = {}", "", 'Did you mean "latest.people"'),
        ("vault.sat_people", "sex = {}", "", "Name latest.<source>"),
        ("latest.people", "sex = { bands = [5] }", "", "needs numbers"),
        ("latest.people", "age = { bands = [5, 12] }", "", "whole multiple"),
        ("latest.people", 'born = { date = ["mnoth"] }', "", 'Did you mean "month"'),
        ("latest.people", "postcode = { prefix = [2, 4] }", "", "from the longest down"),
        ("latest.people", 'age = "nowhere.csv"', "", "nowhere.csv cannot be read"),
        ("latest.people", "sex = {}", "l = 2", "Name the column that it protects"),
        ("latest.people", "sex = {}", 'keep = "sex"', "listed twice"),
        ("latest.people", "sex = {}", 'max_suppressed = "100%"', "everybody"),
        ("latest.people", "sex = {}", 'sensitive = "illness"\nl = 4', "illness has 3 different values"),
        (
            "latest.people",
            "sex = {}",
            'sensitive = "illness"\nl = 3\ndiversity = "entropy"',
            "entropy l of 2.59",
        ),
    ],
)
def test_a_wrong_release_is_refused_with_the_reason(clinic, relation, quasi, more, words):
    assert words in refusal(clinic, quasi, more, relation=relation)


@pytest.mark.parametrize(
    ("hierarchy", "words"),
    [
        ("", "has no levels"),
        ("31\n34\n", "has no levels"),
        (AGES + "40;40-44;*\n", "line 6: give it 4 cells"),
        (AGES + "40;;40-49;*\n", "line 6: cell 2 is empty"),
        (AGES + "31;35-39;30-39;*\n", "line 6: it agrees with line 1 in cell 1"),
        (AGES + "33;30-34;20-39;*\n", "line 6: it agrees with line 1 in cell 2"),
        (AGES.replace(";*", ""), "still leave 2 groups"),
    ],
)
def test_a_hierarchy_that_is_malformed_or_too_low_is_refused(clinic, hierarchy, words):
    (clinic.folder / "age.csv").write_text(hierarchy)
    assert words in refusal(clinic, 'age = "age.csv"')


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8-sig"), ("\t", "utf-16"), (";", "cp1252")])
def test_a_hierarchy_is_read_as_a_spreadsheet_saves_it(clinic, delimiter, encoding):
    saved = AGES.replace("31;", "31.0;").replace("-", " à ").replace("\n", ";\r\n").replace(";", delimiter)
    (clinic.folder / "age.csv").write_bytes(saved.encode(encoding))
    assert released(clinic, 'age = "age.csv"', 'max_suppressed = "20%"')[1] == "30 à 34"


def test_values_that_a_hierarchy_lacks_are_listed_as_a_result_and_not_in_the_message(clinic):
    (clinic.folder / "age.csv").write_text(AGES.replace("72;", "71;"))
    declare(clinic, 'age = "age.csv"')
    result = clinic.cli("anonymize", "r", "--output", clinic.folder / "out.csv")
    assert (result.code, result.out.split()[-1]) == (2, "72")
    assert "age.csv lacks 1 of the values of age" in result.err
    assert "72" not in result.err


def test_a_k_above_the_number_of_people_is_refused(clinic):
    assert "has 4 people" in refusal(clinic, "ward = {}", relation="latest.visits", k=5)


def test_a_lattice_past_the_limit_is_refused(clinic):
    steps = f"{{ prefix = {list(range(40, 0, -1))} }}"
    quasi = ", ".join(f"{column} = {steps}" for column in ("postcode", "note", "sex", "name"))
    assert "3,111,696 ways" in refusal(clinic, quasi)


@pytest.mark.parametrize(
    ("output", "words"), [("out.xlsx", ".parquet"), ("age.csv", "hierarchy"), ("no/out.csv", "no folder")]
)
def test_a_wrong_output_is_refused(clinic, output, words):
    declare(clinic, 'age = "age.csv"')
    result = clinic.cli("anonymize", "r", "--output", clinic.folder / output)
    assert result.code == 2
    assert words in result.err
    assert (clinic.folder / "age.csv").read_text() == AGES


FLAT = """
[sources.calls]
files = "inbox/calls.csv"
delivery = "changes"
key = "call"
[sources.calls.columns]
call = "text"
caller = { type = "text", subject = true }
callee = "text"
town = "text"
[releases.r]
from = "latest.calls"
k = 2
quasi_identifiers = { town = {} }
"""


def test_in_a_flat_export_the_subject_column_is_the_person_and_two_need_a_choice(site):
    site.project(FLAT).load(
        "calls.csv", "call,caller,callee,town\n1,a,x,Metz\n2,a,y,Metz\n3,b,x,Toul\n4,c,y,Toul\n"
    )
    assert site.warehouse.anonymize("r", site.folder / "out.csv").levels == {"town": 1}
    site.edit('callee = "text"', 'callee = { type = "text", subject = true }')
    assert "by caller and by callee" in site.cli("risk", "r").err
    site.edit("k = 2", 'k = 2\nperson = "callee"')
    assert site.warehouse.anonymize("r", site.folder / "out.csv").levels == {"town": 0}
    site.edit("k = 2", 'k = 2\nkeep = "caller"')
    assert "caller identifies a person" in site.cli("anonymize", "r", "--output", site.folder / "out.csv").err


def test_the_rows_of_a_restricted_person_of_a_flat_export_are_kept_out(site):
    site.project(FLAT).load("calls.csv", "call,caller,callee,town\n1,a,x,Metz\n2,b,y,Toul\n3,c,y,Toul\n")
    site.warehouse.restrict("calls", "a")
    assert site.warehouse.anonymize("r", site.folder / "out.csv").output.read_text() == "town\nToul\nToul\n"
