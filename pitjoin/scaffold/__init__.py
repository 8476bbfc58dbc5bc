"""`init`: writes a first spec for a user's own tables."""
