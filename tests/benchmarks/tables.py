"""Results, and their Markdown."""

from dataclasses import dataclass, field
from statistics import median

from processes import Run, peer_of
from workloads import KEYS, Workload


@dataclass
class Result:
    workload: Workload
    contender: str
    input_bytes: int
    runs: list[Run] = field(default_factory=list)
    baseline: list[Run] = field(default_factory=list)
    """The runs of the workload that it is timed against."""
    check: str = ""
    wrong: bool = False

    @property
    def failure(self) -> str | None:
        return next((run.failure for run in self.runs if run.failure), None)

    @property
    def seconds(self) -> float:
        return median(run.seconds for run in self.runs)

    @property
    def cpu(self) -> float:
        return median(run.cpu for run in self.runs)

    @property
    def gigabytes(self) -> float:
        return max(run.peak for run in self.runs) / 1e9


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    heading = f"### {title}\n\n" if title else ""
    return heading + "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def described(workload):
    shape = workload.shape
    if shape is None:
        return f"`{workload.name}`: {workload.about}"
    copies = f"{shape.sources} x " if shape.sources > 1 else ""
    sizes = [f"{copies}{shape.events:,} events", f"{shape.keys:,} keys"]
    if workload.decisions == "decisions.parquet":
        sizes.append(f"{shape.decisions:,} decisions")
    return f"`{workload.name}`: {workload.about} ({', '.join(sizes)})"


def figures(result):
    if result.failure:
        return [result.failure, "", "", ""]
    return [f"{result.seconds:.2f}", f"{result.cpu:.2f}", f"{result.gigabytes:.2f}", str(len(result.runs))]


def ratio(result, ours):
    """The median of the ratios within each turn."""
    if ours.failure or (result.failure or "").startswith("FAILED"):
        return ""
    if result.failure:
        return f"over {result.runs[-1].seconds / ours.seconds:.1f}x"
    if len(result.runs) < len(ours.runs):
        return f"{result.seconds / ours.seconds:.2f}x"
    return f"{median(theirs.seconds / run.seconds for theirs, run in zip(result.runs, ours.runs, strict=True)):.2f}x"


def side_by_side(title, groups):
    rows = [
        [
            described(ours.workload) if result is ours else "",
            result.contender,
            *figures(result),
            ratio(result, ours),
            result.check,
        ]
        for ours, *others in groups
        for result in (ours, *others)
    ]
    header = ["Workload", "Run by", "Wall s", "CPU s", "Peak GB", "Runs", "Time against first", "Values"]
    return table(title, header, rows)


def random_specs(groups, start_up):
    """Any spec that failed or gave a wrong value is shown too. `start_up` has each contender's seconds."""
    ranked = sorted(groups, key=lambda group: group[-1].seconds / group[0].seconds)
    shown = [
        group
        for place, group in enumerate(ranked)
        if place in (0, len(ranked) // 2, len(ranked) - 1) or group[0].failure or any(each.wrong for each in group)
    ]
    text = side_by_side(f"The worst, the median and the best of {len(groups)} random specs", shown)
    if groups and all(len(group) == 2 for group in groups) and {each.contender for each in groups[0]} <= set(start_up):
        work = ([each.seconds - start_up[each.contender] for each in group] for group in groups)
        worst = min(theirs / ours for ours, theirs in work)
        text += f"\nWith each side's time for `tiny` taken off as start-up, the worst of them is {worst:.2f}x.\n"
    return text


def alone(results, plain):
    def against(result):
        if plain is None or plain.failure or result.failure or result.workload.shape is None:
            return ""
        times, more = result.seconds / plain.seconds, result.workload.features / plain.workload.features
        return f"{times:.2f}x" if more == 1 else f"{times:.2f}x ({times / more:.2f}x a feature)"

    def read(result):
        return f"{result.runs[0].read / 1e6:,.0f} of {result.input_bytes / 1e6:,.0f}"

    rows = [[described(each.workload), *figures(each), against(each), read(each), each.check] for each in results]
    header = ["Workload", "Wall s", "CPU s", "Peak GB", "Runs", "Time against `windows`", "MB read", "Values"]
    return table("History and scale", header, rows)


def by_keys(title, family, results):
    def cell(result):
        if result is None or result.failure:
            return result.failure if result else ""
        text = f"{result.seconds:.2f} / {result.cpu:.2f} / {result.gigabytes:.2f}"
        if result.baseline:
            pairs = zip(result.runs, result.baseline, strict=True)
            text += f" ({median(run.seconds / plain.seconds for run, plain in pairs):.2f}x)"
        return f"{text} {result.check}" if result.wrong else text

    found = {result.workload.name: result for result in results if result.workload.name.startswith(f"{family}/")}
    names = dict.fromkeys(result.workload.about for result in found.values())
    rows = [[f"`{name}`", *(cell(found.get(f"{family}/{name}/{keys}")) for keys in KEYS)] for name in names]
    return table(title, ["Wall s / CPU s / peak GB", "Skewed keys", "30 keys"], rows)


HEADLINE = {
    "windows": "18 window features over 10M events",
    "distinct": "Distinct counts and medians over 10M events",
    "latest": "The latest value from each of 10 sources",
    "wide/filters": "120 windows, each with its own filter",
    "wide/columns": "The latest of 150 columns of one source",
    "small": "18 window features over 200,000 events",
}


def headline(groups: list[list[Result]]) -> str:
    """The README's table."""
    rows = []
    for ours, *others in (group for group in groups if group[0].workload.name in HEADLINE):
        peers = [each for each in others if peer_of(each.contender) and not each.failure]
        if best := min(peers, key=lambda each: each.seconds, default=None):
            theirs = f"{best.seconds:.1f} s, `{best.contender}`"
            rows.append([HEADLINE[ours.workload.name], f"{ours.seconds:.1f} s", theirs, ratio(best, ours)])
    return table("", ["Work", "pitjoin", "Fastest peer", "Its time over ours"], rows)


def markdown(groups: list[list[Result]]) -> str:
    """`groups` holds the results of each workload, pitjoin's first."""
    ours = [group[0] for group in groups]
    plain = next((result for result in ours if result.workload.name == "windows"), None)
    single = [result for result in ours if len(result.workload.contenders) == 1 and "/" not in result.workload.name]
    drawn = [group for group in groups if group[0].workload.name.startswith("random/")]
    raced = [group for group in groups if len(group[0].workload.contenders) > 1 and group not in drawn]
    start_up = {each.contender: each.seconds for group in groups for each in group if each.workload.name == "tiny"}
    parts = [
        side_by_side("Side by side", raced),
        random_specs(drawn, start_up),
        alone(single, plain),
        by_keys("Each aggregate alone, over 30 days, on the data of `windows`", "aggregate", ours),
        by_keys(
            "Each calendar option, with six aggregates over one window, in turns with a plain `30d`", "calendar", ours
        ),
        by_keys("Each kind of history, with the 18 features of `windows`", "history", ours),
    ]
    return "\n".join(filter(None, parts))
