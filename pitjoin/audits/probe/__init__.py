"""`probe`: finds leaks in a user's own feature code, by running it with the future hidden."""
