"""The best right candidates of one shape."""

from random import Random

from search.record.trial import Trial

SIZE = 8


class Population:
    def __init__(self) -> None:
        self.members: list[Trial] = []
        """The leader, then the others from fastest to slowest."""

    def add(self, trial: Trial) -> None:
        # Only the leader's time was confirmed, so a luckier reading does not displace it.
        leader, *others = [trial, *self.members] if trial.leader else [*self.members, trial]
        self.members = [leader, *sorted(others, key=lambda member: member.cost)[: SIZE - 1]]

    def select(self, random: Random) -> Trial:
        return random.choices(self.members, [0.6**rank for rank in range(len(self.members))])[0]
