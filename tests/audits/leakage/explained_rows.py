"""Holds an explanation to the built table, and to its own rows."""

import re

import pytest

import pitjoin as pj

FROM_ROWS = {"count": len, "sum": sum, "max": lambda values: max(values, default=None)}


def check_explanations(spec, rows=None):
    """Explains each feature and label on these rows of the built table, by default all."""
    table = pj.build(spec).to_arrow()
    for part in (*spec.features, *spec.all_labels):
        for name in set(part.names).intersection(table.column_names):
            for row in range(len(table)) if rows is None else [row for row in rows if row < len(table)]:
                explained, built = pj.explain(spec, name, row), table[name][row].as_py()
                assert explained.value == (pytest.approx(built) if isinstance(built, float) else built)
                assert built is not None or explained.why_null
                assert explained.to_text()
                if hasattr(part, "source") and "data ends" not in str(explained.why_null):
                    follows_from_its_rows(part, explained)
                    reaches_the_sources(part, explained)


def follows_from_its_rows(part, explained):
    column = part.value or (part.name if isinstance(part, pj.Latest) else None)
    if getattr(part, "default", None) is not None or explained.feature.endswith("_known"):
        return
    if column and not re.fullmatch(r"\w+", column):
        return
    values = [row[column] if column else 1 for row in explained.used]
    if isinstance(part, pj.Latest):
        assert len(values) <= 1, explained
        assert not is_number(explained.value) or values == [explained.value], explained
        assert explained.value is not None or not any(values), explained
    elif part.aggregate in FROM_ROWS and all(map(is_number, values)):
        assert explained.value == pytest.approx(FROM_ROWS[part.aggregate](values)), explained


def reaches_the_sources(part, explained):
    if explained.used and not isinstance(part.source, pj.Source):
        assert any(rows.used and rows.table in row_sources(part.source) for rows in explained.tables), explained
    if isinstance(part.source, pj.Rollup) and explained.used:
        for name, text in part.source.columns.items():
            if (summed := re.fullmatch(r"sum\((\w+)\)", text)) and name in explained.used[0]:
                total = sum(row[summed[1]] or 0 for row in explained.tables[0].used)
                assert total == pytest.approx(sum(row[name] or 0 for row in explained.used)), explained


def row_sources(table):
    return {table.name} if isinstance(table, pj.Source) else set().union(*map(row_sources, table.inputs))


def is_number(value):
    return isinstance(value, int | float)
