"""The loops that Numba compiles.

They allocate nothing, and an array reaches them as a bare pointer: the caller passes in every length, and every array
that they fill. They are also plain Python, which is how the tests check that they stay within bounds.
"""
