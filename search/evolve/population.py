"""The best right candidates of one shape, and the other structures that are owed a few trials."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from search.record.trial import Trial

Structure = tuple[str, ...]
"""The structural moves in a candidate's lineage, sorted."""

SIZE = 8
_PER_STRUCTURE = 3
_GRACE_TRIALS = 5
HOPELESS = 2.0
"""Times the leader's cost. Tuning seldom makes up more."""
_STALLED_TURNS, _GAIN = 24, 0.99
_KEENNESS = 6
"""A rival at 1.2 times the leader's cost gets a third as many turns without a gain, and one at 1.5 a tenth."""


@dataclass(eq=False)
class Member:
    trial: Trial
    structure: Structure
    owed: int = 0

    @property
    def family(self) -> frozenset[str]:
        """Structures with the same knobs are tuned as one."""
        return frozenset(self.trial.knobs)


class Population:
    def __init__(self) -> None:
        self.members: list[Member] = []
        """The leader, then the others from fastest to slowest."""
        self._newcomers: dict[Structure, Member] = {}
        self._fastest: dict[frozenset[str], Member] = {}
        self._turns_since_gain: Counter[frozenset[str]] = Counter()

    def add(self, member: Member, needs_tuning: bool) -> None:
        # Only the leader's time was confirmed, so a luckier reading does not displace it.
        members = [member, *self.members] if member.trial.leader else [*self.members, member]
        head = int(members[0].trial.leader)
        self.members = members[:head] + sorted(members[head:], key=lambda other: other.trial.cost)
        if len(self.members) > SIZE:
            held = Counter(other.structure for other in self.members)
            crowded = [other for other in self.members if held[other.structure] > _PER_STRUCTURE]
            self.members.remove((crowded or self.members)[-1])
        fastest = self._fastest.setdefault(member.family, member)
        if member.trial.cost < _GAIN * fastest.trial.cost:
            self._fastest[member.family], self._turns_since_gain[member.family] = member, 0
        earlier = self._newcomers.get(member.structure)
        if earlier and member.trial.cost < 0.97 * earlier.trial.cost:
            member.owed, self._newcomers[member.structure] = max(earlier.owed, _GRACE_TRIALS - 1), member
        elif needs_tuning and not earlier:
            member.owed, self._newcomers[member.structure] = _GRACE_TRIALS, member

    def select(self, random: Random) -> Member:
        return random.choices(self.members, [0.6**rank for rank in range(len(self.members))])[0]

    def count_turn(self, parent: Member) -> None:
        self._turns_since_gain[parent.family] += 1

    def rival(self) -> Member | None:
        """Once the leader's family has stalled: the fastest of another, which tuning may yet take past it."""
        leader, turns = self.members[0], self._turns_since_gain
        if turns[leader.family] < _STALLED_TURNS:
            return None
        chosen = min(
            self._fastest.values(),
            key=lambda at: (1 + turns[at.family]) * (at.trial.cost / leader.trial.cost) ** _KEENNESS,
        )
        return chosen if chosen.family != leader.family else None

    def fastest_like(self, member: Member) -> Member:
        return next((other for other in self.members if other.structure == member.structure), member)

    def newcomer(self, random: Random) -> Member | None:
        """One of the most promising structures that have not had their knobs tuned yet."""
        limit = HOPELESS * self.members[0].trial.cost
        waiting = [member for member in self._newcomers.values() if member.owed and member.trial.cost < limit]
        if not waiting:
            return None
        chosen = random.choice(sorted(waiting, key=lambda member: member.trial.cost)[:3])
        chosen.owed -= 1
        return chosen
