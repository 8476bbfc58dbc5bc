"""Parquet files: their footers, the widths of their values, and their rows or single columns."""
