"""Runs a program on Apache Spark. Spark schedules, shuffles and retries; each task runs our own engine on one piece.

Spark never sees a row. Tables travel as *blocks* of Arrow's own bytes, each addressed to a piece, so no type, value or
time zone can change on the way, and a shuffle moves megabytes at a time.
"""
