"""Runs a program's steps. Engines see facts and intervals, and know nothing of lags or versions."""
