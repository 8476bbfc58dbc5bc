"""`to_sql`: the table as a script for any DuckDB."""

from pitjoin.builds.execution import execute
from pitjoin.builds.job import macros_for, started
from pitjoin.planning.script import as_query
from pitjoin.specs.feature_set import FeatureSet
from pitjoin.specs.quoting import identifier
from pitjoin.storage.runtime.database import SET_UP


def to_sql(spec: FeatureSet) -> str:
    """Validates `spec`, and gives a DuckDB script whose last statement selects its table.

    A source that DuckDB cannot read by itself, such as a DataFrame, is read from a table with the source's name.
    """
    with started(spec) as job:
        plan = execute(job).plan
        relations = {}
        for source in job.resolved.sources:
            standalone = job.opened.tables[source.relation].standalone
            note = "" if standalone else "-- Create or register this table first.\n"
            relations[source.relation] = f"{note}FROM {standalone or identifier(source.name)}"
        query = as_query(plan.program, relations)
        return f"{SET_UP}SET SESSION TimeZone = 'UTC';\n\n{macros_for(spec)}\n\n{query};\n"
