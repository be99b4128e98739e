"""Translates a kernel's PTX into the LLVM text of one thread, for the host.

A thread that meets barriers becomes a coroutine, which notes in `waiting` where it has stopped.
"""

import itertools
import re

from samediff.backends.llvm.builder import Module
from simulated_gpu.instructions import Arithmetic, operand_kinds, width


class Translation:
    """`module` has `thread`, which takes the parameters' address and the thread's place."""

    def __init__(self, ptx):
        head, body = re.sub("//.*", "", ptx).split(")\n{", 1)
        parameters = re.findall(r"\w+_param_\d+", head)
        self.parameter_count = len(parameters)
        self.has_barriers = "barrier" in body
        self.module = Module()
        self._code = code = self.module.function(
            "thread",
            "ptr %words, i32 %tid, i32 %ctaid, ptr %waiting, ptr %frame",
            returns="ptr",
            export=False,
        )
        self._arithmetic, self._numbers = Arithmetic(code), itertools.count(1)
        self._widths, self._registers = {}, {}
        self._variables = {x: code.at("i64", "%words", i) for i, x in enumerate(parameters)}
        if self.has_barriers:
            code.header += " presplitcoroutine"
            token = code.call("token", "llvm.coro.id", ("i32", 0), *[("ptr", "null")] * 3)
            handle = code.call("ptr", "llvm.coro.begin", ("token", token), ("ptr", "%frame"))
        for statement in re.findall(r"\$\w+:|[@.a-z][^;]*", body):
            self._translate(statement)
        self._place("pause")
        if self.has_barriers:
            code.call("void", "llvm.coro.end", ("ptr", handle), ("i1", "false"), ("token", "none"))
        code.leave("ptr null")

    def _translate(self, statement):
        code, (name, *args) = self._code, re.findall(r"\{[^}]*\}|[^\s,]+", statement)
        if name.startswith("@"):
            condition = self._read(name.lstrip("@!"), "pred")
            with code.when(code.let(f"xor i1 {condition}, {int('!' in name)}")):
                self._translate(statement.removeprefix(name))
            return
        match name.split("."):
            case [label] if label.endswith(":"):
                self._place(label[:-1])
            case ["", "reg"]:
                self._widths[args[1].split("<")[0]] = width(args[0][1:])
            case ["", "shared"]:
                array, size = re.fullmatch(r"(\w+)\[(\d+)\]", args[-1]).groups()
                self._variables[array] = self.module.array("i8", size, address_space=0)
            case ["", "pragma"]:
                pass
            case ["bra", *_]:
                code.do(f"br label %{args[0]}")
                code.do(f"after{next(self._numbers)}:")
            case ["ret"]:
                if self.has_barriers:  # it waits for good, at a barrier that is numbered below 0
                    self._wait(-next(self._numbers))
                code.do("unreachable" if self.has_barriers else "ret ptr null")
                code.do(f"after{next(self._numbers)}:")
            case ["barrier", "sync"]:
                self._wait(next(self._numbers))
            case _:
                self._instruction(name, *args)

    def _instruction(self, name, target, *args):
        code, (name, kind) = self._code, name.rsplit(".", 1)
        whole = f"i{width(kind)}"
        match name.split("."):
            case ["st", _]:
                value = self._read(args[0], kind)
                code.do(f"store {whole} {value}, ptr {self._address(target)}, align 1")
                return
            case ["ld", *_]:
                value = code.let(f"load {whole}, ptr {self._address(args[0])}, align 1")
            case ["atom", *_, "cas"]:
                old, new = (f"{whole} {self._read(x, kind)}" for x in args[1:])
                place = self._address(args[0])
                pair = code.let(f"cmpxchg ptr {place}, {old}, {new} monotonic monotonic")
                value = code.let(f"extractvalue {{{whole}, i1}} {pair}, 0")
            case ["cvta", *_]:
                value = self._read(args[0], kind)
            case ["cvt", *rounding, made]:
                value = self._arithmetic.convert(self._read(args[0], kind), kind, made, *rounding)
                kind = made
            case _:
                result, *kinds = operand_kinds(name, kind)
                value = self._arithmetic.compute(name, kind, *map(self._read, args, kinds))
                kind = result
        self._write(target, value, kind)

    def _place(self, label):
        self._code.do(f"br label %{label}")
        self._code.do(f"{label}:")

    def _wait(self, number):
        code = self._code
        code.set_word("%waiting", 0, number)
        woken = code.call("i8", "llvm.coro.suspend", ("token", "none"), ("i1", "false"))
        code.do(f"switch i8 {woken}, label %pause [i8 0, label %barrier{number}]")
        code.do(f"barrier{number}:")

    def _register(self, name):
        bits = self._widths[name.rstrip("0123456789")]
        if name not in self._registers:
            self._registers[name] = self._code.stack(f"i{bits}")
        return bits, self._registers[name]

    def _read(self, operand, kind):
        if operand in ("%tid.x", "%ctaid.x"):
            return operand.removesuffix(".x")
        if operand in self._variables:
            return self._code.let(f"ptrtoint ptr {self._variables[operand]} to i64")
        if operand.startswith("{"):  # parts, the lowest first
            parts, total = re.findall(r"[%\w]+", operand), 0
            bits = width(kind) // len(parts)
            for part in reversed(parts):
                low = self._arithmetic.resized(
                    self._read(part, f"b{bits}"), f"b{bits}", width(kind)
                )
                high = self._arithmetic.compute("shl", kind, total, bits)
                total = self._arithmetic.compute("or", kind, high, low)
            return total
        if not operand.startswith("%"):
            return str(int(re.sub("^0[fd]", "0x", operand).removesuffix("U"), 0))
        bits, slot = self._register(operand)
        value = self._code.let(f"load i{bits}, ptr {slot}")
        return self._arithmetic.resized(value, f"b{bits}", width(kind))

    def _write(self, target, value, kind):
        if target.startswith("{"):
            parts = re.findall(r"[%\w]+", target)
            for number, part in enumerate(parts):
                start = number * width(kind) // len(parts)
                if part != "_":
                    self._write(part, self._arithmetic.compute("shr", kind, value, start), kind)
            return
        bits, slot = self._register(target)
        self._code.do(f"store i{bits} {self._arithmetic.resized(value, kind, bits)}, ptr {slot}")

    def _address(self, operand):
        base, _, offset = operand.strip("[]").partition("+")
        start = self._code.let(f"inttoptr i64 {self._read(base, 'b64')} to ptr")
        return self._code.at("i8", start, offset or 0)
