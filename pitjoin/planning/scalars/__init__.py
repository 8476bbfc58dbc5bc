"""Users' expressions as typed SQL, with their calendar functions put in their table's time zone."""

from pitjoin.planning.scalars.errors import CONVERT, TypeCheckError
from pitjoin.planning.scalars.inference import Describe, Render, Scalars

__all__ = ["CONVERT", "Describe", "Render", "Scalars", "TypeCheckError"]
