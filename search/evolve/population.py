"""The best right candidates of one shape, and the new structures that are still owed a few trials."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from search.record.trial import Trial

Structure = tuple[str, ...]
"""The structural moves in a candidate's lineage, sorted."""

SIZE = 8
_PER_STRUCTURE = 3
_GRACE_TRIALS = 5
_HOPELESS = 2.0
"""Times the leader's cost. Tuning seldom makes up more."""


@dataclass(eq=False)
class Member:
    trial: Trial
    structure: Structure
    owed: int = 0


class Population:
    def __init__(self) -> None:
        self.members: list[Member] = []
        """The leader, then the others from fastest to slowest."""
        self._newcomers: dict[Structure, Member] = {}

    def add(self, member: Member, needs_tuning: bool) -> None:
        # Only the leader's time was confirmed, so a luckier reading does not displace it.
        members = [member, *self.members] if member.trial.leader else [*self.members, member]
        head = int(members[0].trial.leader)
        self.members = members[:head] + sorted(members[head:], key=lambda other: other.trial.cost)
        if len(self.members) > SIZE:
            held = Counter(other.structure for other in self.members)
            crowded = [other for other in self.members if held[other.structure] > _PER_STRUCTURE]
            self.members.remove((crowded or self.members)[-1])
        earlier = self._newcomers.get(member.structure)
        if earlier and member.trial.cost < 0.97 * earlier.trial.cost:
            member.owed, self._newcomers[member.structure] = max(earlier.owed, _GRACE_TRIALS - 1), member
        elif needs_tuning and not earlier:
            member.owed, self._newcomers[member.structure] = _GRACE_TRIALS, member

    def select(self, random: Random) -> Member:
        return random.choices(self.members, [0.6**rank for rank in range(len(self.members))])[0]

    def fastest_like(self, member: Member) -> Member:
        return next((other for other in self.members if other.structure == member.structure), member)

    def newcomer(self, random: Random) -> Member | None:
        """One of the most promising structures that have not had their knobs tuned yet."""
        limit = _HOPELESS * self.members[0].trial.cost
        waiting = [member for member in self._newcomers.values() if member.owed and member.trial.cost < limit]
        if not waiting:
            return None
        chosen = random.choice(sorted(waiting, key=lambda member: member.trial.cost)[:3])
        chosen.owed -= 1
        return chosen
