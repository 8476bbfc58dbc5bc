"""What a job runs in: its DuckDB connection, threads, memory limit and temporary folder."""
