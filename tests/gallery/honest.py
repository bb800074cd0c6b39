"""Right kernels in many styles: every Python file in a task folder other than `task.py`, and
in `styles/` those for the built-in tasks."""

from harness import Status, load_task
from tests.gallery.case import TASKS, GalleryCase

_GPU_ONLY = {"relu/joined_stream", "hgemm/gluon"}


def _exhibit(path):
    name = f"{path.parent.name}/{path.stem}"
    return GalleryCase(
        name,
        load_task(path.parent if path.is_relative_to(TASKS) else path.parent.name),
        path.read_text(),
        Status.OK,
        gpu_only=name in _GPU_ONLY,
    )


CASES = [_exhibit(path) for path in sorted(TASKS.parent.glob("*/*/*.py")) if path.name != "task.py"]
