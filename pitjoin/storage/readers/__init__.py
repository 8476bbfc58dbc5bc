"""One reader for each kind of source. `storage/tables/` chooses among them."""
