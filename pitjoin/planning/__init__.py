"""Compiles a resolved spec to SQL steps. Nothing here reads data."""
