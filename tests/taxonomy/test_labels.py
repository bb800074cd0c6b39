import pytest

import taxonomy


def test_ids_follow_the_vocabulary():
    assert (len(taxonomy.VOCAB_L1), len(taxonomy.VOCAB_L2), len(taxonomy.ATTRIBUTE_FLAGS)) == (12, 73, 8)
    assert [taxonomy.L2_TO_ID[label] for label in taxonomy.VOCAB_L2] == list(range(73))
    assert all(label in taxonomy.TAXONOMY[parent] for label, parent in taxonomy.L2_PARENT_L1.items())


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("rmsnorm", ["normalization_rmsnorm"]),
        ("kernels/fused_gelu.py", ["activation_gelu"]),
        ("Matmul_ReLU", ["matmul_gemm", "activation_relu"]),
        ("nothing_known", ["other_misc"]),
    ],
)
def test_names(name, labels):
    assert [l2 for _, l2 in taxonomy.parse_l2_sequence(name)] == labels
    assert taxonomy.infer_from_filename(name) == taxonomy.L2_PARENT_L1[labels[0]]


def test_flags_come_from_instructions():
    assert taxonomy.flags_from_ptx("st.global.b32 [%rd1], %r1;") == []
    assert set(taxonomy.flags_from_ptx("@%p1 st.global.v4.b32 [%rd1], {};")) == {"masked", "vectorized_store"}
