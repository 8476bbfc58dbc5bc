"""Worked examples of leaks. Each is a module with a `run()`, short enough to copy."""

DEMOS = {
    "flights": "Real flights: reject a leak, build a training set in this folder, and compare it with a group-by",
    "fraud": "A trailing mean that takes in the very payment it is meant to flag",
    "credit": "A scorecard that reads what the collections team wrote months later",
    "churn": "A table that is updated in place, and the log to read instead",
    "checkout": "What a model trained on a leak scores once it is live",
    "clinic": "Two strong columns, of which only one is a leak",
    "postcode": "Target encoding that finds signal in noise",
    "selection": "Columns chosen before the split",
}
