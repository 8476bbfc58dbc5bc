"""The aggregates that do not depend on the order of their rows, in exact arithmetic where it matters."""

import math
import statistics
from collections import Counter
from fractions import Fraction


def central(values, power):
    mean = sum(map(Fraction, values)) / len(values)
    return sum((Fraction(value) - mean) ** power for value in values) / len(values)


def shape(name, values):
    n = len(values)
    if n < {"std": 2, "var": 2, "skew": 3, "kurtosis": 4}[name] or not all(map(math.isfinite, values)):
        return None
    m2, m3, m4 = (central(values, power) for power in (2, 3, 4))
    if name in ("std", "var"):
        return float(m2 * n / (n - 1)) ** (0.5 if name == "std" else 1)
    if not m2:
        return None
    if name == "skew":
        return math.sqrt(n * (n - 1)) / (n - 2) * float(m3) / float(m2) ** 1.5
    return float(((n + 1) * (m4 / m2**2 - 3) + 6) * (n - 1) / ((n - 2) * (n - 3)))


def percentile(values, fraction):
    ranked = sorted(map(float, values))
    place = fraction * (len(ranked) - 1)
    low, high = ranked[math.floor(place)], ranked[math.ceil(place)]
    return low if low == high else low * float(1 - place % 1) + high * float(place % 1)


def summary(name, values):
    """The aggregates that do not depend on time or order."""
    if name in ("count", "count_distinct", "sum"):
        return sum(values) if name == "sum" else len(values if name == "count" else set(values))
    if not values:
        return None
    if name in ("min", "max"):
        return min(values) if name == "min" else max(values)
    if name == "mean":
        return float(sum(values)) / len(values)
    if name == "mode":
        return min(statistics.multimode(values))
    if name == "median" or name[0] == "p":
        return percentile(values, Fraction(50 if name == "median" else name[1:]) / 100)
    return shape(name, values)


def heaviest(count, values, weights):
    totals = Counter()
    for value, weight in zip(values, weights, strict=True):
        totals[value] += weight or 0
    return sorted(totals, key=lambda value: (-totals[value], value))[:count] or None


def slope(xs, ys):
    if len(set(xs)) < 2:
        return None
    mean = sum(xs) / len(xs)
    return float(sum((x - mean) * Fraction(y) for x, y in zip(xs, ys, strict=True)) / sum((x - mean) ** 2 for x in xs))
