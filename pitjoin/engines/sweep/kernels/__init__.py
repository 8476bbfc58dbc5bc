"""The loops that Numba compiles. They allocate nothing: the caller passes in every array that they fill."""
