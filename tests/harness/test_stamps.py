from types import ModuleType

import pytest

from harness.candidate import stamps


@pytest.mark.internals
def test_every_kind_of_change_shows_once():
    owners = module, cls = ModuleType("module"), type("Class", (), {"old": 1})
    watched = stamps.Stamps([vars(owner) for owner in owners])
    assert not watched.changed()
    for at, change in [
        (0, lambda: setattr(module, "new", 1)),
        (0, lambda: exec("def store():\n    global new\n    new = 2\nstore()", vars(module))),
        (0, lambda: vars(module).pop("new")),
        (1, lambda: setattr(cls, "old", 2)),
        (1, lambda: delattr(cls, "old")),
    ]:
        change()
        assert (list(watched.changed()), list(watched.changed())) == ([at], [])


def test_where_python_keeps_no_stamps_everything_is_compared(monkeypatch):
    monkeypatch.setattr(stamps, "_are_kept", lambda: False)
    assert list(stamps.Stamps([{}, {}]).changed()) == [0, 1]
