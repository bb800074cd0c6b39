"""All that a run is given besides its task and its seed: its settings, and where and with what it runs."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic

from harness import Task, UsageError
from harness.values.verdict import shape_name
from search.agent import Agent
from search.evolve import SamplerFactory
from search.profiles.profile import Profile
from search.profiles.settings import Settings


@dataclass(frozen=True)
class Options(Settings):
    """Only the settings go into the run's profile. An address or an agent's command may hold a key."""

    out: Path
    began: float = field(default_factory=monotonic)
    origin: Path | None = None
    """The seed's file, for `khone export --patch`."""
    profile: Profile = field(default_factory=Profile)
    """For its other sections. Its `run` section is for whoever fills in the settings."""
    own_sampler: SamplerFactory | None = None
    """In place of the one that is named."""
    agent: Agent | None = None
    gpus: tuple[int, ...] = ()
    cluster: str | None = None
    storage: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpus and self.cluster:
            raise UsageError("--gpus names this machine's cards, and --cluster uses other machines; choose one")

    @property
    def uses_cccl(self) -> bool:
        return super().uses_cccl and not (self.own_sampler and self.priors == "auto")

    @property
    def drafts_beside_seed(self) -> bool:
        return super().drafts_beside_seed and not self.own_sampler

    def resolved_profile(self, task: Task) -> Profile:
        """What repeats the search, from any folder."""
        resolved = replace(
            self,
            warm_start=[str(Path(folder).resolve()) for folder in self.warm_start],
            entry=task.entry,
            shapes=list(map(str, task.ranges)) or list(map(shape_name, task.shapes)),
            tolerance=task.leniency.tolerance,
            waive=task.leniency.waived,
        )
        return replace(self.profile, run=resolved.section())
