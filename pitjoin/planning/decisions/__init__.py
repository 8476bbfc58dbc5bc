"""The decisions themselves: which rows, at what time, with which fields and labels."""
