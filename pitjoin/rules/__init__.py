"""Resolves each feature to what it reads and when, and rejects what the spec alone shows to be wrong."""
