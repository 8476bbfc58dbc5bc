"""On random specs, a scorer that several threads push to and ask gives what `build` gives over the same rows.

Set PITJOIN_EXAMPLES to multiply the number of stories.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from random import Random

import pytest
from cases import Table, error_codes, feature_set, same
from strategies import Draw

import pitjoin as pj
from pitjoin.serving import sources

PUSHES, ASKERS = 3, 2
FAILS = [{"invalid-expression"}, {"unusable-input"}]
"""No drawn expression can fail and no request is too early, so these would be faults of the scorer's own."""


def seeds(*chosen):
    """Those that are `chosen` take many different paths through the scorer, and none is slow to plan."""
    more = round(len(chosen) * (float(os.environ.get("PITJOIN_EXAMPLES", 1)) - 1))
    return pytest.mark.parametrize("seed", [*chosen, *range(100, 100 + more)])


def outcome(call):
    try:
        return call()
    except pj.PitjoinError as refusal:
        return error_codes(refusal.findings)


def agree(got, wanted):
    if not (isinstance(got, dict) and isinstance(wanted, dict)):
        return got == wanted
    return list(got) == list(wanted) and all(
        type(got[name]) is type(value) and (got[name] == value or same(got[name], value))
        for name, value in wanted.items()
    )


class Story:
    """A case whose sources start with some of their rows, and get the others in a few pushes."""

    def __init__(self, random):
        self.random, self.draw = random, Draw(random)
        self.case = self.draw.case | {"decisions": self.draw.case["decisions"].copy()}
        self.case["decisions"].pop("keep", None)
        self.pushes, self.first = [], {name: list(table.rows) for name, table in self.case["tables"].items()}
        names = [source.name for source in feature_set(self.case).sources]
        for name in random.choices(names, [1 if name == "d" else 4 for name in names], k=PUSHES):
            timed = [row for row in self.first[name] if row["t"] is not None and row["seen"] is not None]
            rows = random.sample(timed, min(len(timed), random.choice([1, 2, 4])))
            self.first[name] = [row for row in self.first[name] if not any(row is other for other in rows)]
            self.pushes.append((name, Table(self.case["tables"][name].types, rows)))
        self.start = random.choice([0, 3, 6, 8])
        self.built = cache(self.built)

    def spec(self, pushes):
        rows = {name: list(own) for name, own in self.first.items()}
        for name, table in self.pushes[:pushes]:
            rows[name] += table.rows
        tables = {name: Table(table.types, rows[name]) for name, table in self.case["tables"].items()}
        return feature_set(self.case | {"tables": tables})

    def time(self, steps):
        return self.draw.timeline.text(steps, on_wall=not self.draw.zoned)

    def request(self):
        """A row and an `at`. A row that has its own time often has no `at`."""
        table = self.case["tables"]["d"]
        row = Table(table.types, [self.random.choice(table.rows)]).to_arrow().to_pylist()[0]
        kind = "keys" if "period" in self.case["decisions"] else self.random.choice(["keys", "keys", "own", "both"])
        if kind == "keys":
            row = {name: value for name, value in row.items() if name != "t" or self.case["decisions"]["source"] != "d"}
        return tuple(row.items()), None if kind == "own" else self.time(range(self.start + 2, 14))

    def built(self, pushes, row, at):
        table = pj.build(self.spec(pushes), decisions=[dict(row)], at=at)
        if len(rows := table.to_arrow().select(table.names("feature")).to_pylist()) != 1:
            raise pj.PitjoinError([pj.Finding("unusable-input", "not a decision", "")])
        return rows[0]

    def disagreements(self):
        since = self.time([self.start])
        scorer = outcome(lambda: pj.Scorer(self.spec(0), since=since))
        shared = self.request()  # asked during each push, so that one build of each state serves every thread
        requests = [[shared, self.request()] for _ in range(ASKERS)]
        if not isinstance(scorer, pj.Scorer):
            wanted = outcome(lambda: self.built(0, requests[0][0][0], since))
            return [] if isinstance(wanted, set) and scorer <= wanted else [("refused at the start", scorer, wanted)]
        self.begun, self.done, self.refused, turns = 0, 0, None, threading.Barrier(ASKERS + 1)
        with scorer, ThreadPoolExecutor(ASKERS) as pool:
            askers = [pool.submit(self.ask, scorer, own, turns) for own in requests]
            for asker in askers:
                asker.add_done_callback(lambda _: turns.abort())
            try:
                with suppress(threading.BrokenBarrierError):
                    self.push(scorer, since, turns)
            finally:
                turns.abort()
            answers = {answer[:4]: answer[4] for asker in askers for answer in asker.result()}
        return [*self.wrong_refusal(requests[0][0][0], since), *filter(None, map(self.wrong, answers.items()))]

    def push(self, scorer, since, turns):
        for name, table in self.pushes:
            turns.wait()
            self.begun += 1
            rows = table.to_arrow() if self.random.random() < 0.5 else table.to_arrow().to_pylist()
            if refused := outcome(lambda: scorer.push(name, rows)):  # noqa: B023
                self.refused, self.begun = refused, self.done
                return
            self.done += 1
            if self.random.random() < 0.4:
                scorer.advance(since)

    def ask(self, scorer, requests, turns):
        """Asks during each push, and after the last. Each answer has the fewest and most pushes that it can show."""
        answers, more = [], True
        while more:
            try:
                turns.wait()
            except threading.BrokenBarrierError:
                more = False
            for row, at in requests[:1] if more else requests:
                fewest = self.done
                try:
                    got = scorer.get(dict(row), at)
                except pj.PitjoinError as refusal:
                    got = None if at is None and "start" in str(refusal) else error_codes(refusal.findings)
                answers += [] if got is None else [(row, at, fewest, self.begun, got)]
        return answers

    def wrong(self, answer):
        (row, at, fewest, most), got = answer
        wanted = (outcome(lambda n=n: self.built(n, row, at)) for n in range(fewest, max(most, fewest) + 1))
        if not any(agree(got, each) for each in wanted):
            return dict(row), at, fewest, got, outcome(lambda: self.built(fewest, row, at))
        return None

    def wrong_refusal(self, row, at):
        if self.refused in (None, {"history-lost"}):
            return []
        wanted = outcome(lambda: self.built(self.done + 1, row, at))
        return [] if isinstance(wanted, set) and self.refused <= wanted else [("refused a push", self.refused, wanted)]


@pytest.mark.slow
@seeds(0, 2, 4, 5, 6, 9)
def test_a_scorer_under_threads_agrees_with_build(seed, monkeypatch):
    monkeypatch.setattr(sources, "FEWEST_TO_TRIM", 1_000 if seed % 3 == 2 else 0)
    assert Story(Random(seed)).disagreements() == []


def without_builds(*arguments):
    raise pj.PitjoinError([pj.Finding("left to a build", "", "")])


def drift(story, patch):
    """How a scorer that was pushed to and trimmed differs from one that was given all the rows, on many requests.

    None if the story's spec or rows are refused.
    """
    patch.setattr(pj.Scorer, "_built", without_builds)
    patch.setattr(sources, "FEWEST_TO_TRIM", 0)
    first, since = story.time([0]), story.time([story.start])
    try:
        lived = pj.Scorer(story.spec(0), since=story.random.choice([first, since]))
        for number, (name, table) in enumerate(story.pushes):
            lived.push(name, table.to_arrow().to_pylist())
            if number == 0 or story.random.random() < 0.3:
                lived.advance(since)
        patch.setattr(sources, "FEWEST_TO_TRIM", 1_000)
        fresh = pj.Scorer(story.spec(PUSHES), since=first)
    except pj.PitjoinError:
        return None
    requests = [(dict(row), at) for row, at in (story.request() for _ in range(20)) if at]
    with lived, fresh:
        pairs = [(each, *(outcome(partial(scorer.get, *each)) for scorer in (lived, fresh))) for each in requests]
        at = requests[0][1]
        each = [outcome(partial(fresh.get, row, at)) for row, _ in requests]
        answered = [(row, own) for (row, _), own in zip(requests, each, strict=True) if isinstance(own, dict)]
        together = lived.get([row for row, _ in answered], at)
        pairs += [(row, got, own) for (row, own), got in zip(answered, together, strict=True)]
    return [(request, got, wanted) for request, got, wanted in pairs if got in FAILS or not agree(got, wanted)]


@pytest.mark.slow
@seeds(15, 16, 17, 19, 21, 22, 23, 26, 27)
def test_pushing_and_trimming_leave_what_a_fresh_scorer_holds(seed, monkeypatch):
    drifts = (drift(Story(Random(seed + 10_000 * turn)), monkeypatch) for turn in range(10))
    assert next(wrong for wrong in drifts if wrong is not None) == []
