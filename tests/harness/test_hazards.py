"""Products whose registers are filled again while they still run, or never."""

import pytest

from harness.compile.hazards import has_race, has_unset_address

PRODUCT = "HGMMA.64x256x8.F32.TF32 R24, R{}, gdesc[UR20], R24, gsb0"
WAIT = "WARPGROUP.DEPBAR.LE gsb0, {:#x}"


def listing(*lines):
    return "\n".join(at if at.endswith(":") else f"  /*{16 * place:04x}*/  {at} ;" for place, at in enumerate(lines))


def loop(*body):
    return listing(".L_x_0:", *body, "@!P0 BRA `(.L_x_0)", WAIT.format(0), "MOV R156, RZ", "EXIT")


@pytest.mark.parametrize(
    ("write", "races"),
    [
        ("LDS R156, [R8]", True),
        ("@P1 FADD R159, RZ, R9", True),
        ("LDSM.16.M88.4 R156, [R8]", True),
        ("LDS.128 R153, [R8]", True),
        ("IMAD.WIDE R155, R2, R3, R4", True),
        ("SHFL.BFLY PT, R157, R9, 0x1, 0x1f", True),
        ("LDS.128 R152, [R156]", False),
        ("STS [R156], R157", False),
        ("ISETP.LT.AND P0, PT, R156, R157, PT", False),
        ("MOV R160, R156", False),
    ],
)
def test_only_the_product_that_the_last_turn_left_running_holds_its_registers(write, races):
    assert has_race(loop(write, PRODUCT.format(152), WAIT.format(1), PRODUCT.format(156), WAIT.format(1))) == races


@pytest.mark.parametrize(("left", "races"), [(0, False), (1, False), (2, True)])
def test_a_wait_ends_all_but_the_latest_groups(left, races):
    assert has_race(loop("LDS R152, [R8]", PRODUCT.format(152), PRODUCT.format(156), WAIT.format(left))) == races


def test_a_group_holds_the_registers_of_all_its_products():
    first = PRODUCT.format(152).removesuffix(", gsb0")
    assert has_race(loop("LDS R152, [R8]", first, PRODUCT.format(156), WAIT.format(1)))


def test_code_that_a_jump_passes_over_is_no_race():
    assert not has_race(listing(PRODUCT.format(152), "BRA `(.L_x_1)", "MOV R152, RZ", ".L_x_1:", "EXIT"))


SET = "ULDC.64 UR20, c[0x0][0x210]", "UIADD3.64 UR22, UR20, 0x2, URZ"
SKIP = "@!P0 BRA `(.L_x_1)"
FROM_MEMORY = "HGMMA.64x128x16.F32.BF16 R24, gdesc[UR20], R24, gsb0"


@pytest.mark.parametrize(
    ("lines", "is_unset"),
    [
        ((*SET, SKIP, FROM_MEMORY, ".L_x_1:", FROM_MEMORY), False),
        ((SKIP, *SET, FROM_MEMORY, ".L_x_1:", FROM_MEMORY), True),
        ((SKIP, *SET, FROM_MEMORY, ".L_x_1:", *SET, FROM_MEMORY), False),
        ((SKIP, SET[0], ".L_x_1:", SET[1], PRODUCT.format(152)), True),
        (("ULDC.64 UR22, c[0x0][0x210]", PRODUCT.format(152)), False),
        (("ULDC.64 UR22, c[0x0][0x210]", FROM_MEMORY), True),
        (("UMOV UR4, UR5", *SET, FROM_MEMORY), False),
        ((".L_x_1:", FROM_MEMORY, *SET, SKIP), True),
    ],
)
def test_an_address_must_be_set_on_every_path_to_its_product(lines, is_unset):
    assert has_unset_address(listing(*lines, "EXIT")) == is_unset
