"""A simulated store: 60 customers place 1,200 orders in 200 days. No two times are equal, but those of `balances`.

orders    id, customer, ordered_at, amount, items, weight (0.5% blank), rating (1 to 5, 3% blank), channel;
          shipped_at (NULL for 2%) is written when it happens; the label `returned` is known after 14 days
payments  payment_id, customer, paid_at, arrived_at, paid; 1% are corrected by a second row some days later
tiers     customer, tier, valid_from, valid_to (NULL while current); three customers change tier once
visits    customer, visited_at, pages; readable six hours after the visit
balances  customer, taken_at, balance; a full copy every ten days
regions   customer, region; never changes
"""

from functools import cache

import numpy as np
import pandas as pd

import pitjoin as pj

START = pd.Timestamp("2024-01-01")
DAY = pd.Timedelta(days=1)
CUSTOMERS = np.array([f"c{number:02}" for number in range(60)])


def _times(random, count):
    return START + pd.to_timedelta(np.sort(random.integers(0, 200 * 86_400_000, count)), "ms")


def _orders(random, count):
    orders = pd.DataFrame({"id": range(count), "customer": random.choice(CUSTOMERS, count)})
    return orders.assign(
        ordered_at=(times := _times(random, count)),
        amount=random.gamma(3, 20, count).round(2),
        items=random.integers(1, 7, count),
        weight=pd.Series(random.gamma(2, 2, count).round(3)).mask(random.permutation(count) < count // 200),
        rating=pd.Series(random.choice(5, count, p=[0.05, 0.1, 0.15, 0.5, 0.2]) + 1).mask(random.random(count) < 0.03),
        channel=random.choice(["web", "app", "phone"], count, p=[0.6, 0.38, 0.02]),
        shipped_at=pd.Series(times + pd.to_timedelta(random.integers(3_600, 300_000, count), "s")).mask(
            random.random(count) < 0.02
        ),
        returned=random.random(count) < 0.15,
    )


def _payments(random, count=800):
    first = pd.DataFrame({"payment_id": range(count), "customer": random.choice(CUSTOMERS, count)})
    first = first.assign(paid_at=_times(random, count), paid=random.gamma(3, 20, count).round(2))
    first["arrived_at"] = first.paid_at + pd.Timedelta(seconds=1)
    again = first.sample(count // 100, random_state=random)
    again = again.assign(paid=(again.paid / 2).round(2), arrived_at=again.arrived_at + 6 * DAY)
    return pd.concat([first, again]).sort_values("arrived_at", ignore_index=True)


def _tiers(random):
    first = pd.DataFrame({"customer": CUSTOMERS, "tier": random.choice(["basic", "plus"], len(CUSTOMERS))})
    later = first.sample(3, random_state=random).assign(tier="gold", valid_from=_times(random, 9)[3:6])
    first = first.assign(valid_from=START - 30 * DAY, valid_to=later.valid_from)
    return pd.concat([first, later], ignore_index=True)


@cache
def tables(seed=0, orders=1_200):
    random = np.random.default_rng(seed)
    copies = pd.MultiIndex.from_product(
        [pd.date_range("2023-12-31 03:00", periods=21, freq="10D"), CUSTOMERS], names=["taken_at", "customer"]
    )
    visits = {"customer": random.choice(CUSTOMERS, 900), "visited_at": _times(random, 900)}
    return {
        "orders": _orders(random, orders),
        "payments": _payments(random),
        "tiers": _tiers(random),
        "visits": pd.DataFrame(visits | {"pages": random.integers(1, 30, 900)}),
        "balances": copies.to_frame(index=False).assign(balance=random.normal(100, 40, len(copies)).round(2)),
        "regions": pd.DataFrame({"customer": CUSTOMERS, "region": random.choice(["north", "south"], len(CUSTOMERS))}),
    }


CLOCKS = {
    "orders": {
        "event_time": "ordered_at",
        "lag": "0s",
        "with_row": ["id", "customer", "amount", "items", "weight", "rating", "channel"],
        "columns": {"shipped_at": pj.Written(at="shipped_at"), "returned": pj.Written(lag="14d")},
    },
    "payments": {"event_time": "paid_at", "lag": "0s", "arrival_time": "arrived_at", "record_id": "payment_id"},
    "tiers": {"event_time": "valid_from", "lag": "0s", "valid_to": "valid_to"},
    "visits": {"event_time": "visited_at", "lag": "6h"},
    "balances": {"snapshots": "taken_at", "lag": "0s"},
    "regions": {"static": "a customer never moves"},
}


def setup(seed=0, orders=1_200):
    """A decision for each order, found by its `id`, and no features."""
    own, *others = (pj.Source(name=name, data=data, **CLOCKS[name]) for name, data in tables(seed, orders).items())
    decisions = pj.Decisions(source=own, horizon="30d", keep=["id"])
    return pj.FeatureSet(name="store", decisions=decisions, label=pj.Label(name="returned", value="returned")), others
