"""`pitjoin compare`"""

import pitjoin as pj
from pitjoin.commands.loading import opened
from pitjoin.commands.options import HtmlOption, JsonOption, SpecArgument
from pitjoin.commands.output import finish, progress


def compare(spec: SpecArgument, as_json: JsonOption = False, html: HtmlOption = None) -> None:
    """Set each feature beside its naive group-by.

    Example: pitjoin compare features.py --html report.html
    """
    with opened(spec) as feature_set, progress("comparing"):
        comparison = pj.compare(feature_set)
    finish(comparison, as_json, html)
