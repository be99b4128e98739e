"""Random edits to bytes, and to trees of JSON, dataclasses or protobuf messages."""

import copy
import dataclasses
import json
import math
import re
from collections import defaultdict

import numpy as np
from google.protobuf.message import Message

_MOST_ITEMS = 60
_SMALL = (-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 16, 17, 33, 65, 100)
_LARGE = (255, 2**16, 10**9, 2**31 - 1, -(2**31), 2**32, 2**40, 2**62, 2**63 - 1, -(2**63))
_FLOATS = (0.0, -0.0, -1.0, 0.5, 1.0, 3.0, 1e-30, 1e9, 1e30, math.inf, -math.inf, math.nan)
_TEXTS = ("", " ", "?", "a:1", "a:99999999999", "^", "../x", "\0", "\x1b[31m", "²", "9" * 5000)
_MARKS = (*(bytes([x]) for x in b'\0\xff\x7f\x80\n\r,;"\t .-e[{'), b"1e9999", b"\xff" * 9)
_WIRING = re.compile(
    r"\.(\w*names?|ids?|first|second|\w*puts?|nodes?|graph|values|variables|kind|offset|entry|op"
    r"|stream|initializer|opset_import|ir_version|producer\w*|versions|domain)(\[\])?$"
)
# Attributes, the elements of constants, declared shapes, and how many inputs a node has.
_SETTING = re.compile(
    r"\.(i|f|s|ints|floats|dimensions|raw_data|tensor_content|buffer|int\d*_(val|data)|shape|dim"
    r"|dim_value|size|elem_type)(\[\])?$|^Node\w+\.input$|^FlatNode\.inputs$|^arguments"
)
_ANY = (None, True, 1, -1, 0.5, "x", [], [1], [[]], {}, {"input": 0}, {"number": 1})


def edited_bytes(content, rng):
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        length, kind = rng.choice((1, 1, 2, 4, 8, 40)), rng.randrange(12)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            del data[at : at + length]
        elif kind == 2:
            data[at:at] = rng.choice((rng.choice(_MARKS), data[other : other + length]))
        elif at < len(data):
            flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
            new = rng.choice((flipped, flipped, rng.randbytes(1), rng.choice(_MARKS), b"\1"))
            data[at : at + len(new)] = new
    return bytes(data)


def _fields(tree):
    """The name and value of each child."""
    if isinstance(tree, Message):
        return [(field.name, value) for field, value in tree.ListFields()]
    if dataclasses.is_dataclass(tree):
        return [(k, x) for k, x in vars(tree).items() if x is not None]
    if hasattr(tree, "items"):
        return sorted(tree.items())
    return list(enumerate(tree[:_MOST_ITEMS])) if hasattr(tree, "append") else []


def places(tree, kind=""):
    """Each value as (parent, key, value, kind), where values of one kind can be exchanged."""
    is_record = isinstance(tree, Message | dict) or dataclasses.is_dataclass(tree)
    for key, value in _fields(tree):
        owner = "arguments" if kind == "dict.arguments" else type(tree).__name__
        inner = f"{owner}.{key}" if is_record else f"{kind}[]"
        yield tree, key, value, inner
        if not isinstance(value, int | float | str | bytes):
            yield from places(value, inner)


def by_kind(tree):
    found = defaultdict(list)
    for place in places(tree):
        found[place[3]].append(place)
    return found


def edit(tree, donor, rng):
    """Change one place of the tree, perhaps to a part of the donor, which is given `by_kind`."""
    own = by_kind(tree)
    if not own:
        return
    # By kind, so that the few attributes get as much attention as the many names. Most changes
    # to a name or a position are refused at once, and reach no op.
    weights = [0.15 if _WIRING.search(kind) else 1 for kind in own]
    settings = [bool(_SETTING.search(kind)) for kind in own]
    weights = settings if any(settings) and rng.random() < 0.5 else weights
    parent, key, value, kind = rng.choice(own[rng.choices(list(own), weights)[0]])
    relatives = own[kind] if rng.random() < 0.5 else donor.get(kind, own[kind])
    other = rng.choice(relatives)[2]
    try:
        if kind.startswith(("dict", "arguments")) and rng.random() < 0.15:
            parent[key] = copy.deepcopy(rng.choice(_ANY))
        elif rng.random() < 0.1 or not _edit_within(value, other, rng):
            _replace(parent, key, None if rng.random() < 0.1 else _changed(value, other, rng))
    except (TypeError, ValueError, AttributeError, KeyError):
        pass  # the field cannot hold that


def edited(tree, donor, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        edit(tree, donor, rng)
    return tree


def edited_json(text, donor, rng):
    return json.dumps(edited(json.loads(text), by_kind(json.loads(donor)), rng)).encode()


def _edit_within(value, other, rng):
    """Add a part of `other` to a list or a map, or reorder it. False for anything else."""
    if hasattr(value, "append"):
        if len(value) > 1 and rng.random() < 0.2:
            value.reverse()
        else:
            for _ in range(rng.choice((1, 1, 1, 1, 1, 2, 70))):
                item = copy.deepcopy(rng.choice(list(other) or [_integer(1, rng)]))
                value.insert(rng.randrange(len(value) + 1), item)
    elif hasattr(value, "items") and hasattr(other, "items") and other:
        _replace(value, *rng.choice(_fields(other)))
    else:
        return False
    return True


def _replace(parent, key, new):
    """None removes."""
    if isinstance(parent, Message) or dataclasses.is_dataclass(parent):
        held = getattr(parent, key)
        if new is None and isinstance(parent, Message):
            parent.ClearField(key)
        elif isinstance(held, Message):
            held.CopyFrom(copy.deepcopy(new))
        elif isinstance(parent, Message):
            setattr(parent, key, new)
        else:
            vars(parent)[key] = [] if new is None and isinstance(held, list) else copy.deepcopy(new)
    elif new is None:
        del parent[key]
    elif isinstance(new, Message):
        parent[key].CopyFrom(copy.deepcopy(new))
    else:
        parent[key] = copy.deepcopy(new)


def _integer(old, rng):
    return rng.choice((old + 1, old - 1, *rng.sample(_SMALL, 3), *rng.sample(_LARGE, 2)))


def _changed(value, other, rng):
    match value:
        case bool():
            return not value
        case int():
            return _integer(value, rng)
        case float():
            return rng.choice(_FLOATS)
        case str():
            return other if rng.random() < 0.8 else rng.choice(_TEXTS)
        case bytes() if value.isalpha():
            return other
        case bytes():
            return edited_elements(value, rng)
        case np.ndarray():
            return np.frombuffer(edited_elements(value.tobytes(), rng, "big"), np.uint8)
    return other


def edited_elements(content, rng, order="little"):
    """An array's bytes with one other element, since shapes, axes and indices are arrays too."""
    width = rng.choice([n for n in (4, 8) if len(content) % n == 0] or [1])
    at = width * rng.randrange(len(content) // width or 1)
    new = (_integer(int.from_bytes(content[at : at + width], order), rng) % 256**width).to_bytes(
        width, order
    )
    return content[:at] + new + content[at + width :]
