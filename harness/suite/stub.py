"""The empty kernel that an agent starts from, and the page that tells it what to do."""

import ast
import re
import shlex

from harness.formats import gpumode
from harness.suite.catalog import escaped
from harness.suite.suite import Entry
from harness.values.verdict import shape_name

_STUB = '''\
import torch  # noqa: F401
import triton  # noqa: F401
import triton.language as tl  # noqa: F401


def run({}):
    """Return what `reference` in task.py returns, computed by Triton kernels."""
    raise NotImplementedError
'''
_PAGE = """\
# {name}

{description}

Write `{call}` in `kernel.py`. It must return what `reference` in `task.py` returns, with the same shapes and
dtypes, from the inputs that `make_inputs` gives for {dtype}.

- Do the work in Triton kernels. torch may allocate, view, fill and copy.
- {inplace}
- It is timed on {shapes}, and scored in {metric}. A wrong kernel scores 0.
- It must also be right on `CHECK_SHAPES`, and on signed, large, tiny and constant inputs.
{ranks}
From this folder:

```sh
khone check .    # a verdict, and the reason for it
khone run . --out {out}    # once it is right: tune it
```
"""


def stub(entry: Entry) -> str:
    if entry.task.published.get("format") == gpumode.FORMAT:
        return _STUB.format("data").replace("def run", f"def {gpumode.ENTRY}")
    return _STUB.format(_parameters(entry))


def is_stub(source: str) -> bool:
    """Whether nobody has touched it."""
    return bool(re.fullmatch(re.escape(_STUB).replace(r"\{\}", r"[\w*, ]*"), source))


def instructions(entry: Entry) -> str:
    task = entry.task
    changed = ", ".join(map(str, task.inplace))
    return _PAGE.format(
        name=escaped(task.name),
        description=escaped(task.description),
        call=re.findall(r"def (.*):", stub(entry))[0],
        dtype=escaped(task.dtype),
        inplace=f"Change argument {changed} as the reference does, and no other."
        if changed
        else "Leave the inputs as they are.",
        shapes=", ".join(map(shape_name, entry.work)) or "`GRADER_SHAPES`",
        metric=task.metric,
        ranks=f"- It is called on each of {task.gpus} ranks, with `torch.distributed` set up.\n" * (task.gpus > 1),
        out=shlex.quote(f"../../runs/{task.name}"),
    )


def _parameters(entry: Entry) -> str:
    for node in reversed(entry.tree.body):
        if isinstance(node, ast.FunctionDef) and node.name == "reference" and not node.args.vararg:
            given = node.args.posonlyargs + node.args.args
            return ", ".join(parameter.arg for parameter in given) if not node.args.defaults else "*inputs"
    return "*inputs"
