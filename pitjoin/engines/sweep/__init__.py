"""The engine for large inputs. Its cost grows with facts plus decisions, never with their product.

Decisions are sorted by key and time, so each fact is visible to one *run* of them. DuckDB streams the facts, which are
dealt into *parts* of whole keys that fit the processor's cache; compiled kernels then aggregate over each part's runs.
"""

from pitjoin.engines.sweep.sweeper import Sweeper

__all__ = ["Sweeper"]
