"""One reader for each kind of source. `tables.py` chooses among them."""
