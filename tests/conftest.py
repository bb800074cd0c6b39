import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from harness.workers.environment import has_cuda_driver
from search.profiles.settings import Settings

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
gc.set_threshold(20_000)  # As the command does.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cuda_driver():
        pytest.skip("needs a CUDA card")


@pytest.fixture(scope="module", autouse=True)
def no_drafts(request):
    """As in `tests.support.start`, for the runs that a test makes in its own process."""
    with pytest.MonkeyPatch.context() as patch:
        if not getattr(request.module, "WANTS_DRAFTS", False):
            patch.setattr(Settings, "drafts_beside_seed", False)
        yield


@pytest.fixture(scope="session", autouse=True)
def own_triton_cache(tmp_path_factory):
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
