"""Reads a cubin, an ELF file, for what the driver would report on loading it."""

import hashlib
import struct
from dataclasses import dataclass

_SECTION = struct.Struct("<IIQQQQIIQQ")
_SIZED_ATTRIBUTE = 4
_FRAME_SIZE = 0x11
_REGISTER_COUNT = 0x2F
_INSTRUCTION_BYTES = 16


@dataclass(frozen=True)
class Cubin:
    digest: str
    """Of the code and its constants. Names and line information differ between equal programs."""
    registers: int
    spills: int
    """32-bit words of local memory for each thread, as Triton counts them."""
    instructions: int


def read_cubin(image: bytes) -> Cubin:
    sections = _sections(image)
    code = [data for name, data in sections if name.startswith(".text")]
    constants = [data for name, data in sections if name.startswith((".nv.constant", ".nv.global.init"))]
    attributes = _attributes(dict(sections).get(".nv.info", b""))
    return Cubin(
        digest=hashlib.sha256(repr([hashlib.sha256(data).digest() for data in code + constants]).encode()).hexdigest(),
        registers=attributes.get(_REGISTER_COUNT, 0),
        spills=attributes.get(_FRAME_SIZE, 0) // 4,
        instructions=sum(map(len, code)) // _INSTRUCTION_BYTES,
    )


def _sections(image: bytes) -> list[tuple[str, bytes]]:
    (table,) = struct.unpack_from("<Q", image, 0x28)
    size, count, names_index = struct.unpack_from("<HHH", image, 0x3A)
    headers = [_SECTION.unpack_from(image, table + index * size) for index in range(count)]
    contents = [image[header[4] : header[4] + header[5]] for header in headers]
    names = [contents[names_index][header[0] :].partition(b"\0")[0].decode() for header in headers]
    return list(zip(names, contents, strict=True))


def _attributes(info: bytes) -> dict[int, int]:
    """The largest value of each per-function attribute. A sized record holds a symbol's index, then the value."""
    found: dict[int, int] = {}
    position = 0
    while position + 4 <= len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, position)
        position += 4
        if form == _SIZED_ATTRIBUTE:
            if size == 8:
                found[attribute] = max(found.get(attribute, 0), struct.unpack_from("<I", info, position + 4)[0])
            position += size
    return found
