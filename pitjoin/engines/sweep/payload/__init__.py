"""Values that stay behind while their row numbers go through the sweep."""
