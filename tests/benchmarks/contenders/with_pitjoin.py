"""pitjoin from Python: given paths, or tables that the caller has read with pandas or Arrow."""

import sys

from features import feature_set, job, spec

import pitjoin as pj

if "pandas" in sys.argv:
    import pandas as pd

    spec = feature_set(pd.read_parquet)
elif "arrow" in sys.argv:
    import pyarrow.parquet as pq

    spec = feature_set(pq.read_table)

pj.build(spec, job["output"], **job["options"])
