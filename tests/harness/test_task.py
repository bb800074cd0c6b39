import shutil

import pytest

from harness import UsageError, load_task
from tests.support import RELU

VALID = 'name = "t"\nmetric = "GB/s"\ndtype = "bf16"\n'


def load(folder, toml):
    shutil.copytree(RELU, folder, dirs_exist_ok=True)
    (folder / "task.toml").write_bytes(toml.encode())
    return load_task(folder)


def test_a_windows_file_reads_as_a_clean_one(tmp_path):
    assert load(tmp_path, "\ufeff" + VALID.replace("\n", "\r\n")) == load(tmp_path, VALID)
    assert load(tmp_path, VALID).dtype == "bfloat16"


@pytest.mark.parametrize(
    ("toml", "says"),
    [
        (VALID + "tolerence = 0.1", "unknown key 'tolerence'"),
        (VALID + "tolerance = 2", "below 1"),
        (VALID + "tolerance = nan", "below 1"),
        (VALID + 'inplace = ["x"]', "positions"),
        (VALID + "gpus = true", "gpus must be"),
        (VALID + 'product_dtype = "float"', "product_dtype names an 8-bit type"),
        (VALID + "cuda_graph = 1", "cuda_graph must be of type bool"),
        (VALID.replace("GB/s", "ms"), "GB/s"),
        (VALID.replace('"t"', '"../t"'), "folder's name"),
        ('name = "t"', "missing metric and dtype"),
        ("name = ", "task.toml"),
        (VALID.replace("dtype = ", "dtype =\xa0"), "line 3 has a no-break space"),
    ],
)
def test_a_bad_task_file_names_its_cause(tmp_path, toml, says):
    with pytest.raises(UsageError, match=says):
        load(tmp_path, toml)
