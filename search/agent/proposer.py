"""Asks the agent beside the running search, has it repair what fails, and gives what passes a fair tuning."""

import asyncio
import itertools
from collections import defaultdict
from dataclasses import replace
from random import Random

from harness import Status, Verdict
from harness.source.text import code_in
from search.agent.client import Agent, Reply, without_reasoning, without_secrets
from search.agent.ledger import Entry, Ledger, tokens_in
from search.agent.prompt import Briefing
from search.evolve.recombine import pinned_at_random, resample
from search.evolve.sampler import AGENT, Proposal
from search.loop.loop import Loop
from search.record.trial import Exchange, Trial
from search.sites.sites import with_knobs

_TRYOUT_TRIALS = 10
_TRYOUT_CHANCES = defaultdict(float, tile=1.0, num_warps=0.7, num_stages=0.3, count=0.5)
_LEAST_REPLY_TOKENS = 64


class Proposer:
    def __init__(self, agent: Agent, loop: Loop, ledger: Ledger, briefing: Briefing, random: Random) -> None:
        self.note = ""
        """Why it stopped asking early."""
        self._agent, self._loop, self._ledger, self._briefing, self._random = agent, loop, ledger, briefing, random
        self._unjudged = {entry.call: entry for entry in ledger.entries}
        self._numbers = itertools.count(1 + max(self._unjudged, default=0))
        # A call that was refused outright, for a wrong key or address, cost nothing.
        self._calls = sum(not entry.reply.is_final or bool(entry.reply.completion_tokens) for entry in ledger.entries)
        self._tokens = sum(entry.tokens for entry in ledger.entries)
        loop.recorder.observers += [briefing.observe, self._observe]

    async def cure(self, seed: Trial) -> bool:
        """Ask until a proposal passes on every shape, in place of a seed that failed."""
        # An earlier command may have stopped with its cure on only some of the shapes.
        if earlier := next((first for first in self._loop.leaders.seeds.values() if first.move == AGENT), None):
            trial = await self._loop.replant(Proposal.of(earlier.source, seed.shape, AGENT, [seed]))
            if trial and trial.leader:
                return True
        while self._loop.has_room() and (trial := await self._converse(seed, is_cure=True)):
            if trial.leader:
                return True
        return False

    async def run(self) -> None:
        async def lane() -> None:
            shapes, best = self._loop.harness.survey.timed_shapes, self._loop.leaders.best
            while self._loop.has_room() and await self._converse(best[shapes[self._calls % len(shapes)]]):
                pass

        lanes = [asyncio.create_task(lane()) for _ in range(self._agent.parallel)]
        try:
            await asyncio.gather(*lanes)
        finally:
            for task in lanes:
                task.cancel()
            await asyncio.wait(lanes)

    @property
    def rows_wanted(self) -> int:
        """How many trace rows the calls that are left could use."""
        calls = max(self._agent.calls - self._calls, 0) + len(self._unjudged) + 1
        return calls * (_TRYOUT_TRIALS + len(self._loop.harness.survey.timed_shapes))

    def _observe(self, trial: Trial) -> None:
        self._unjudged.pop(trial.agent_call or 0, None)

    async def _converse(self, parent: Trial, is_cure: bool = False) -> Trial | None:
        """One proposal and its repairs. Returns the last trial, or None if nothing more can be asked."""
        entry = self._unjudged.pop(min(self._unjudged)) if self._unjudged else await self._ask(parent, None, 0)
        trial = None
        while entry and (trial := await self._judge(entry, is_cure)):
            if trial.status in (Status.OK, Status.DUPLICATE) or entry.repairs >= self._agent.repairs:
                break
            entry = await self._ask(parent, trial, entry.repairs + 1)
        return trial

    async def _ask(self, parent: Trial, failed: Trial | None, repairs: int) -> Entry | None:
        agent, prompt = self._agent, without_secrets(self._briefing.prompt(parent, failed))
        if self.note or self._calls >= agent.calls or not self._loop.has_room():
            return None
        allowed = agent.reply_tokens
        if agent.tokens is not None:
            allowed = min(allowed, agent.tokens - self._tokens - tokens_in(prompt))
            if allowed < min(_LEAST_REPLY_TOKENS, agent.reply_tokens):
                self.note = f"The agent was asked no more: another call could pass the cap of {agent.tokens} tokens."
                return None
        # While a call is under way, the most that it could cost counts against the cap.
        self._calls, self._tokens = self._calls + 1, self._tokens + (held := tokens_in(prompt) + allowed)
        try:
            reply = await asyncio.wait_for(agent.client.ask(prompt, allowed), agent.timeout)
        except TimeoutError:
            reply = Reply("", "", status=Status.TIMEOUT, reason=f"it did not answer within {agent.timeout:g} s")
        text, reason, model = map(without_secrets, (reply.text, reply.reason, reply.model))
        reply = replace(reply, text=text, reason=reason[:1_000], model=model)
        before = failed or parent
        entry = Entry(next(self._numbers), parent.shape, before.trial, before.generation + 1, repairs, prompt, reply)
        self._ledger.add(entry)
        self._tokens += entry.tokens - held
        if reply.is_final:
            self.note = f"The agent was asked no more: {reply.reason}"
        return entry

    async def _judge(self, entry: Entry, is_cure: bool) -> Trial | None:
        """The proposal's trial, or the best of its tunings. None if the run has no room."""
        reply, loop = entry.reply, self._loop
        said = Exchange(entry.call, entry.prompt, reply.text, reply.model, reply.prompt_tokens, reply.completion_tokens)
        # A kill may have come between a reply and the rows before it reaching the disk.
        parent = entry.parent if entry.parent < loop.recorder.count else 0
        proposal = Proposal(code_in(without_reasoning(reply.text)), entry.shape, AGENT, (parent,), entry.generation)
        if reply.status is not Status.OK or not proposal.source.strip():
            status = Status.COMPILE_ERROR if reply.status is Status.OK else reply.status
            return await loop.offer(
                proposal, said, Verdict(status, f"the agent gave no kernel: {reply.reason or 'it said nothing'}")
            )
        if is_cure:
            return await loop.replant(proposal, said)
        trial = await loop.offer(proposal, said)
        if not trial or trial.status not in (Status.OK, Status.OUT_OF_RESOURCES):
            return trial
        return await self._try_out(trial)

    async def _try_out(self, proposed: Trial) -> Trial:
        """A good idea may come with bad tile sizes, or with tiles too large to run at all."""
        loop, sources = self._loop, dict.fromkeys(self._retuned(proposed.source) for _ in range(_TRYOUT_TRIALS))
        tunings = [Proposal.of(at, proposed.shape, "resample", [proposed]) for at in sources if at != proposed.source]
        trials = [proposed, *filter(None, await asyncio.gather(*map(loop.offer, tunings)))]
        best = min((trial for trial in trials if trial.status is Status.OK), key=lambda at: at.cost, default=proposed)
        others = [shape for shape in loop.leaders.best if shape != best.shape and best.status is Status.OK]
        await asyncio.gather(*(loop.offer(Proposal.of(best.source, shape, "migrate", [best])) for shape in others))
        return best

    def _retuned(self, source: str) -> str:
        source = pinned_at_random(source, self._random)
        return with_knobs(source, resample(source, self._random, _TRYOUT_CHANCES, space=self._loop.space))
