"""Made tables, compiled to the same states that a source has, so that no engine need know of them."""
