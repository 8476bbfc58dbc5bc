"""A lookup as SQL. This is the definition of each aggregate, which the sweep must agree with."""

from pitjoin.planning.queries.pushdown import in_view
lazy from pitjoin.planning.queries.aggregation import moved
lazy from pitjoin.planning.queries.plans import key_names, lookup_query, standardized

__all__ = ["in_view", "key_names", "lookup_query", "moved", "standardized"]
