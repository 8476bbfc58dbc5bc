"""Which relations of a program rest on the request, and which only on the sources."""

from collections.abc import Iterable

from pitjoin.planning.plan import SCORED
from pitjoin.planning.steps import Lookup, Program, Publish, Relation, Step, Subprogram, reads


class Dependencies:
    def __init__(self, program: Program) -> None:
        self._program, self._shared = program, dict[str, Relation]()
        self.per_request = {SCORED}
        """The names of the relations that must be made anew for each request."""
        for step in (*program.prelude, *program.steps):
            if isinstance(step, Publish) or (isinstance(step, Relation) and self.per_request & set(reads(step))):
                self.per_request.add(step.name)
            elif isinstance(step, Relation):
                self._shared[step.name] = step

    def is_shared(self, step: Step) -> bool:
        """Whether it makes a relation that is the same for every request."""
        return isinstance(step, Relation) and step.name in self._shared

    @property
    def indexable(self) -> list[Lookup]:
        """The lookups that a request runs on facts which are the same for every request."""
        own = [step for step in (*self._program.prelude, *self._program.steps) if not self.is_shared(step)]
        inner = [inner for step in own if isinstance(step, Subprogram) for inner in step.program.steps]
        return [step for step in (*own, *inner) if isinstance(step, Lookup) and step.source not in self.per_request]

    def under(self, relations: Iterable[str]) -> set[str]:
        """These relations, and all that the shared ones among them are made from, down to the sources."""
        found = set(relations)
        for name, step in reversed(self._shared.items()):
            found.update(reads(step) if name in found else ())
        return found

    def steps_for(self, relations: Iterable[str]) -> list[Relation]:
        """The shared steps that make these relations, in order."""
        needed = self.under(relations)
        return [step for name, step in self._shared.items() if name in needed]
