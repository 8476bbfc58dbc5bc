"""Every written case, on every engine."""

import pytest
from cases import CASES, ENGINES, Table, differences, error_codes, feature_set, given_by, plain, run
from oracle import Oracle

import pitjoin as pj

BUILT = [name for name, case in CASES.items() if "gives" in case]
REFUSED = [name for name, case in CASES.items() if "refused" in case]
TIED = [name for name in REFUSED if "ambiguous-tie" in CASES[name]["refused"]]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", BUILT)
def test_a_case_gives_its_columns(name, engine, tmp_path):
    case = CASES[name]
    assert not differences(plain(run(feature_set(case, tmp_path), engine)), given_by(case))


@pytest.mark.parametrize(("name", "engine"), [(name, "sql") for name in REFUSED] + [(name, "sweep") for name in TIED])
def test_a_refused_case_writes_nothing(name, engine, tmp_path):
    spec = feature_set(CASES[name], tmp_path)
    inputs = set(tmp_path.iterdir())
    with pytest.raises(pj.PitjoinError) as refusal:
        pj.build(spec, tmp_path / "train.parquet", engine=engine)
    assert error_codes(refusal.value.findings) == set(CASES[name]["refused"])
    assert all(finding.message and finding.help for finding in refusal.value.findings)
    assert set(tmp_path.iterdir()) == inputs


@pytest.mark.parametrize("name", [name for name in BUILT if CASES[name].get("oracle", True)])
def test_the_oracle_gives_the_written_columns_too(name):
    rows, wanted = Oracle(CASES[name]).rows, given_by(CASES[name])
    assert not differences({column: [row[column] for row in rows] for column in wanted}, wanted)


def test_rows_to_score_from_a_made_table_need_only_the_columns_read_from_them():
    spec = feature_set(CASES["a_decisions_added_column_can_look_up_its_own_made_table"])
    scored = plain(pj.build(spec, decisions=Table.parse("k:text t:us asked:us; a 3 3.5").to_arrow()).to_arrow())
    assert (scored["before"], scored["x"]) == ([20], [7])
