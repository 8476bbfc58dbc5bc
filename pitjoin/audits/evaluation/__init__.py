"""Models on a finished table: screening for leaks, time-ordered splits, and scikit-learn."""
