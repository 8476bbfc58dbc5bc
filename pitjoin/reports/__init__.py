"""One description of a result, rendered as text, JSON or HTML."""
