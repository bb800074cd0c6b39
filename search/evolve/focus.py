"""Where a candidate's time goes, so that trials go there too, and none to a launch that never runs."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, lru_cache

from harness.values.verdict import Launch
from search.ir.errors import NotApplicable
from search.ir.kernel import launched, multiplying
from search.moves.action import Action
from search.record.trial import Trial
from search.sites.sites import Site, sites, sites_by_key

_LEAST_SHARE = 0.01
# The loads of a pipelined product are asynchronous copies, which ignore most hints.
_HINT_BESIDE_DOT = 0.15


class Focus:
    def __init__(
        self, source: str, launches: Sequence[Launch], timed: Sequence[Launch] = (), dead: Collection[str] = ()
    ) -> None:
        """`launches` are the source's own. The shares come from `timed`, a relative's, where it has that kernel.

        The `dead` knobs get none.
        """
        self._source, self._launches, self._dead = source, launches, dead
        times: dict[str, float] = defaultdict(float)
        for launch in timed or launches:
            times[launch.kernel] += launch.latency_us or launch.estimate or 0
        most = max(times.values(), default=0) or 1
        self._of_sites: dict[str, float] = {}
        self._shares = {at.kernel: max(times.get(at.kernel, most) / most, _LEAST_SHARE) for at in launches}

    def of_action(self, action: Action) -> float:
        """From 1, for an edit to the heaviest kernel, to 0 for one that cannot matter."""
        if not self._launches:
            return float(not any(key in self._dead for key in action.knobs))
        shares = [self.of_site(sites_by_key(self._source)[key]) for key in action.knobs]
        return min(shares) if shares else self._of_kernel(action.kernel)

    def of_site(self, site: Site) -> float:
        if site.key in self._dead or (site.kind == "num_stages" and not _has_pipeline(self._source)):
            return 0.0
        is_beside_dot = site.kind == "hint" and site.kernel in multiplying(self._source)
        if site.key not in self._of_sites:
            self._of_sites[site.key] = self._of_launches(site)
        return self._of_sites[site.key] * (_HINT_BESIDE_DOT if is_beside_dot else 1)

    def _of_launches(self, site: Site) -> float:
        if not self._launches:
            return 1.0
        twins = [other for other in sites(self._source) if other.name == site.name]
        # One value may feed several kernels, and is listed under the first.
        owners = {site.kernel} | (self._shares.keys() - {twin.kernel for twin in twins})
        fed = [launch for launch in self._launches if launch.kernel in owners and site.name in launch.constants]
        if not fed:
            return self._of_kernel(site.kernel)
        rungs = [twin for twin in twins if twin.kernel == site.kernel]
        rungs = [rung for rung in rungs if any(self._reaches(rung, launch) for launch in fed)] or rungs
        taken = [rung for rung in rungs if rung.value in (None, *(launch.constants[site.name] for launch in fed))]
        return max(self._shares[launch.kernel] for launch in fed) if site in (taken or rungs) else 0.0

    def _reaches(self, site: Site, launch: Launch) -> bool:
        """False if it is written inside another launch."""
        within = self._calls_at.get(site.line)
        return not within or any(launch.line in lines for lines in within)

    @cached_property
    def _calls_at(self) -> dict[int, list[range]]:
        """For each line, the lines of the launches that it is a part of."""
        found = defaultdict(list)
        for call in (at.call for kernel in launched(self._source) for at in kernel.launches):
            for line in (lines := range(call.lineno, (call.end_lineno or 0) + 1)):
                found[line].append(lines)
        return found

    def _of_kernel(self, name: str) -> float:
        if name in self._shares:
            return self._shares[name]
        try:
            found = launched(self._source)
        except NotApplicable:
            return 1.0
        # A helper counts as much as the kernels that call it.
        callers = [k.name for k in found if any(getattr(n, "id", "") == name for n in k.program.bodies(k.node))]
        return max((self._shares.get(caller, 0.0) for caller in callers), default=0.0)


def is_judged(seed: Trial) -> Callable[[Site], bool]:
    """False for a size in a launch that the gate does not run, such as a backward pass: nothing would check it."""
    focus = Focus(seed.source, seed.launches)
    return lambda site: site.kind not in ("tile", "count") or bool(focus.of_site(site))


@lru_cache(maxsize=256)
def _has_pipeline(source: str) -> bool:
    """A launch's stages act on products and on descriptors alone. A helper from another file may hold either."""
    try:
        found = launched(source)
    except NotApplicable:
        return True
    return not found or any(k.multiplies or k.values("helper", "descriptor_load", "descriptor_store") for k in found)
