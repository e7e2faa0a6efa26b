"""The bytes of a MAD, from hexadecimal as people paste it.

Every MAD starts with the byte 01. That tells a dump's offsets, which start at zero, from data.
"""

import re

from pyverbs.mad import FormatError

MAX_TEXT = 1 << 20
_MAX_DUMP_LINE = 400
_SEPARATORS = re.compile(r"""[\s,:;._'"`()\[\]{}\u200b-]+|(?=\\x)""")
_WORD = re.compile(r"(0[xX]|\\x)?([0-9a-fA-F]+)")
_OFFSET = re.compile(r"\s*(?:0[xX])?([0-9a-fA-F]{2,16})(?::|\s|$)")
_GROUP = re.compile(r"\s*((?:[0-9a-fA-F]{2})+)(?:\s|$)")
# What the `hexdump` and `od -x` commands write unless told otherwise.
_SWAPPED = re.compile(r"\s*0{6,7}( [0-9a-fA-F]{4})+\s*")
# What infiniband-diags writes: rows of 16 bytes with no offsets, under headings, among lines of other things.
_ROW = re.compile(r"\s*[0-9a-fA-F]{4}( [0-9a-fA-F]{4}){7}\s*")
_PART_OF_A_ROW = re.compile(r"\s*(?:[0-9a-fA-F]{2}){1,2}( (?:[0-9a-fA-F]{2}){1,2}){0,7}\s*")
_HEADINGS = ("send buf", "rcv buf")
_UMAD_HEADER = 64
_Lines = list[tuple[int, str]]


def _bare(lines: _Lines) -> bytes:
    words: list[tuple[int, str, str]] = []
    for number, line in lines:
        for word in filter(None, _SEPARATORS.split(line)):
            if not (found := _WORD.fullmatch(word)):
                raise FormatError(f"line {number}: {word[:40]!r} is not hexadecimal; give only the MAD's bytes")
            words.append((number, found[1], found[2]))
    digits = [word for _, _, word in words]
    if all(len(word) <= 2 for word in digits) and digits[:1] == ["1"]:  # bytes without their leading zeros
        return bytes(int(word, 16) for word in digits)
    for number, prefix, word in words:
        if prefix and len(word) % 2:
            raise FormatError(f"line {number}: {prefix}{word[:40]} is not whole bytes; write its leading zeros")
    if (count := sum(map(len, digits))) % 2:
        raise FormatError(f"there are {count} hexadecimal digits, which is not whole bytes; is one missing?")
    return bytes.fromhex("".join(digits))


def _is_picture_of(text: str, data: bytes) -> bool:
    """Whether this is a dump's column of characters. Tools differ in how they show spaces and frame it."""
    seen = "".join(text.replace("\xb7", ".").split())
    picture = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in data)
    return bool(seen) and any(
        seen in (each, f"|{each}|", f">{each}<") for each in (picture.replace(" ", ""), picture.replace(" ", "."))
    )


def _dump_line(number: int, text: str) -> bytes:
    data, position = b"", 0
    while len(text) <= _MAX_DUMP_LINE and (group := _GROUP.match(text, position)):
        data, position = data + bytes.fromhex(group[1]), group.end()
        if _is_picture_of(text[position:], data):
            return data
    if rest := text[position:].strip():
        raise FormatError(f"line {number}: {rest[:40]!r} is neither hexadecimal nor the line's bytes as characters")
    return data


def _dump(lines: _Lines) -> bytes:
    if _SWAPPED.fullmatch(lines[0][1]):
        raise FormatError("this dump is of 16-bit words, whose bytes may be swapped; use `hexdump -C` or `xxd`")
    data, row, repeats = bytearray(), b"", False
    for number, line in lines:
        if line.strip() == "*":
            repeats = True
            continue
        if not (found := _OFFSET.match(line)):
            raise FormatError(f"line {number} does not start with an offset, as the first line does")
        offset = int(found[1], 16)
        if repeats and row and offset <= MAX_TEXT:
            data += row * ((offset - len(data)) // len(row))
        if offset != len(data):
            raise FormatError(f"line {number} has offset {found[1]}, after {len(data):#x} bytes; is a line missing?")
        row, repeats = _dump_line(number, line[found.end() :]), False
        data += row
    if repeats:
        raise FormatError("the dump ends in `*`, so its length is unknown; include its last line")
    return bytes(data)


def _lines(text: str) -> _Lines:
    if len(text) > MAX_TEXT:
        raise FormatError(f"the input is longer than {MAX_TEXT} characters")
    if "\0" in text or "\ufffd" in text:
        raise FormatError("the input is not UTF-8 text; pass a binary file through `xxd`, and save text as UTF-8")
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    return [(number, line) for number, line in numbered if line and not line.lower().startswith(("#", "smp status"))]


def _bytes(lines: _Lines) -> bytes:
    offset = _OFFSET.match(lines[0][1]) if lines and not _ROW.fullmatch(lines[0][1]) else None
    data = _dump(lines) if offset and not int(offset[1], 16) else _bare(lines)
    if not data:
        raise FormatError("there is nothing to decode; give a MAD in hexadecimal")
    return data


def _mad(lines: _Lines) -> bytes:
    data = _bytes(lines)
    # libibumad's header starts with an agent's small ID, in either byte order. No MAD has a class of 0.
    if len(data) > _UMAD_HEADER and data[_UMAD_HEADER] == 1 and data[1:3] == b"\0\0" and not (data[0] and data[3]):
        return data[_UMAD_HEADER:]
    if data[0] != 1:
        cure = "leave out the packet's headers, or name a lone attribute with --attribute"
        raise FormatError(f"a MAD starts with 01, its base version, not {data[0]:02x}; {cure}")
    return data


def parse_attribute(text: str) -> bytes:
    """Bytes with no header, as smpdump prints them."""
    return _bytes(_lines(text))


def parse_hex(text: str) -> bytes:
    """Takes digits in any case and spacing, C arrays, and the dumps of xxd, hexdump -C, tcpdump and Wireshark."""
    return _mad(_lines(text))


def parse_mads(text: str) -> list[bytes]:
    """One MAD, or all those in the debugging output of a tool of infiniband-diags."""
    lines = _lines(text)
    dumps: list[_Lines] = []
    inside = False
    for number, line in lines:
        if line.lower() in _HEADINGS:
            dumps.append([])
            inside = True
        elif inside := inside and bool(_PART_OF_A_ROW.fullmatch(line)):
            dumps[-1].append((number, line))
    return [_mad(dump) for dump in dumps or [lines]]
