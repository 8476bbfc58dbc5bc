"""Features for rows other than the spec's own decisions."""
