import json

import pytest

WARD = """who,zip,age,illness,bill
1,750,30,flu,10
1,750,30,gout,20
2,690,40,flu,30
3,690,40,flu,40
4,690,40,,50
"""


@pytest.fixture
def risk(site):
    """In a folder that has no project."""

    def run(*arguments, content=WARD):
        (site.folder / "ward.csv").write_text(content)
        return site.cli("risk", site.folder / "ward.csv", *arguments)

    return run


def figures(result):
    [found] = json.loads(result.out)
    return found


@pytest.mark.slow
def test_each_row_of_a_file_is_a_person_unless_a_column_tells_them_apart(risk):
    rows = figures(risk("-q", "zip,age", "--format", "json"))
    assert (rows["people"], rows["k"], rows["alone"], rows["average_risk"]) == (5, 2, 0, pytest.approx(0.4))
    people = figures(risk("-q", "zip", "-q", "age", "--person", "who", "--format", "json"))
    assert (people["people"], people["k"], people["alone_share"], people["average_risk"]) == pytest.approx(
        (4, 1, 0.25, 0.5)
    )
    assert people["singling_out"].startswith("Possible")


def test_a_good_k_does_not_hide_that_a_group_has_one_illness(risk):
    found = figures(risk("-q", "zip", "--sensitive", "illness", "--format", "json"))
    assert (found["k"], found["l_diversity"], found["disclosed"]) == (2, 1, 3)
    assert (found["t_closeness"], found["t_distance"]) == (pytest.approx(0.3), "equal")
    assert found["singling_out"].startswith("Not by")
    assert found["inference"].startswith("Possible")
    assert "bill" in found["linking"]


def test_numbers_are_compared_by_their_order(risk):
    found = figures(risk("-q", "zip", "--sensitive", "bill", "--format", "json"))
    assert (found["t_closeness"], found["t_distance"]) == (pytest.approx(0.375), "ordered")


def test_the_terminal_report_never_calls_data_anonymous(risk):
    assert "These figures do not make data anonymous" in risk("-q", "zip").out


@pytest.mark.parametrize(
    ("arguments", "content", "words"),
    [
        (["-q", "zipp"], WARD, 'Did you mean "zip"'),
        (["-q", "zip", "--sensitive", "zip"], WARD, "cannot be both"),
        ([], WARD.replace("2,690,40,flu,30", "2,690,40,flu,30,extra"), "line 4"),
        ([], "zip,age\n", "no rows"),
    ],
)
def test_a_wrong_question_or_file_is_refused(risk, arguments, content, words):
    result = risk(*arguments, content=content)
    assert result.code == 2
    assert words in result.err
