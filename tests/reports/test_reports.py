import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from pitjoin.findings import Finding
from pitjoin.reports.blocks import (
    Bars,
    Box,
    Diagram,
    FeatureTiming,
    Findings,
    Grid,
    Heading,
    Lines,
    Paragraph,
    Scatter,
    TimingChart,
)
from pitjoin.reports.charts import as_svg
from pitjoin.reports.report import Report

NAMES = [
    "[bold red]markup[/]",
    ":smile:",
    "<script>document.title='run'</script>",
    '"><img src=x>',
    r"$\frac{$ and $x^2$",
    "{{ 7 * 7 }}",
    "_private",
    "顧客の平均金額",
    "متوسط",
]


@dataclass(frozen=True, repr=False)
class Sample(Report):
    parts: tuple = ()
    figures: object = None
    title: str = "A sample"

    def blocks(self):
        yield from self.parts

    def summary(self):
        return {"figures": self.figures}


def charts(names):
    values = [index / len(names) for index in range(len(names))]
    return (
        TimingChart(
            names[0], [FeatureTiming(name, None, 7200 * (name == names[0]), name == names[0]) for name in names], 3600
        ),
        Bars(names[0], names, {names[0]: values, names[-1]: values}, names[0], (names[0], 0.5)),
        Lines(names[0], names, dict.fromkeys(names, values), names[0]),
        Scatter(names[0], values, values, (names[0], names[-1])),
    )


def everything(names):
    findings = [Finding("code", name, name, file=name, path=(name,), samples=({name: name},)) for name in names[:9]]
    grid = Grid(names[0], [names[0], "figure"], [[name, 1.5] for name in names])
    return Sample((Heading(names[0]), Paragraph(names[0]), Findings(findings), grid, *charts(names)), title=names[0])


def texts(svg):
    return ["".join(node.itertext()) for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_text_lines_figures_up_and_leaves_out_what_is_for_the_page():
    grid = Grid("Means", ["name", "mean"], [["naive", 131.70731], ["as of", 35.0], ["empty", None]])
    report = Sample((grid, Grid("Hidden", ["a"], [[1]], page_only=True), *charts(["x"])))
    rows = "naive  131.71\nas of   35.00\nempty    NULL"
    assert str(report) == repr(report) == f"A sample\n\nMeans\nname     mean\n{'─' * 13}\n{rows}"


def test_names_are_whole_and_literal_in_text():
    names = [*NAMES, "a_very_long_name_" * 30]
    text = str(Sample((Grid("", ["name"], [[name] for name in names]),)))
    assert text.splitlines()[-len(names) :] == names


def test_a_narrow_terminal_folds_a_name_and_loses_none_of_it():
    text = Sample((Grid("", ["name", "n"], [["q" * 200, 1]]),)).to_text(40)
    assert text.count("q") == 200
    assert max(map(len, text.splitlines())) <= 40


@pytest.mark.slow
def test_control_characters_are_spelled_out_in_text_and_on_the_page():
    report = everything(["a\x1b[2J\x9b\r\0\u202e\ud800z"])
    for output in (str(report), report.to_html()):
        assert not set(output) & set("\x1b\x9b\r\0\u202e\ud800")
        assert r"a\x1b[2J\x9b\r\x00\u202e\ud800z" in output


def test_json_is_strict_and_keeps_every_kind_of_value():
    figures = {
        "floats": (float("nan"), -float("inf"), np.float32("nan"), np.int64(3), np.array([0.5])),
        "times": [date(2024, 1, 2), datetime(2024, 1, 2, 3, tzinfo=UTC), timedelta(hours=36), -timedelta(minutes=5)],
        date(2024, 1, 1): Decimal("12345678901234567890.10"),
        "span": FeatureTiming("a", None, 1.0, False),
    }
    assert json.loads(Sample(figures=figures).to_json(), parse_constant=pytest.fail)["figures"] == {
        "floats": [None, "-Infinity", None, 3, [0.5]],
        "times": ["2024-01-02", "2024-01-02T03:00:00+00:00", "1d12h", "-5m"],
        "2024-01-01": "12345678901234567890.10",
        "span": {"name": "a", "window": None, "lag": 1.0, "rejected": False},
    }


def test_a_finding_is_placed_from_where_the_reader_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finding = Finding("code", "message", "", file=str(tmp_path / "team" / "features.py"), line=7)
    report, place = Sample((Findings([finding]),), figures=finding), str(Path("team/features.py"))
    assert f"--> {place}:7" in str(report)
    assert f">{place}:7" in report.to_html()
    assert json.loads(report.to_json())["figures"]["file"] == place


@pytest.mark.slow
def test_charts_keep_names_as_text_whatever_the_users_matplotlib_settings():
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        timeline, bars, lines, _ = (texts(as_svg(chart)) for chart in charts(NAMES[1:]))
        assert matplotlib.rcParams["text.usetex"]
    for drawn in (timeline, bars, lines):
        assert set(NAMES[1:]) <= set(drawn)


def test_charts_take_missing_and_infinite_values_and_no_values():
    odd = [None, float("nan"), float("inf"), -1.0]
    assert texts(as_svg(Bars("", list("abcd"), {"s": odd}, "axis"))).count("\xa0NULL") == 3
    assert "s" in texts(as_svg(Lines("", list("abcd"), {"s": odd}, "axis")))
    assert "x" in texts(as_svg(Scatter("", odd, odd, ("x", "y")))) + texts(as_svg(Scatter("", [], [], ("x", "y"))))
    assert as_svg(Bars("", [], {}, "")) == as_svg(Lines("", [], {}, "")) == as_svg(TimingChart("", [], 0)) == ""


@pytest.mark.slow
def test_a_timing_chart_too_long_to_draw_keeps_the_rejected_and_says_so():
    drawn = texts(as_svg(TimingChart("", [FeatureTiming(f"f{index}", 60, 0, index == 499) for index in range(500)], 0)))
    assert {"f499", "400 of 500 shown"} <= set(drawn)


def test_backticks_in_a_cell_mark_code_unless_it_holds_data():
    rows = [["after `<at>`"]]
    assert "after <code>&lt;at&gt;</code></td>" in Sample((Grid("", ["when"], rows),)).to_html()
    assert "after `&lt;at&gt;`</td>" in Sample((Grid("", ["note"], rows, verbatim=True),)).to_html()


def test_a_diagram_keeps_names_as_text_and_shortens_long_ones():
    boxes = [Box("<b>$x^2$", "Source"), Box("a" * 50, "Enrich", [0]), Box("c", "feature", [1], [0])]
    assert {"<b>$x^2$", "aaaaaaaaa…aaaaaaaa", "c", "dashed: looked up"} <= set(texts(as_svg(Diagram("", boxes))))


def test_a_page_that_cannot_be_made_leaves_the_old_one(tmp_path):
    path = tmp_path / "report.html"
    page = Sample((Paragraph("顧客"),)).to_html(path)
    with pytest.raises(ValueError, match="zip"):
        Sample((Grid("", ["a"], [[1], [1, 2]]),)).to_html(path)
    assert path.read_text(encoding="utf-8") == page
    assert list(tmp_path.iterdir()) == [path]


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    """What Chromium measures of a report of 300 features, shown between a notebook's own elements."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome") or pytest.skip("Chromium is not installed")
    folder = tmp_path_factory.mktemp("page")
    report = everything([NAMES[2], *NAMES, *(f"feature_{index}_mean_30d" for index in range(290))])
    own = "<div id=own><h1>a</h1><p><code>b</code></p><table><tr><th>c<td>d</table><svg><path/></svg></div>"
    before = """<script>
        const looks = () => [...document.querySelectorAll("html, body, #own, #own *")].map(node =>
            ["color", "background", "font", "margin", "padding", "border", "stroke-linejoin", "text-align"]
                .map(name => getComputedStyle(node).getPropertyValue(name)).join()).join();
        const before = looks();
    </script>"""
    after = """<pre id=out></pre><script>
        const all = selector => [...document.querySelectorAll(".pitjoin " + selector)];
        const within = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
        out.textContent = JSON.stringify({
            restyled: looks() != before,
            title: document.title,
            active: all(":is(script, img, link, iframe, image, [src])").length,
            cells: all("td:first-child").map(cell => cell.innerText),
            charts: all("svg").map(svg => svg.getBoundingClientRect().height),
            clipped: all("svg text")
                .filter(text => !within(text.getBoundingClientRect(), text.closest("svg").getBoundingClientRect()))
                .map(text => text.textContent),
            overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        });
    </script>"""
    head = "<!doctype html><meta charset=utf-8><title>notebook</title>"
    (folder / "page.html").write_text(head + own + before + report._repr_html_() + after, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [chromium, *flags, (folder / "page.html").as_uri()]
    document = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r'<pre id="out">(.*?)</pre>', document, re.DOTALL)[1]))


@pytest.mark.slow
def test_a_report_does_not_restyle_the_notebook_around_it(notebook):
    assert not notebook["restyled"]


@pytest.mark.slow
def test_names_are_text_in_the_browser_and_nothing_is_fetched_or_run(notebook):
    assert notebook["cells"][1:10] == NAMES
    assert (notebook["title"], notebook["active"]) == ("notebook", 0)


@pytest.mark.slow
def test_three_hundred_features_fit_the_page(notebook):
    assert len(notebook["cells"]) == 300
    assert len(notebook["charts"]) == 4
    assert min(notebook["charts"]) > 100
    assert (notebook["clipped"], notebook["overflow"]) == ([], 0)


def test_features_that_lack_one_sources_lag_share_a_paragraph():
    reads = [("a", "orders"), ("b", "visits"), ("c", "orders")]
    findings = [
        Finding("missing-lag", f"{name} reads {source}", f"time {source}", file="f.py", line=line)
        for line, (name, source) in enumerate(reads, 1)
    ]
    _, orders, visits = Sample((Findings(findings),)).to_text().split("\n\n")
    assert orders == f"{findings[0]}\n  also, at line 3: c reads orders"
    assert visits == str(findings[1])
