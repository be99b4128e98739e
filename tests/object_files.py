"""Reads the symbol tables of 64-bit ELF and Mach-O object files."""

import struct

_SHT_SYMTAB, _LC_SYMTAB, _N_TYPE = 2, 2, 0x0E


def undefined_symbols(code):
    """The names that a linker must find elsewhere, as C spells them."""
    return set(_of_elf(code) if code[:4] == b"\x7fELF" else _of_mach_o(code))


def _name(code, start):
    return code[start : code.index(0, start)].decode()


def _of_elf(code):
    (table,), (width, count) = (
        struct.unpack_from("<Q", code, 40),
        struct.unpack_from("<2H", code, 58),
    )
    sections = [struct.unpack_from("<4xI16xQQI", code, table + i * width) for i in range(count)]
    for kind, start, length, link in sections:
        if kind == _SHT_SYMTAB:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + length]):
                if name and not section:
                    yield _name(code, sections[link][1] + name)


def _of_mach_o(code):
    assert code[:4] == b"\xcf\xfa\xed\xfe"
    place = 32
    for _ in range(struct.unpack_from("<I", code, 16)[0]):
        command, length = struct.unpack_from("<2I", code, place)
        if command == _LC_SYMTAB:
            start, count, strings = struct.unpack_from("<3I", code, place + 8)
            for name, kind in struct.iter_unpack("<IB11x", code[start : start + 16 * count]):
                if not kind & _N_TYPE:
                    yield _name(code, strings + name).removeprefix("_")
        place += length
