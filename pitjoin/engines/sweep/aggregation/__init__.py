"""Computes the measures of one part, in memory."""
