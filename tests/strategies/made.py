"""Random nestings of Enrich, Rollup and Union. Each keeps the columns that the features draw from."""

from .features import Features
from .tables import Chance, Shape
from .timelines import longest

GROUP_COLUMNS = {
    "k": ["min(k)"],
    "j": ["max(j)"],
    "i": ["sum(i)", "sum(i)", "count(*)", "max(i) - min(n)", "count(i)", "sum(i) FILTER (WHERE b)"],
    "n": ["min(n)", "count(DISTINCT s)"],
    "x": ["max(x)", "min(x)"],
    "m": ["max(m)"],
    "s": ["max(s)", "min(s)"],
    "b": ["max(b)", "count(*) > 1"],
    "y": ["max(y)"],
    "u": ["max(u)"],
}
GROUP_KEYS = [["k"], ["k", "j"], ["k", "n"], ["k", "id"], ["j", "s"], {"k": "k", "day": "CAST(t AS DATE)"}, ["u"]]


class Made(Chance):
    """Adds to `shapes`. An Enrich as of the decision can only come last."""

    def __init__(self, random, scale, shapes, count, deciding):
        super().__init__(random)
        self.scale, self.shapes, self.tables = scale, shapes, {}
        for number in range(count):
            name, last = f"made{number}", number == count - 1
            timed = [name for name, shape in shapes.items() if shape.timed and (shape.decides or not deciding)]
            source = self.pick([*timed, *[timed[-1]] * (6 if number else 0)])
            make = self.pick([self.enrich] * 3 + [self.rollup] * 2 + [self.union])
            if last and not deciding and self.maybe(0.25):
                make = self.enrich_now
            self.tables[name], shapes[name] = make(name, source, timed)

    def passed_on(self, shape, *names):
        return {"made": True} | {name: value for name, value in shape.fields.items() if name in ("event_time", *names)}

    def enrich(self, name, source, others):
        shape, features = self.shapes[source], []
        draw = Features(self.random, self.scale, dict(self.shapes), [source, *self.tables])
        draw.numbers, draw.texts = ["i", *shape.numbers], list(shape.texts)
        for number in range(self.pick([1, 2, 3])):
            feature = self.pick([draw.lookup, draw.lookup, draw.total, draw.total, draw.derived])()
            features.append(draw.finished({"name": f"{name}_{number}"} | feature, may_hide=False))
        lags = [self.shapes[f["source"]].lag + longest(f.get("lag")) for f in features if "source" in f]
        numbers, columns = draw.numbers[1:], [*shape.columns, *(feature["name"] for feature in features)]
        fields = self.passed_on(shape, "valid_to", "valid_through", "columns")
        made = Shape(fields, columns, max([shape.lag, *lags]), shape.decides, numbers, draw.texts)
        return {"kind": "Enrich", "source": source, "features": features}, made

    def enrich_now(self, name, source, others):
        fields, shape = self.enrich(name, source, others)
        shape.decides, shape.fields["as_of"] = False, "decision"
        return fields | {"as_of": "decision"}, shape

    def rollup(self, name, source, others):
        shape = self.shapes[source]
        keys = [by for by in GROUP_KEYS if shape.readable([" ".join(by.values() if isinstance(by, dict) else by)])]
        by = self.pick(keys + [["k", text] for text in shape.texts] * 2)
        columns = {column: self.pick(choices) for column, choices in GROUP_COLUMNS.items() if column not in by}
        columns |= {number: f"{self.pick(['sum', 'max'])}({number})" for number in shape.numbers}
        fields = {"kind": "Rollup", "source": source, "by": by, "columns": columns, **self.some(0.9, tie_break=["u"])}
        fields |= Features(self.random, self.scale, self.shapes).where(shape, 0.25)
        return fields, Shape(self.passed_on(shape), [*by, *columns], shape.lag, shape.decides, list(shape.numbers))

    def union(self, name, source, others):
        others = [other for other in others if other != source]
        if not others:
            return self.rollup(name, source, others)
        names = self.random.sample([source, self.pick(others)], 2)
        first, second = (self.shapes[part] for part in names)
        tag = self.some(0.5, tag=[f"{name}_tag"])
        shape = Shape(
            self.passed_on(first),
            [*dict.fromkeys(first.columns + second.columns), *tag.values()],
            max(first.lag, second.lag),
            first.decides and second.decides,
            list(dict.fromkeys(first.numbers + second.numbers)),
            [*dict.fromkeys(first.texts + second.texts), *tag.values()],
        )
        return {"kind": "Union", "sources": names, **tag}, shape
