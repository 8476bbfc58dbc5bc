import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
STAGES = (  # noqa: SIM905
    "findings specs rules planning storage engines checks reports builds serving audits updating scaffold "
    "demos commands"
).split()
MODULES = [path.relative_to(ROOT) for path in sorted((ROOT / "pitjoin").rglob("*.py"))]


def nodes(module):
    return ast.walk(ast.parse((ROOT / module).read_text(encoding="utf-8")))


def imports(module):
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = module.parts[: -node.level] if node.level else ()
            yield from (".".join(filter(None, [*package, node.module, alias.name])) for alias in node.names)


def modules_of(stage):
    return [module for module in MODULES if module.parts[1].removesuffix(".py") == stage]


def test_every_module_is_in_a_stage():
    assert {module.parts[1].removesuffix(".py") for module in MODULES} == {*STAGES, "__init__", "__main__"}


@pytest.mark.parametrize("stage", STAGES[:-1])
def test_a_stage_imports_only_from_those_before_it(stage):
    allowed = {*STAGES[: STAGES.index(stage) + 1], "sql", "fixtures", "__version__"}
    backwards = [
        f"{module} imports {name}"
        for module in modules_of(stage)
        for name in imports(module)
        if name.startswith("pitjoin.") and name.split(".")[1] not in allowed
    ]
    assert backwards == []


def test_only_the_commands_print():
    printing = [
        f"{module}:{node.lineno}"
        for stage in STAGES[:-1]
        for module in modules_of(stage)
        for node in nodes(module)
        if isinstance(node, ast.Name) and node.id == "print"
    ]
    assert printing == []


def test_every_package_is_in_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    assert {".".join(module.parent.parts) for module in MODULES} <= set(listed)
