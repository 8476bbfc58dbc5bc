"""`pitjoin schema`"""

import json

import pitjoin as pj
from pitjoin.commands.options import JsonOption


def schema(as_json: JsonOption = False) -> None:
    """Print the JSON Schema of a spec.

    Example: pitjoin schema > pitjoin.schema.json
    """
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    print(json.dumps(dialect | pj.FeatureSet.model_json_schema(), indent=2), flush=True)
