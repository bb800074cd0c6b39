"""An agent as one more move: it proposes, and the loop dedups, gates and tunes each proposal."""

from search.agent.command import Command
from search.agent.endpoint import Endpoint
from search.agent.voice import Agent, Reply, Voice

__all__ = ["Agent", "Command", "Endpoint", "Reply", "Voice"]
