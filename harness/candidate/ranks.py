"""The ranks of a task for several GPUs, as one of them sees the others.

Every rank is a whole judge, and all get the same requests. The task and the candidate call collectives, so all ranks
must call them in the same order. Wherever a judge's next call depends on its own data or clock, it therefore asks
`RANKS`, which gives every rank the same answer. A refusal needs no agreement: the driver ends the other ranks.

In the judge of a task for one GPU, each question comes straight back.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, HashStore

from harness.candidate.watch import unwatched
from harness.values.seat import ANOTHER_RANK, Seat
from harness.values.verdict import Refusal, Status

# The driver keeps the time, and says what was under way.
_FOREVER = timedelta(days=1)
# A rank that has failed waits so long for the others, which may be in a collective that it will never join.
_PATIENCE = timedelta(seconds=2)


class Ranks:
    def __init__(self) -> None:
        self.rank, self.size = 0, 1
        self._link: Any = None
        self._world: object = None

    def join(self, seat: Seat) -> None:
        """Before this process has touched CUDA. The ranks meet in a file, and listen on the loopback interface only."""
        self.rank, self.size = seat.rank, seat.size
        os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        os.environ.update(RANK=str(seat.rank), LOCAL_RANK=str(seat.device), WORLD_SIZE=str(seat.size))
        if seat.cards and torch.cuda.is_available():
            torch.cuda.set_device(seat.device)
        # NCCL refuses two ranks on one card.
        backend = "cpu:gloo,cuda:nccl" if len(set(seat.cards)) == seat.size else "gloo"
        store = FileStore(seat.meeting, seat.size)
        dist.init_process_group(backend, store=store, rank=seat.rank, world_size=seat.size, timeout=_FOREVER)
        # A group of the judges' own, so that a candidate's stray collective cannot pair with one of theirs.
        self._world, self._link = dist.group.WORLD, dist.new_group(backend="gloo", timeout=_FOREVER)

    def max(self, number: float, patience: timedelta = _FOREVER) -> float:
        if self.size == 1:
            return number
        with unwatched():
            held = torch.tensor([number], dtype=torch.float64, device="cpu")
            try:
                self._link.allreduce([held], dist.ReduceOp.MAX).wait(patience)
            except RuntimeError as error:
                raise Refusal(Status.CRASH, ANOTHER_RANK, retire=True) from error
            return float(held)

    def any(self, flag: object) -> bool:
        return self.max(bool(flag)) > 0

    def all(self, flag: object) -> bool:
        return not self.any(not flag)

    def align_streams(self) -> None:
        """What is queued next on this rank's stream starts once every rank's stream has come this far."""
        if self.size > 1:
            dist.all_reduce(torch.zeros(1, device="cuda", dtype=torch.float32))

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """Every rank leaves the block in the same way, so that all may go on after a refusal."""
        try:
            yield
        except Refusal as refusal:
            try:
                self.max(1, _PATIENCE)
            except Refusal:
                refusal.retire = True
            raise
        if self._world and dist.group.WORLD is not self._world:
            raise Refusal(Status.REJECTED, "it ended the process group, which belongs to its caller", retire=True)
        if self.max(0):
            raise Refusal(Status.CRASH, ANOTHER_RANK)


def pretend_ranks(size: int) -> None:
    """Let host code run on meta tensors as the first of so many ranks. Its collectives do nothing."""
    if dist.is_initialized() and dist.get_world_size() != size:
        dist.destroy_process_group()
    if size > 1 and not dist.is_initialized():
        import torch.distributed._tools.fake_collectives
        import torch.testing._internal.distributed.fake_pg  # noqa: F401

        dist.init_process_group("fake", store=HashStore(), rank=0, world_size=size)


RANKS = Ranks()
