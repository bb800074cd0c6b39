"""SOL-ExecBench and FlashInfer-Bench: a folder with `definition.json` and `workload.jsonl`."""

import ast
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.formats.folder import MAX_CASES, Published, numbered, task_code, text_of
from harness.source.text import inspect_source, pasting_hint

FILE, FORMAT = "definition.json", "definition"
_CHECKED = 3
_PRODUCTS = re.compile(r"\b(matmul|b?mm|addmm|einsum|linear|conv\w*\dd|\w*attention)\(|\S @ \w")
_SOL = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99, "max_error_cap": None}
# FlashInfer-Bench passes an element that is within either bound, and asks that of all.
_FLASHINFER = _SOL | {"required_matched_ratio": 1.0, "either": True}


def read(folder: Path) -> Published:
    path = folder / FILE
    definition = _json(text_of(path), str(path))
    try:
        return _published(folder, definition)
    except UsageError:
        raise
    except KeyError as error:
        raise UsageError(f"{path} or one of its workloads lacks {error}") from error
    except (TypeError, AttributeError, ValueError) as error:
        raise UsageError(f"{path} or one of its workloads has a field of the wrong kind ({error})") from error


def with_destinations(code: str) -> str:
    """For a solution that is handed its outputs, after its inputs."""
    return f"{code}\n\n{task_code('destinations', {})}"


def _published(folder: Path, definition: dict[str, Any]) -> Published:
    inputs, outputs, axes = (dict(definition[key]) for key in ("inputs", "outputs", "axes"))
    variables = [name for name, axis in axes.items() if axis["type"] == "var"]
    cases: dict[str, dict[str, Any]] = {}
    for case in _workloads(folder, variables, inputs):
        # Workloads that differ only in their bounds are one case, which must meet them all.
        same = cases.setdefault(json.dumps([case["axes"], case["inputs"]]), case | {"bounds": []})
        same["bounds"] += [case["bounds"]] * (case["bounds"] not in same["bounds"])
    ordered = sorted(cases.values(), key=lambda case: math.prod(case["axes"]))
    shapes = numbered([tuple(case["axes"]) or (1,) for case in ordered])
    tensors = [tensor for tensor in (*inputs.values(), *outputs.values()) if tensor["shape"] is not None]
    dtypes = {tensor["dtype"] for tensor in tensors}
    source = _as_reference(definition["reference"], folder / FILE)
    # Where indices decide the work, it cannot be counted without data.
    is_product = bool(_PRODUCTS.search(source)) and not dtypes & {"int32", "int64"}
    name = str(definition.get("name") or folder.resolve().name)
    about = {"format": FORMAT, "name": name, "inputs": list(inputs), "outputs": list(outputs)}
    constants = {
        "PUBLISHED": about | {"shapes": shapes},
        "GRADER_SHAPES": shapes,
        "CHECK_SHAPES": shapes[:_CHECKED],
        "_AXES": {at: axis.get("value", axis.get("expression")) for at, axis in axes.items()},
        "_TENSORS": {at: (own["shape"], own["dtype"]) for at, own in (outputs | inputs).items()},
        "_WORKLOADS": {shape: (case["inputs"], case["bounds"]) for shape, case in zip(shapes, ordered, strict=True)},
        "_CUSTOM": definition.get("custom_inputs_entrypoint"),
        "_COUNTS_FLOPS": is_product,
    }
    fields = {
        "name": re.sub(r"[^\w.-]|^\.", "_", name),
        "metric": "TFLOP/s" if is_product else "GB/s",
        "dtype": next((at for at in ("bfloat16", "float16", "float32", "float64") if at in dtypes), "float32"),
        "description": " ".join(str(definition.get("description") or name).split()),
        "keywords": [str(definition.get("op_type") or name)],
    }
    # With one such operand, the other's type decides the product's rate.
    float8s = [at["dtype"] for at in inputs.values() if at["dtype"].startswith("float8")]
    if is_product and len(float8s) > 1:
        fields["product_dtype"] = float8s[0]
    solutions = [*folder.glob("solution.json"), *sorted(folder.glob("solution*.json")), *folder.glob("kernel.py")]
    return Published(fields, f"{source}\n\n\n{task_code('definition_task', constants)}", next(iter(solutions), None))


def _workloads(folder: Path, variables: list[str], inputs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    path = folder / "workload.jsonl"
    lines = [(number, line) for number, line in enumerate(text_of(path).split("\n"), 1) if line.strip()]
    if not 0 < len(lines) <= MAX_CASES:
        raise UsageError(f"{path} has {len(lines)} workloads, and must have from 1 to {MAX_CASES}")
    for number, line in lines:
        where = f"{path}, line {number}"
        row = _json(line, where)
        # FlashInfer-Bench keeps each workload inside a trace.
        workload = row.get("workload") or row
        sizes = [(workload.get("axes") or {}).get(name) for name in variables]
        if wrong := [name for name, size in zip(variables, sizes, strict=True) if type(size) is not int or size < 0]:
            raise UsageError(f"{where}: give the axis {wrong[0]} a whole number")
        given = {name: _input(own, folder, where) for name, own in (workload.get("inputs") or {}).items()}
        bounds = (_SOL if workload is row else _FLASHINFER) | (workload.get("tolerance") or {})
        if not all(at is None or (isinstance(at, int | float) and math.isfinite(at)) for at in bounds.values()):
            raise UsageError(f"{where}: a tolerance must be a finite number")
        yield {"axes": sizes, "inputs": {name: given[name] for name in inputs if given.get(name)}, "bounds": bounds}


def _input(described: dict[str, Any], folder: Path, where: str) -> tuple[Any, ...]:
    """Nothing for a random one."""
    match described:
        case {"type": "random"}:
            return ()
        case {"type": "scalar", "value": bool() | int() | float() as value}:
            return "scalar", json.dumps(value)
        case {"type": "custom"}:
            return ("custom",)
        case {"type": "safetensors", "path": str(name), "tensor_key": str(key)}:
            # The path is from the root of a dataset, which may lie above the folder or have been left out.
            parts, here = Path(name).parts, folder.resolve()
            tries = (root.joinpath(*parts[skipped:]) for skipped in range(len(parts)) for root in (here, *here.parents))
            if found := next((path for path in tries if path.is_file()), None):
                return "safetensors", str(found), key
            raise UsageError(f"{where}: cannot find {name} in {folder} or above it")
    raise UsageError(f"{where}: {json.dumps(described)[:200]} is no random, scalar, safetensors or custom input")


def _as_reference(source: str, path: Path) -> str:
    """With `run` called `reference`, since `run` is the solution's name."""
    if refused := inspect_source(source):
        raise UsageError(f"{path}: in its reference, {refused.reason}")
    tree = ast.parse(source)
    if not any(isinstance(node, ast.FunctionDef) and node.name == "run" for node in tree.body):
        raise UsageError(f"{path}: its reference must define `run`")
    lines = [line.encode() for line in re.split(r"\r\n?|\n", source)]
    for node in sorted((at for at in ast.walk(tree) if getattr(at, "id", "") == "run"), key=_place, reverse=True):
        line, column = _place(node)
        lines[line] = lines[line][:column] + b"reference" + lines[line][column + len("run") :]
    return re.sub(r"(?m)^def\s+run\b", "def reference", b"\n".join(lines).decode()).rstrip()


def _place(node: Any) -> tuple[int, int]:
    return node.lineno - 1, node.col_offset


def _json(text: str, where: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{where} is not JSON: {error}{pasting_hint(text.encode())}") from error
    if not isinstance(value, dict):
        raise UsageError(f"{where} must be a JSON object")
    return value
