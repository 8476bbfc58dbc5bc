"""The engine for large inputs. Its cost grows with facts plus decisions, never with their product.

Decisions are sorted by key and time into a *timeline*, so each fact is visible to one *run* of them. DuckDB streams the
facts. Those that are far from every decision of their key are dropped, and the rest are partitioned by key into
*buckets*. A few buckets make a *part* that fits the processor's cache, and compiled kernels aggregate over each part's
runs. Wide values stay behind until the end, as the *payload*: in a store, or still in the source. Where few
of them serve many decisions, their results are *deferred*: copied only as they are read.
"""

from pitjoin.engines.sweep.sweeper import Sweeper

__all__ = ["Sweeper"]
