"""Launches from a thread, from children, and of kinds that cannot be taken. It ends with status 3."""

import multiprocessing
import sys
import threading

import torch
from shop import odd

device = "cuda" if torch.cuda.is_available() else "cpu"


def in_child():
    x = torch.randn(16, 16, device=device)
    assert torch.allclose(odd.mapped(x), x / 2 + 3)


if __name__ == "__main__":
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join()
    thread = threading.Thread(target=odd.double_, args=[torch.randn(20, 3, 12, device=device)[:, 1]])
    thread.start()
    thread.join()
    weights = torch.randn(3, 32, 48, device=device)
    for rows in (20, 70):
        odd.experts(torch.randn(rows, 32, device=device), weights)
    x = torch.ones(200, device=device)
    print(odd.total(x).item())
    for launch in (odd.by_address, odd.hooked, odd.kept):
        launch(x)
    print("on stderr", file=sys.stderr)
    sys.exit(3 + child.exitcode)
