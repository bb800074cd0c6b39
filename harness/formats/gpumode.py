"""GPU MODE: a folder with `task.yml`, whose `files` hold `generate_input`, `ref_kernel` and `check_implementation`."""

import math
import re
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.formats.folder import MAX_CASES, Published, numbered, task_code, text_of
from harness.source.text import pasting_hint, read_source

FILE, FORMAT, ENTRY = "task.yml", "gpumode", "custom_kernel"
PLAIN_SUBMISSION = f"from reference import ref_kernel\n\n\ndef {ENTRY}(data):\n    return ref_kernel(data)\n"
_NOT_MODULES = ("eval.py", "submission.py")


def read(folder: Path) -> Published:
    import yaml

    text = text_of(path := folder / FILE)
    try:
        return _published(folder, yaml.safe_load(text))
    except UsageError:
        raise
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not YAML: {error}{pasting_hint(text.encode())}") from error
    except KeyError as error:
        raise UsageError(f"{path} lacks {error}") from error
    except (TypeError, AttributeError) as error:
        raise UsageError(f"{path} has a field of the wrong kind ({error})") from error


def _published(folder: Path, task: dict[str, Any]) -> Published:
    path = folder / FILE
    if task.get("multi_gpu") or task.get("lang", "py") != "py":
        raise UsageError(f"{path} is unsupported: khone takes GPU MODE's problems in Python for one GPU")
    listed = task.get("files") or [{"name": at.name, "source": at.name} for at in sorted(folder.glob("*.py"))]
    wanted = [at for at in listed if at["name"].endswith(".py") and at["name"] not in _NOT_MODULES]
    modules = {at["name"].removesuffix(".py"): read_source(folder / at["source"]) for at in wanted}
    if "reference" not in modules:
        raise UsageError(f"{path} lists no reference.py among its files")
    tests, benchmarks = ([_unseeded(case) for case in task[key] or ()] for key in ("tests", "benchmarks"))
    if not (tests and benchmarks) or len(tests) + len(benchmarks) > MAX_CASES:
        raise UsageError(f"{path} must have tests and benchmarks, and at most {MAX_CASES} in all")
    cases = {repr(sorted(case.items())): case for case in (*benchmarks, *tests)}
    axes = [name for name in benchmarks[0] if all(type(case.get(name)) is int for case in cases.values())]
    axes = [name for name in axes if all(case[name] > 0 for case in cases.values())]
    shapes = numbered([tuple(case[name] for name in axes) or (1,) for case in cases.values()])
    by_shape = dict(sorted(zip(shapes, cases.values(), strict=True), key=lambda pair: math.prod(pair[0])))
    timed = [shape for shape, case in by_shape.items() if case in benchmarks]
    name = re.sub(r"[^\w.-]|^\.", "_", folder.resolve().name)
    constants = {
        "PUBLISHED": {"format": FORMAT, "name": name, "shapes": timed, "modules": modules},
        "GRADER_SHAPES": timed,
        "CHECK_SHAPES": [shape for shape, case in by_shape.items() if case in tests],
        "_AXES": axes,
        "_CASES": by_shape,
    }
    dtype = next((at for at in ("bfloat16", "float16") if f"torch.{at}" in modules["reference"]), "float32")
    description = " ".join(str(task.get("description") or name).strip().partition("\n\n")[0].split())
    fields = {"name": name, "metric": "GB/s", "dtype": dtype, "description": description, "keywords": [name]}
    return Published(fields, task_code("gpumode_task", constants), next(folder.glob("submission.py"), None))


def _unseeded(case: dict[str, Any]) -> dict[str, Any]:
    """Each call draws a seed that no kernel could know."""
    return {name: None if name == "seed" else value for name, value in case.items()}
