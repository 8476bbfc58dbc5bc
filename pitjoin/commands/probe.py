"""`pitjoin probe`"""

from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Annotated, Any

import typer

import pitjoin as pj
from pitjoin.commands.loading import beside, declared, executed, importing_from, locate, sets_among
from pitjoin.commands.options import HtmlOption, JsonOption, SpecArgument
from pitjoin.commands.output import finish, progress
from pitjoin.findings import nearest, unusable


def probe(
    code: Annotated[str, typer.Argument(metavar="CODE", help="FILE.py:FUNCTION, or a .sql file.")],
    spec: SpecArgument,
    samples: Annotated[int, typer.Option(min=1, metavar="N", help="At how many times to cut the sources.")] = 36,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column that may change, such as a label. Repeat it.")
    ] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A Source of the spec's file that the spec does not read. Repeat it."),
    ] = None,
    as_json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Test your own function or query for reading the future.

    Example: pitjoin probe pipeline.py:make_features features.py
    """
    (path, name), (spec_path, spec_name) = locate(code), locate(spec)
    with beside(spec_path):
        names = declared(spec_path)
        [feature_set] = sets_among(names, spec_path, spec_name)
        sources = [_source(names, each) for each in source or ()]
        with importing_from(path.parent), progress("probing"):
            report = pj.probe(_code(path, name), feature_set, samples=samples, sources=sources, ignore=ignore or ())
    finish(report, as_json, html)


def _source(names: dict[str, Any], name: str) -> pj.Source:
    sources = {value.name: value for value in names.values() if isinstance(value, pj.Source)}
    if name not in sources:
        raise unusable(f"the spec's file has no Source `{name}`", nearest(name, sources))
    return sources[name]


def _code(path: Path, name: str) -> str | Callable[..., Any]:
    if path.suffix.lower() == ".sql":
        return path.read_text(encoding="utf-8-sig")
    if path.suffix.lower() != ".py" or not name:
        raise unusable(f"cannot tell what to run in {path.name}", "give FILE.py:FUNCTION, or a .sql file")
    with chdir(path.parent):
        names = executed(path)
    functions: dict[str, Callable[..., Any]] = {key: value for key, value in names.items() if callable(value)}
    if name not in functions:
        raise unusable(f"{path.name} has no function `{name}`", nearest(name, functions))
    return functions[name]
