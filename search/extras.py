"""Optional dependencies."""

from importlib.util import find_spec

from harness import UsageError


def require(extra: str, feature: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UsageError(f"{feature} needs {missing[0]}; install it with `pip install 'khone[{extra}]'`")
