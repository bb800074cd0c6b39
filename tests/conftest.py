import os

import pytest
from hypothesis import HealthCheck, settings

from harness.workers.environment import has_cuda_driver

settings.register_profile(
    "quick", derandomize=True, max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_cuda_driver():
        pytest.skip("needs a CUDA card")


@pytest.fixture(scope="session", autouse=True)
def own_triton_cache(tmp_path_factory):
    os.environ["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
