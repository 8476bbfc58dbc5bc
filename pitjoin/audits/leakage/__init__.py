"""`compare`, `explain` and `audit`: values held against what was known at each decision."""
