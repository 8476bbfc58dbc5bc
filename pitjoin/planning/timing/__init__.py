"""The time rule: ticks, the calendar, when things become known, and the edges of windows."""
