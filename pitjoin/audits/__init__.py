"""The calls that look for leaks and say what they cost."""
