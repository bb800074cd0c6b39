"""Samplers: what to try next. A new one is a new file here, and one line in `SAMPLERS`."""

from search.evolve.evolution import Evolution
from search.evolve.sampler import Proposal, Sampler, SamplerFactory
from search.evolve.tpe import Tpe
from search.evolve.uniform import Uniform

SAMPLERS: dict[str, SamplerFactory] = {"evolve": Evolution, "tpe": Tpe, "random": Uniform}

__all__ = ["SAMPLERS", "Proposal", "Sampler", "SamplerFactory"]
