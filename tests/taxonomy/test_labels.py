import re

import pytest
import torch
import torch.nn.functional as F

import taxonomy
from harness.check.operators import operators_of
from taxonomy.vocabulary import KERNELBENCH_LEVEL1
from tests.support import ROOT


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
        ("1_Conv2D_ReLU_BiasAdd", ["conv_conv2d_standard", "activation_relu", "elementwise_bias_add"]),
        ("C:\\level1\\5_Matrix_scalar_multiplication.py", ["elementwise_scalar_multiplication"]),
        ("19_mine", ["other_misc"]),
        ("relu_kernel", ["activation_relu"]),
        ("embedding_lookup", ["memory_movement_embedding"]),
        ("swiglu", ["activation_swish"]),
        ("cutlass_grouped_gemm", ["matmul_bmm"]),
        ("", ["other_misc"]),
        ("nothing_known", ["other_misc"]),
    ],
)
def test_names(name, labels):
    assert [l2 for _, l2 in taxonomy.parse_l2_sequence(name)] == labels
    assert taxonomy.infer_from_filename(name) == taxonomy.L2_PARENT_L1[labels[0]]


def test_flags_come_from_instructions():
    assert taxonomy.flags_from_ptx("st.global.b32 [%rd1], %r1;") == []
    assert set(taxonomy.flags_from_ptx("@%p1 st.global.v4.b32 [%rd1], {};")) == {"masked", "vectorized_store"}


def test_every_kernelbench_name_resolves():
    assert {name: taxonomy.infer_from_filename_l2(name)[1] for name in KERNELBENCH_LEVEL1} == KERNELBENCH_LEVEL1
    names = (ROOT / "tests/data/kernelbench-level2.txt").read_text().splitlines()[1:]
    assert len(names) == len(KERNELBENCH_LEVEL1) == 100
    for name in names:
        labels = [l2 for _, l2 in taxonomy.parse_l2_sequence(name)]
        assert (len(labels), "other_misc" in labels) == (name.count("_"), False), name


@pytest.mark.parametrize(
    ("op", "l1"),
    [
        ("aten::mm", "matmul"),
        ("aten.addmm.default", "matmul"),
        (torch.ops.aten._log_softmax.default, "softmax"),
        ("aten::relu_", "activation"),
        ("aten.native_layer_norm_backward.default", "normalization"),
        ("aten::max_pool2d_with_indices", "pooling"),
        ("aten::_scaled_dot_product_flash_attention", "attention"),
        ("aten::exp", "elementwise"),
        ("aten::summon", "other"),
    ],
)
def test_aten_operators(op, l1):
    assert taxonomy.infer_from_aten(op) == l1


def test_multihot_rows():
    assert taxonomy.multihot_from_ids([2, -1, 0, 2, 4], 4) == [1, 0, 1, 0]
    ids = [taxonomy.L2_TO_ID[name] for name in ("matmul_bmm", "matmul_gemm", "other_misc")]
    assert taxonomy.l1_multihot_from_l2_multihot(taxonomy.multihot_from_ids(ids, 73)) == [1, *[0] * 10, 1]


@pytest.mark.internals
@pytest.mark.parametrize(
    ("reference", "labels", "main"),
    [
        (lambda x: F.max_pool2d(F.conv2d(x, x) + x[0, :, :1, :1], 1), "conv2d_standard bias_add max_pool", "conv"),
        (lambda x: torch.min(x * 2, x.new_ones(())), "scaling clamp", "elementwise"),
        (lambda x: x.min(1).values, "min", "reduction"),
        (lambda x: F.conv2d(x, x[:, :1], groups=4), "conv2d_depthwise", "conv"),
        (lambda x: x / (x.double().pow(2).mean(-1, keepdim=True) + 1e-6).sqrt(), "rmsnorm", "normalization"),
        (lambda x: F.layer_norm(x * x.sigmoid(), [4]).transpose(0, 1), "swish layernorm", "normalization"),
        (lambda x: torch.nn.BatchNorm2d(4)(x), "batchnorm", "normalization"),
    ],
)
def test_a_references_operators_outrank_its_name(reference, labels, main):
    x = torch.rand(4, 4, 4, 4)
    found = taxonomy.label_task("3_Sum_Max", (), operators_of(lambda: reference(x)))
    assert " ".join(re.sub(f"^{l1}_", "", l2) for l1, l2 in found.sequence) == labels
    assert (found.main[0], found.source) == (main, "aten")


def test_with_no_operators_the_name_speaks_and_then_the_keywords():
    sources = [taxonomy.label_task(*known).source for known in (("gelu", ["mm"]), ("mine", ["x", "mm"]), ("mine", []))]
    assert sources == ["name", "keywords", "none"]


@pytest.mark.parametrize(
    ("programs", "state"),
    [
        (132, "uniform"),
        (8, "tail_effect"),
        (270, "tail_effect"),
        (460, "wavefront_transition"),
        (5000, "uniform"),
        (0, None),
    ],
)
def test_spatial_states(programs, state):
    assert taxonomy.spatial_state(programs, sms=132, resident=2) == state
