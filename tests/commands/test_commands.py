import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer

import pitjoin as pj
from pitjoin.commands import COMMANDS, output
from pitjoin.commands.running import application, run

ROOT = Path(__file__).parents[2]
SPEC = """\
import pitjoin as pj

pay = pj.Source(name="pay", data="pay.parquet", event_time="paid_at", lag="0s")
spec = pj.FeatureSet(
    name="fraud",
    decisions=pj.Decisions(source=pay, horizon="1h", keep=["id"]),
    allowed_sources=["pay"],
    features=[
        pj.Window(name="spent", source=pay, by="card", value="amount", aggregate="sum", window="30d"),
    ],
)
"""
LEAKY = SPEC.replace('window="30d"', 'window="30d", lag="2d"')
FILE = str(Path("team/features.py"))
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch):
    """The user stands one folder above their spec and its data."""
    folder = tmp_path / "team"
    folder.mkdir()
    times = [datetime(2024, 1, day, 12) for day in (1, 2, 3)]
    rows = {"id": [7, 8, 9], "card": [1, 1, 1], "paid_at": times, "amount": [10.0, 20.0, 400.0]}
    pq.write_table(pa.table(rows), folder / "pay.parquet")
    monkeypatch.chdir(tmp_path)
    write(FILE, SPEC)
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE", "PITJOIN_TRACEBACK", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    return folder


def write(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")


def result(status, out, err):
    assert "Traceback" not in out + err
    return SimpleNamespace(status=status, out=out, err=err, json=lambda: json.loads(out))


def process(*arguments, python=()):
    command = [sys.executable, *python, "-m", "pitjoin", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    return result(done.returncode, done.stdout, done.stderr)


@pytest.fixture
def pitjoin(capfd):
    """The command in this process, which spares each test the start-up."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield lambda *arguments: result(run(arguments), *capfd.readouterr())
    for number, handler in handlers.items():
        signal.signal(number, handler)


def spent(path):
    return pq.read_table(path)["spent"].to_pylist()


def test_version(pitjoin):
    assert pitjoin("--version").out == f"pitjoin {pj.__version__}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_has_json_an_example_and_every_option_in_the_manual(name, pitjoin):
    manual = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    section = re.search(rf"^## {name}\n(.*?)(?=^## |\Z)", manual, re.DOTALL | re.MULTILINE)
    assert section, f"docs/commands.md has no section for {name}"
    parameters = typer.main.get_command(application()).commands[name].params
    options = {option for parameter in parameters for option in parameter.opts if option.startswith("-")}
    assert "--json" in options
    assert options - {"--json"} <= set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", section[1]))
    assert f"pitjoin {name}" in pitjoin(name, "--help").out.partition("Example")[2]


@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        (["--help"], set()),
        (["validate", FILE, "--no-data"], {"pydantic", "duckdb"}),
        (["build", FILE, "-o", "train.parquet"], {"pydantic", "duckdb", "pyarrow", "numpy"}),
    ],
)
def test_a_light_command_loads_no_heavy_library(arguments, allowed):
    done = process(*arguments, python=["-X", "importtime"])
    loaded = set(re.findall(r"\| +(\w+)", done.err))
    heavy = {"pydantic", "duckdb", "pyarrow", "numpy", "pandas", "sklearn", "scipy", "numba", "matplotlib", "jinja2"}
    assert (done.status, "typer" in loaded) == (0, True)
    assert loaded & heavy <= allowed


def test_build_reads_beside_the_spec_and_writes_where_the_user_stands(pitjoin):
    done = pitjoin("build", FILE, "-o", "train.parquet", "--engine", "sql", "--threads", "1", "--memory-limit", "1GB")
    assert (done.status, done.err) == (0, "")
    assert "train.parquet" in done.out
    assert spent("train.parquet") == [0, 10, 30]


def test_build_scores_other_rows_read_with_options(pitjoin):
    write("today.csv", "id,card,paid_at\n1,1,02/01/2024 13:00\n")
    arguments = ["build", FILE, "-o", "score.parquet", "--decisions", "today.csv"]
    done = pitjoin(*arguments)
    assert (done.status, '--read "time_format=' in done.err) == (2, True)
    for option, total in {
        "time_format.paid_at=%d/%m/%Y %H:%M": 30,
        "time_format={'paid_at': '%m/%d/%Y %H:%M'}": 400,
    }.items():
        assert pitjoin(*arguments, "--read", option).status == 0
        assert spent("score.parquet") == [total]


def test_init_says_how_to_settle_one_tables_dates(pitjoin):
    write("visits.csv", "card,day\n1,03/04/2024\n")
    arguments = ["init", "team/pay.parquet", "visits.csv"]
    assert '--read "visits.csv:time_format=' in pitjoin(*arguments).err
    assert pitjoin(*arguments, "--read", "visits.csv:time_format.day=%d/%m/%Y").status == 0
    assert Path("features.py").read_text(encoding="utf-8").count("time_format") == 1


def test_rows_to_score_that_have_no_time_are_pointed_to_at(pitjoin):
    write("today.csv", "id,card\n1,1\n")
    done = pitjoin("build", FILE, "-o", "score.parquet", "--decisions", "today.csv")
    assert (done.status, "or give `at`" in done.err) == (1, True)


def test_build_decides_every_row_at_one_time(pitjoin):
    assert pitjoin("build", FILE, "-o", "then.parquet", "--at", "2024-01-05T00:00:00", "--json").json()["ok"]
    assert pitjoin("build", FILE, "-o", "now.parquet", "--at", "now").status == 0
    assert (spent("then.parquet"), spent("now.parquet")) == ([430] * 3, [0] * 3)


@pytest.mark.parametrize("target", [FILE, "team/pay.parquet"])
@pytest.mark.parametrize("command", [["build", FILE, "-o"], ["validate", FILE, "--html"]])
def test_no_output_replaces_an_input(command, target, pitjoin):
    before = Path(target).read_bytes()
    assert pitjoin(*command, target).status == 2
    assert Path(target).read_bytes() == before


def test_a_rejected_spec_exits_1_names_its_line_and_writes_nothing(pitjoin):
    write(FILE, LEAKY)
    checked, built = pitjoin("validate", FILE), pitjoin("build", FILE, "-o", "train.parquet")
    assert (checked.status, built.status, built.out) == (1, 1, "")
    assert f"--> {FILE}:9" in checked.out
    assert f"--> {FILE}:9" in built.err
    [finding] = pitjoin("build", FILE, "-o", "train.parquet", "--json").json()["findings"]
    assert (finding["code"], finding["file"], finding["line"]) == ("lag-exceeds-horizon", FILE, 9)
    assert not Path("train.parquet").exists()


def test_validate_needs_the_data_unless_told_not_to(pitjoin, team):
    (team / "pay.parquet").unlink()
    assert pitjoin("validate", FILE, "--no-data").status == 0
    assert pitjoin("validate", FILE).status == 2


def test_validate_goes_through_several_files_each_with_its_own_siblings(pitjoin):
    for folder, lag in {"quick": "0s", "slow": "2d"}.items():
        write(f"{folder}/timing.py", f"LAG = {lag!r}")
        write(f"{folder}/features.py", "from timing import LAG\n" + SPEC.replace('"0s"', "LAG"))
    files = ["quick/features.py", "slow/features.py"]
    done = pitjoin("validate", "--no-data", *files, "--html", "both.html")
    assert (done.status, done.out.splitlines()[0]) == (1, "1 of 2 specs pass")
    assert "lag-exceeds-horizon" in Path("both.html").read_text(encoding="utf-8")
    done = pitjoin("validate", "--no-data", "--json", "absent.py", *files)
    assert (done.status, [spec["ok"] for spec in done.json()["specs"]]) == (2, [False, True, False])


def test_one_of_several_specs_in_a_file_is_chosen_by_name(pitjoin):
    write(FILE, SPEC + LEAKY.replace("spec =", "leaky =").replace('"fraud"', '"second"'))
    statuses = {name: pitjoin("validate", "--no-data", FILE + name).status for name in (":spec", ":leaky", ":second")}
    assert statuses == {":spec": 0, ":leaky": 1, ":second": 1}
    assert "`spec`, `leaky`" in pitjoin("sql", FILE).err
    assert "did you mean `leaky`" in pitjoin("sql", FILE + ":leeky").err
    assert pitjoin("validate", "--no-data", "--all", FILE).status == 1


def test_github_gets_an_annotation_on_the_offending_line(pitjoin, monkeypatch, team):
    write(FILE, LEAKY.replace('"spent"', '"100%"'))
    monkeypatch.chdir(team)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(team.parent))
    annotation = pitjoin("validate", "features.py").out.splitlines()[0]
    assert annotation.startswith("::error file=team/features.py,line=9,title=lag-exceeds-horizon::`100%25`")
    assert "%0Ahelp: " in annotation
    assert not pitjoin("validate", "features.py", "--json").json()["ok"]


@pytest.mark.parametrize(
    ("old", "new", "line", "says"),
    [
        ('"0s"', '"1 month"', 3, "Source `lag`: '1 month' is not a duration"),
        ('lag="0s"', 'lagg="0s"', 3, "Source has no field `lagg`\n  --> {place}\n  help: did you mean `lag`?"),
        (' horizon="1h",', "", 6, "Decisions needs `horizon`"),
        ('by="card"', "by=3", 9, "Window `by`: it should be"),
        ('"sum"', '"summ"', 9, "did you mean `sum`?"),
        ("    features=[", '    features=["amount",', 4, "FeatureSet `features[0]` must be a feature"),
        ("source=pay, by", "source=paid, by", 9, "NameError: name 'paid' is not defined"),
        ('name="fraud",', 'name="fraud" if,', 5, "SyntaxError"),
        ("pj.Window", "pj.Windows", 9, "pitjoin has no `Windows`\n  --> {place}\n  help: did you mean `Window`?"),
        ('"sum"', '"avg"', 9, "did you mean `mean`?"),
        ("source=pay, by", 'source="pay", by', 9, "Window `source` must be a `Source`"),
        ("\n\n", "\nimport json; json.loads('x')\n", 2, "JSONDecodeError"),
        ("\n\n", "\nraise SystemExit(0)\n", 2, "exits while it is being loaded"),
    ],
)
def test_a_mistake_in_the_users_file_is_one_plain_finding_at_their_line(old, new, line, says, pitjoin):
    write(FILE, SPEC.replace(old, new))
    done, place = pitjoin("build", FILE, "-o", "train.parquet"), f"{FILE}:{line}"
    assert (done.status, done.out, done.err.count("error["), "pydantic" in done.err) == (2, "", 1, False)
    assert says.format(place=place) in done.err
    assert f"--> {place}\n" in done.err


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["biuld"], "Did you mean 'build'"),
        (["build", FILE], "--output"),
        (["build", FILE, "-o", "x.parquet", "--engine", "steam"], "steam"),
        (["build", FILE, "-o", "x.parquet", "--at", "soon"], "soon"),
        (["build", FILE, "-o", "x.parquet", "--memory-limit", "lots"], "lots"),
        (["build", FILE, "-o", "x.parquet", "--decisions", "team/pay.parquet", "--read", "colour=red"], "colour"),
        (["build", FILE, "-o", "team"], "team"),
        (["compare", FILE, "--html", "absent/report.html"], "no folder absent"),
        (["sql", "team"], "is a folder"),
        (["sql", "team/pay.parquet"], "not a Python file"),
        (["explain", FILE, "spent", "--row", "first"], "--row"),
        (["probe", FILE, FILE], "cannot tell what to run"),
        (["describe", "team/pay.parquet"], "pay.parquet"),
    ],
)
def test_unusable_input_exits_2_and_is_json_when_asked(arguments, says, pitjoin):
    done = pitjoin(*arguments, "--json")
    [finding] = done.json()["findings"]
    assert (done.status, done.json()["ok"], finding["code"]) == (2, False, "unusable-input")
    assert says in finding["message"]
    assert "PITJOIN_TRACEBACK" not in finding["help"]


@pytest.mark.parametrize("arguments", [["audit", FILE], ["sql", FILE]])
def test_a_url_in_the_wrong_place_does_not_show_its_password(arguments, pitjoin):
    done = pitjoin(*arguments, "postgresql://ada:hunter2@db/shop")
    assert (done.status, "db/shop" in done.err, "hunter2" in done.err) == (2, True, False)


def test_what_the_users_file_prints_does_not_spoil_json():
    write(FILE, "import os\nprint('loading')\nos.write(1, b'raw')\n" + SPEC)
    done = process("validate", FILE, "--no-data", "--json")
    assert done.json()["ok"]
    assert done.err == "loading\nraw"


def test_a_spec_in_json_builds_and_its_findings_name_that_file(pitjoin):
    for name, text in {"good": SPEC, "leaky": LEAKY}.items():
        exec(text, names := {})
        write(f"team/{name}.json", names["spec"].model_dump_json())
    write("team/cut.json", "{")
    assert pitjoin("build", "team/good.json", "-o", "train.parquet").status == 0
    assert spent("train.parquet") == [0, 10, 30]
    for name, status in {"team/leaky.json": 1, "team/cut.json": 2}.items():
        done = pitjoin("validate", name, "--json")
        assert (done.status, done.json()["findings"][0]["file"]) == (status, str(Path(name)))


def test_sql_runs_alone(pitjoin):
    script = pitjoin("sql", FILE).out
    assert duckdb.connect().sql(script).to_arrow_table()["spent"].to_pylist() == [0, 10, 30]
    assert pitjoin("sql", FILE, "--json").json()["sql"] == script.rstrip()


def test_compare_shows_the_naive_figure_and_writes_a_page(pitjoin):
    done = pitjoin("compare", FILE, "--html", "report.html")
    assert done.status == 0
    assert "430.00" in done.out
    assert "<svg" in Path("report.html").read_text(encoding="utf-8")


def test_explain_finds_a_row_by_position_or_by_what_is_kept(pitjoin):
    by_position, by_id = (pitjoin("explain", FILE, "spent", "--row", row, "--json") for row in ("2", "id=9"))
    assert by_position.json() == by_id.json()
    assert by_id.json()["value"] == 30


def test_audit_maps_names_and_fails_on_a_leak(pitjoin):
    for name, values in {"honest": (0, 10, 30), "leaky": (430, 430, 430)}.items():
        rows = (f"{day + 6},2024-01-0{day} 12:00:00,{value},x\n" for day, value in enumerate(values, 1))
        write(f"{name}.csv", "id,when,total,note\n" + "".join(rows))
    names = ["--column", "decision_time=when", "--column", "spent=total"]
    assert pitjoin("audit", "honest.csv", FILE, *names, "--ignore", "note").status == 0
    assert pitjoin("audit", "honest.csv", FILE, *names).status == 1
    assert pitjoin("audit", "leaky.csv", FILE, *names, "--ignore", "note", "--html", "audit.html").status == 1
    assert "leak" in Path("audit.html").read_text(encoding="utf-8")


def test_probe_runs_a_query_or_a_function(pitjoin):
    write("honest.sql", "SELECT id, sum(amount) OVER (ORDER BY paid_at) - amount AS spent FROM pay")
    write("jobs/totals.py", "def total(pay):\n    return pay.groupby('card').amount.transform('sum')")
    write("jobs/job.py", "def run(pay):\n    from totals import total\n    return pay.assign(spent=total(pay))")
    assert pitjoin("probe", "honest.sql", FILE).status == 0
    done = pitjoin("probe", "jobs/job.py:run", FILE, "--samples", "3")
    assert (done.status, "spent" in done.out) == (1, True)
    assert pitjoin("probe", "jobs/job.py:run", FILE, "--ignore", "spent").status == 0


def test_an_error_in_a_probed_function_shows_the_users_line(pitjoin):
    write("job.py", "def run(pay):\n    return pay['absent']")
    done = pitjoin("probe", "job.py:run", FILE)
    assert (done.status, "--> job.py:2" in done.err) == (2, True)


def test_describe_takes_a_spec_or_a_built_file(pitjoin):
    pitjoin("build", FILE, "-o", "train.parquet")
    for target in (FILE, "train.parquet"):
        done = pitjoin("describe", target)
        assert done.status == 0
        assert all(word in done.out for word in ("spent", "amount", "30d"))


def test_progress_shows_on_stderr_and_only_on_long_work(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    with output.progress("quick"):
        pass
    monkeypatch.setattr(output, "PATIENCE", 0)
    with output.progress("starting") as stage:
        stage("reading [b]\x1b")
        for _ in range(600):
            if "reading" in (seen := stderr.getvalue()):
                break
            time.sleep(0.05)
    assert "quick" not in seen
    assert r"reading [b]\x1b" in seen


@pytest.mark.slow
@posix
def test_a_signal_stops_a_build_quietly_and_leaves_nothing(team, tmp_path):
    rows = "range AS id, 1 AS card, make_timestamp(range * 1000) AS paid_at, 1.5 AS amount"
    duckdb.sql(f"SELECT {rows} FROM range(100_000)").write_parquet("team/pay.parquet")
    command = [sys.executable, "-m", "pitjoin", "build", FILE, "-o", "train.parquet", "--engine", "sql"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as building:
        try:
            assert building.stderr.readline().endswith(b" ...\n")
            building.terminate()
            assert (b"error" in building.communicate(timeout=30)[1], building.returncode) == (False, 143)
        finally:
            building.kill()
    assert list(tmp_path.iterdir()) == [team]


def test_ctrl_c_stops_at_once_though_a_library_calls_it_an_error():
    interrupted = "try:\n    signal.raise_signal(signal.SIGINT)\nfinally:\n    raise RuntimeError('interrupted')"
    write(FILE, f"import signal\n{interrupted}")
    done = process("validate", FILE, FILE)
    assert (done.status, done.out, done.err) == (130, "", "")


@posix
def test_a_terminal_gets_colour_from_us_and_none_from_a_name():
    write(FILE, LEAKY.replace('"spent"', r'"[blink]:smile:\x1b[2J"'))
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "pitjoin", "validate", FILE, "--no-data"]
    subprocess.run(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}, timeout=120)
    seen = os.read(reader, 65_536).decode()
    os.close(reader)
    os.close(terminal)
    assert "\x1b[1;31merror" in seen
    assert r"[blink]:smile:\x1b[2J" in seen
