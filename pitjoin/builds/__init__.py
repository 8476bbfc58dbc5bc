"""The calls that run a spec: validate, build and to_sql."""
