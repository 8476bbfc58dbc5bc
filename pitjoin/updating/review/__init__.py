"""`diff`: what a change to a spec does to its columns, its timing and its values."""
