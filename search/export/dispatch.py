"""Writes the function that gives each call of an export its winner, or None for the seed.

`torch.compile` traces it. All of a winner's sizes are therefore one test, joined by `&`: each test that can fail by
itself would cost a graph.
"""

import itertools
import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass

from harness.source.lookups import looked_up_once
from harness.values.probe import AS_BUILT, EVAL, PICKER, TRAIN, Operand
from search.export.domain import Domain
from search.rewrite.editor import indented

_WIDTH = 120
_STEP = "    "

_CARD = '''{cards} = {{}}


def {is_card}(device, known):
    """Whether the winners were tested on this kind of card."""
    if device not in known:
        is_same = device.type == "cuda" and not torch.version.hip
        is_same = is_same and torch.cuda.get_device_capability(device) == {capability}{sms}
        known[device] = is_same{interpreter}
    return known[device]'''

_WEIGHT = """def {is_weight}(tensor, dtype, shape, strides, device, compiling):
    is_alike = type(tensor) in {tensors} and tensor.dtype is dtype and tensor.device == device
    is_alike = is_alike and tensor.shape == shape and tensor.stride() == strides
    return is_alike and (compiling or tensor.data_ptr() % 16 == 0)"""


@dataclass(frozen=True)
class Platform:
    capability: int
    sms: int
    is_interpreted: bool
    """Whether the winners were tested on Triton's interpreter, which takes tensors on the CPU."""
    triton_version: str = ""


@dataclass(frozen=True)
class Choice:
    domain: Domain
    winner: str
    """An expression for a function of the entry point's parameters."""
    note: str
    counts_sms: bool
    """Whether its grid is made for the card's number of SMs."""
    tests: tuple[str, ...] = ()
    """Beyond those of its domain."""


def unguarded_picker(name: str, parameters: Sequence[str], winner: str) -> str:
    return f"def {name}({', '.join(parameters)}):\n{_STEP}return {winner}"


def picker(
    name: str, parameters: Sequence[str], choices: Sequence[Choice], platform: Platform, fresh: Callable[[str], str]
) -> str:
    """The first choice whose domain holds the call wins."""
    assert name.startswith(PICKER)
    names = {word: fresh(f"_{word.upper()}") for word in ("cards", "tensors")}
    names |= {word: fresh(f"_{word}") for word in ("is_card", "is_weight")}
    writer = _Writer(names, parameters)
    blocks = [
        writer.block(tests, list(group))
        for tests, group in itertools.groupby(choices, lambda at: (*writer.tests(at.domain), *at.tests))
    ]
    body = [
        '"""The winner that was tested on calls like this one. Any other call gets None, and runs the seed."""',
        f"{writer.compiling} = torch.compiler.is_compiling()",
        "try:",
        *(indented(block, _STEP) for block in blocks),
        "except Exception:  # An argument of a kind that was never tested.",
        f"{_STEP}pass",
        "return None",
    ]
    interpreter = ' or device.type == "cpu"' * platform.is_interpreted
    sms = f"is_same = is_same and torch.cuda.get_device_properties(device).multi_processor_count == {platform.sms}"
    sms = f"\n{2 * _STEP}{sms}" * any(choice.counts_sms for choice in choices)
    parts = [
        f"{names['tensors']} = (torch.Tensor, torch.nn.Parameter)\n"
        + _CARD.format(**names, capability=divmod(platform.capability, 10), sms=sms, interpreter=interpreter),
        *[_WEIGHT.format(**names)] * any(choice.domain.signature.weights for choice in choices),
        f"def {name}({', '.join(parameters)}):\n" + indented("\n".join(body), _STEP),
    ]
    return "\n\n\n".join(parts)


class _Writer:
    def __init__(self, names: dict[str, str], parameters: Sequence[str]) -> None:
        self._names, self._parameters = names, parameters
        self.compiling = self._local("compiling")

    def tests(self, domain: Domain) -> Iterator[str]:
        """All but the sizes and the modes."""
        call, names, compiling = domain.signature, self._names, self.compiling
        yield from call.tests
        yield from (f"{path} == {text}" for path, text in domain.values.items())
        for at in call.operands:
            kind, twin = f"type({at.path}) in {names['tensors']} and {at.path}.dtype is {at.dtype}", _twin(domain, at)
            sizes = f"{at.path}.shape == {twin.path}.shape" if twin else f"{at.path}.dim() == {at.rank}"
            yield f"{kind} and {sizes}" + f" and {at.path}.is_contiguous()" * at.is_contiguous
        device, (first, *others) = self._local("device"), (f"{at.path}.device" for at in call.operands)
        yield f"{names['is_card']}({device} := {first}, {{}} if {compiling} else {names['cards']})"
        yield from [" == ".join([device, *others])] * bool(others)
        yield from self._memory_tests(call.operands)
        if call.heeds_autocast or not domain.adds_no_torch:
            yield 'not torch.is_autocast_enabled("cuda")'
            # Triton launches on the current GPU. A kernel in torch's place lies outside the seed's own choice of that.
            yield f"({compiling} or {device}.index is None or {device}.index == torch.cuda.current_device())"
        yield from call.state
        yield from (f"{names['is_weight']}({path}, {layout}, {device}, {compiling})" for path, layout in call.weights)

    def block(self, tests: Sequence[str], choices: Sequence[Choice]) -> str:
        lines, names = [], dict[str, str]()
        operands, twins = choices[0].domain.signature.operands, []
        for operand in (at for at in operands if at.rank):
            if _twin(choices[0].domain, operand):
                twins.append(f"{operand.path}.shape[")
                continue
            stem = "_".join(re.findall(r"\w+", operand.path, re.ASCII))
            sizes = [self._local(f"{stem}_{axis}", names.values()) for axis in range(operand.rank)]
            names |= {f"{operand.path}.shape[{axis}]": size for axis, size in enumerate(sizes)}
            lines.append(f"{', '.join(sizes) if operand.rank > 1 else f'({sizes[0]},)'} = {operand.path}.shape")
        if flags := choices[0].domain.signature.training:
            lines.append(f"{self._local('training')} = {_bracketed([f'{path}.training' for path in flags], '[]')}")
        for choice in choices:
            terms = [
                term for at in choice.domain.rules if not at.path.startswith(tuple(twins)) for term in at.terms(names)
            ]
            if choice.domain.compiled and terms:
                terms = [_joined([f"({term})" for term in terms], "&")]
            conditions = [*self._modes(choice.domain), *terms]
            lines += [
                f"if {_joined(conditions or ['True'], 'and')}:",
                f"{_STEP}return {choice.winner}  # {choice.note}",
            ]
        tests = list(looked_up_once(tests, " ".join([*self._parameters, *lines])))
        return f"if {_joined(tests, 'and', always=True)}:\n" + indented("\n".join(lines), _STEP)

    def _memory_tests(self, operands: Sequence[Operand]) -> Iterator[str]:
        """A trace has no addresses. A winner that needs them for more than speed is never traced."""
        aligned = [f"{at.path}.data_ptr()" for at in operands if not at.misalignment]
        tests = (
            [f"({' | '.join(aligned)}) % 16 == 0" if len(aligned) > 1 else f"{aligned[0]} % 16 == 0"] if aligned else []
        )
        tests += [f"{at.path}.data_ptr() % 16 == {at.misalignment}" for at in operands if at.misalignment]
        for a, b in itertools.combinations(operands, 2):
            if (a.is_written or b.is_written) and a.storage != b.storage:
                yield f"{a.path} is not {b.path}"
                tests.append(f"{a.path}.untyped_storage() is not {b.path}.untyped_storage()")
        yield from (f"({self.compiling} or {test})" for test in tests)

    def _modes(self, domain: Domain) -> Iterator[str]:
        call = domain.signature
        if not domain.compiled:
            yield f"not {self.compiling}"
        if not domain.in_graphs:
            yield "not torch.cuda.is_current_stream_capturing()"
        if not domain.gradients:
            paths = [at.path for at in call.operands] + [path for path, _ in call.weights if "._parameters[" in path]
            yield f"not (torch.is_grad_enabled() and {_joined([f'{at}.requires_grad' for at in paths], 'or', True)})"
        if call.training:
            flags, built = self._local("training"), list(call.training.values())
            tests = {AS_BUILT: f"all({flags})" if all(built) else f"{flags} == {built}"}
            tests |= {TRAIN: f"all({flags})", EVAL: f"not any({flags})"}
            yield f"({' or '.join(dict.fromkeys(tests[mode] for mode in domain.modes))})"

    def _local(self, name: str, taken: Container[str] = ()) -> str:
        while name in self._parameters or name in taken or not name.isidentifier():
            name = f"_{name}"
        return name


def _twin(domain: Domain, operand: Operand) -> Operand | None:
    """An earlier tensor that had this one's shape in every call. One comparison then stands for all its sizes."""

    def sizes(of: Operand) -> list[int | None]:
        return [
            call.numbers.get(f"{of.path}.shape[{axis}]") for call in domain.tested.values() for axis in range(of.rank)
        ]

    earlier = itertools.takewhile(lambda at: at != operand, domain.signature.operands)
    return next((at for at in earlier if None not in sizes(at) and sizes(at) == sizes(operand)), None)


def _joined(terms: Sequence[str], operator: str, always: bool = False) -> str:
    """On one line if that is short. `always` brackets it either way, unless it is a lone term."""
    line = f" {operator} ".join(terms)
    if len(terms) == 1 or (len(line) < _WIDTH - 20 and "\n" not in line):
        return f"({line})" if always and len(terms) > 1 and operator == "or" else line
    return "(\n" + indented(f"\n{operator} ".join(terms), _STEP) + "\n)"


def _bracketed(items: Sequence[str], brackets: str) -> str:
    line = ", ".join(items)
    return (
        brackets[0]
        + (line if len(line) < _WIDTH - 30 else "\n" + "".join(f"{_STEP}{at},\n" for at in items))
        + brackets[1]
    )
