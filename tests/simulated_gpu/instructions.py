"""PTX's arithmetic as LLVM's, after NVIDIA's "Parallel Thread Execution ISA".

Every value is an integer of its type's width. An unknown instruction or modifier is an error.
"""

_FLOATS = {"f32": "float", "f64": "double"}
_INTEGER = {"add": "add", "sub": "sub", "and": "and", "or": "or", "xor": "xor", "mul.lo": "mul"}
_ROUNDED = {"add.rn": "fadd", "sub.rn": "fsub", "mul.rn": "fmul", "div.rn": "fdiv"}
_INTRINSICS = {"fma.rn": "fma", "sqrt.rn": "sqrt", "abs": "fabs"}
_INTRINSICS |= {"min": "minnum", "max": "maxnum", "min.NaN": "minimum", "max.NaN": "maximum"}
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}


def width(kind):
    return 1 if kind == "pred" else int(kind[1:])


def operand_kinds(name, kind):
    """The type of an instruction's result, and then those of its operands."""
    wide = f"{kind[0]}{2 * width(kind)}"
    return {
        "setp": ("pred", kind, kind),
        "selp": (kind, kind, kind, "pred"),
        "shl": (kind, kind, "u32"),
        "shr": (kind, kind, "u32"),
        "bfe": (kind, kind, "u32", "u32"),
    }.get(name.split(".")[0], (wide, kind, kind, wide) if name.endswith(".wide") else [kind] * 4)


class Arithmetic:
    def __init__(self, code):
        self.code, self.let = code, code.let

    def resized(self, value, kind, bits):
        if width(kind) == bits:
            return value
        change = "trunc" if bits < width(kind) else "sext" if kind[0] == "s" else "zext"
        return self.let(f"{change} i{width(kind)} {value} to i{bits}")

    def compute(self, name, kind, *args):
        whole = f"i{width(kind)}"
        if name == "mov":
            return args[0]
        if name == "selp":
            return self.let(f"select i1 {args[2]}, {whole} {args[0]}, {whole} {args[1]}")
        if kind in _FLOATS:
            return self._on_floats(name, kind, [self._as_float(x, kind) for x in args])
        return self._on_integers(name, kind, *args)

    def convert(self, value, source, target, rounding=None):
        if source not in _FLOATS and target not in _FLOATS:
            assert rounding is None
            return self.resized(value, source, width(target))
        if source not in _FLOATS:
            assert rounding == "rn"
            change = "sitofp" if source[0] == "s" else "uitofp"
            made = self.let(f"{change} i{width(source)} {value} to {_FLOATS[target]}")
            return self._as_bits(made, target)
        value, real = self._as_float(value, source), _FLOATS[source]
        if source != target and target in _FLOATS:
            change = {None: "fpext", "rn": "fptrunc"}[rounding]
            return self._as_bits(self.let(f"{change} {real} {value} to {_FLOATS[target]}"), target)
        value = self._call(real, f"{_TO_WHOLE[rounding]}.{source}", value)
        if source == target:
            return self._as_bits(value, target)
        whole = f"i{width(target)}"
        return self.code.call(whole, f"llvm.fpto{target[0]}i.sat.{whole}.{source}", (real, value))

    def _call(self, kind, name, *args):
        return self.code.call(kind, f"llvm.{name}", *((kind, x) for x in args))

    def _as_float(self, value, kind):
        return self.let(f"bitcast i{width(kind)} {value} to {_FLOATS[kind]}")

    def _as_bits(self, value, kind):
        """Unlike a CPU, a GPU gives one float32 NaN, with every bit of the fraction set."""
        bits = self.let(f"bitcast {_FLOATS[kind]} {value} to i{width(kind)}")
        if kind == "f64":
            return bits
        return self.compute(
            "selp", kind, 0x7FFFFFFF, bits, self.let(f"fcmp uno float {value}, 0.0")
        )

    def _on_floats(self, name, kind, args):
        real, listed = _FLOATS[kind], ", ".join(args)
        if name.startswith("setp."):
            test = name.removeprefix("setp.")
            test = {"num": "ord", "nan": "uno"}.get(test) or (test[2:] or "o") + test[:2]
            return self.let(f"fcmp {test} {real} {listed}")
        if name == "copysign":
            signed = self._call(real, f"copysign.{kind}", *args[::-1])
            return self.let(f"bitcast {real} {signed} to i{width(kind)}")
        if name in _INTRINSICS:
            return self._as_bits(self._call(real, f"{_INTRINSICS[name]}.{kind}", *args), kind)
        start = {"neg": f"fneg {real}", "rcp.rn": f"fdiv {real} 1.0,"}.get(name)
        return self._as_bits(self.let(f"{start or f'{_ROUNDED[name]} {real}'} {listed}"), kind)

    def _on_integers(self, name, kind, a, b=None, c=None):
        bits, sign = width(kind), "s" if kind[0] == "s" else "u"
        whole, wide = f"i{bits}", f"{sign}{2 * bits}"

        def binary(instruction, left, right, of=whole):
            return self.let(f"{instruction} {of} {left}, {right}")

        match name.split("."):
            case ["setp", test]:
                return binary(f"icmp {'' if test in ('eq', 'ne') else sign}{test}", a, b)
            case ["not"]:
                return binary("xor", a, -1)
            case ["neg"]:
                return binary("sub", 0, a)
            case ["abs"]:
                return self._on_integers("max", kind, a, binary("sub", 0, a))
            case ["min" | "max"]:
                return self._call(whole, f"{sign}{name}.{whole}", a, b)
            case ["div" | "rem"]:  # dividing by 0 gives junk, and no fault
                return binary(sign + name, a, self._call(whole, f"umax.{whole}", b, 1))
            case ["mul", "wide"]:
                a, b = (self.resized(x, kind, 2 * bits) for x in (a, b))
                return binary("mul", a, b, f"i{2 * bits}")
            case ["mul", "hi"]:
                high = binary("lshr", self.compute("mul.wide", kind, a, b), bits, f"i{2 * bits}")
                return self.resized(high, wide, bits)
            case ["mad", part]:
                product = self.compute(f"mul.{part}", kind, a, b)
                return self.compute("add", wide if part == "wide" else kind, product, c)
            case ["shl" | "shr"]:  # a count above the width is as good as the width
                count = self.resized(self._call("i32", "umin.i32", b, bits), "u32", 2 * bits)
                shift = "shl" if name == "shl" else "ashr"
                shifted = binary(shift, self.resized(a, kind, 2 * bits), count, f"i{2 * bits}")
                return self.resized(shifted, wide, bits)
            case ["shf", side, "wrap"]:
                return self._call(whole, f"fsh{side}.{whole}", b, a, c)
            case ["bfe"]:  # LLVM gives a constant start and length
                assert 0 < int(c) <= bits - int(b)
                top = binary("shl", a, bits - int(b) - int(c))
                return self.compute("shr", kind, top, bits - int(c))
        return binary(_INTEGER[name], a, b)
