"""Writes and builds a program in LLVM IR, whose routines call each other by one calling convention.

usage: conventions.py CONVENTION now|lazy|unoptimised|native

Each caller holds more integers and vectors than there are registers, so the compiler uses every register that the
convention preserves, and the shapes of the callees fill every register for arguments and results. Each shape is called
in each way, and the program fails by itself unless all ways give the same.
"""

# needs: python3=clang-19,lld-19
# expect: \bdirect.0.callee=8 \btail_pointer.1.callee=8 \blibrary.2.callee=8 \bcallback.3.callee=8
# quick: python3 $SOURCE {swiftcc|swifttailcc|preserve_allcc|preserve_nonecc|x86_regcallcc|win64cc|ghccc} now
# build: python3 $SOURCE {ccc|fastcc|tailcc|swiftcc|swifttailcc|graalcc|hipe} {now|lazy|unoptimised|native}
# build: python3 $SOURCE {x86_regcallcc|x86_vectorcallcc|win64cc|intel_ocl_bicc} {now|lazy|unoptimised|native}
# build: python3 $SOURCE no_callee_saved_registers {now|lazy|unoptimised|native}
# The loader's lazy binding destroys r10 and r11, which these need:
# build: python3 $SOURCE {coldcc|preserve_mostcc|preserve_allcc|preserve_nonecc} {now|unoptimised|native}
# build: python3 $SOURCE {cxx_fast_tlscc|no_caller_saved_registers} {now|unoptimised|native}
# This passes an argument in rbp, which a frame that is aligned for AVX needs:
# build: python3 $SOURCE ghccc {now|lazy|unoptimised}

from __future__ import annotations

import subprocess
import sys
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

ROUNDS = 8
HELD_INTEGERS = 15
HELD_VECTORS = 16
# With so much stack promised, routines for Erlang's run-time do not ask it for more.
HIPE_LITERALS = """!hipe.literals = !{!0, !1}
!0 = !{!"AMD64_LEAF_WORDS", i32 1000}
!1 = !{!"P_NSP_LIMIT", i32 0}"""
STYLES = {
    "now": "-O2 -Wl,-z,now",
    "lazy": "-O2 -Wl,-z,lazy",
    "unoptimised": "-O0 -no-pie -Wl,-z,now",
    # LLVM would clear the upper halves of vectors even where the convention preserves them.
    "native": "-O2 -march=native -mllvm -x86-use-vzeroupper=0 -fuse-ld=lld-19 -Wl,-z,now",
}


@dataclass(frozen=True)
class Shape:
    """How many values a callee takes and returns."""

    integers: int
    vectors: int
    integer_results: int
    vector_results: int
    # A leaf touches few registers, which leaves most of them looking free.
    is_leaf: bool = True


SHAPES = (
    Shape(1, 0, 1, 0),
    Shape(2, 1, 0, 0),
    Shape(4, 2, 3, 2, is_leaf=False),
    Shape(6, 6, 4, 4),
    Shape(10, 6, 2, 3),
    Shape(14, 16, 11, 8),
)


class Way(Enum):
    DIRECT = "direct"
    POINTER = "pointer"
    TAIL = "tail"
    TAIL_POINTER = "tail_pointer"
    LIBRARY = "library"
    LIBRARY_POINTER = "library_pointer"
    TAIL_LIBRARY = "tail_library"
    # The library calls the program.
    CALLBACK = "callback"


TAIL_WAYS = {Way.TAIL, Way.TAIL_POINTER, Way.TAIL_LIBRARY}
POINTER_WAYS = {Way.POINTER, Way.TAIL_POINTER, Way.LIBRARY_POINTER, Way.CALLBACK}
LIBRARY_WAYS = {Way.LIBRARY, Way.LIBRARY_POINTER, Way.TAIL_LIBRARY}


@dataclass(frozen=True)
class Convention:
    keyword: str
    attribute: str = ""
    # Pointers that it passes in registers of their own.
    special: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = SHAPES
    tail_call: str = "tail call"
    prefix: str = ""

    @staticmethod
    def named(name: str, style: str) -> Convention:
        # Lazy binding destroys the register of the static chain.
        chain = () if style == "lazy" else ("nest",)
        without_vectors = tuple(replace(shape, vectors=0, vector_results=0) for shape in SHAPES)
        narrow_results = tuple(replace(shape, integer_results=2, vector_results=2) for shape in SHAPES[1:])
        unusual = {
            "ccc": Convention("ccc", special=chain),
            "fastcc": Convention("fastcc", special=chain),
            "swiftcc": Convention("swiftcc", special=("swiftself", "swifterror")),
            "swifttailcc": Convention("swifttailcc", special=("swiftself", "swiftasync")),
            # It cannot pass arguments on the stack.
            "ghccc": Convention("ghccc", shapes=SHAPES[:-1]),
            # Before a call of any but Erlang's built-in functions, it would ask for more stack.
            "hipe": Convention("cc 11", shapes=without_vectors, prefix="erlang."),
            # LLVM restores even the registers that hold the target of a tail call, or a result's address.
            "no_caller_saved_registers": Convention("ccc", f'"{name}"', shapes=narrow_results, tail_call="call"),
            "no_callee_saved_registers": Convention("ccc", f'"{name}"'),
        }
        return unusual.get(name, Convention(name))


class Routine:
    """The text of one function. Values are named as they are made."""

    def __init__(self, head: str) -> None:
        self.lines = [f"define {head} {{", "entry:"]

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.do(f"{name} = {instruction}")
        return name

    def mix(self, kind: str, values: list[str]) -> str:
        """One value that depends on all `values` and on their order."""
        mixed = "zeroinitializer"
        for value in values:
            doubled = self.value(f"add {kind} {mixed}, {mixed}")
            tripled = self.value(f"add {kind} {doubled}, {mixed}")
            mixed = self.value(f"xor {kind} {tripled}, {value}")
        return mixed

    def maybe(self, number: str, bit: int, instruction: str = "store volatile i64 1, ptr @sink") -> None:
        """A branch on a bit of the `number`, which gives probes a place and a path to number."""
        masked = self.value(f"and i64 {number}, {1 << bit}")
        is_set, label = self.value(f"icmp ne i64 {masked}, 0"), len(self.lines)
        self.do(f"br i1 {is_set}, label %then{label}, label %join{label}")
        self.lines.append(f"then{label}:")
        self.do(instruction)
        self.do(f"br label %join{label}")
        self.lines.append(f"join{label}:")

    def text(self) -> str:
        return "\n".join([*self.lines, "}", ""])


class Call:
    """The routines for one shape that is called in one way."""

    def __init__(self, convention: Convention, shape: Shape, way: Way, lanes: int) -> None:
        self.convention, self.shape, self.way, self.lanes = convention, shape, way, lanes
        self.name = f"{way.value}.{convention.shapes.index(shape)}"
        self.vector = f"<{lanes} x i64>"
        self.integers = [f"%i{index}" for index in range(shape.integers)]
        self.vectors = [f"%x{index}" for index in range(shape.vectors)]
        self.result_kinds = ["i64"] * shape.integer_results + [self.vector] * shape.vector_results
        self.result = f"{{{', '.join(self.result_kinds)}}}" if self.result_kinds else "void"

    def symbol(self, role: str) -> str:
        """The mark at its start keeps LLVM from adding the size of the arguments, which ELF takes for a version."""
        return f'@"\\01{self.convention.prefix}{self.name}.{role}"'

    def signature(self, routine: str, integers: list[str], vectors: list[str]) -> str:
        arguments = [f"i64 {value}" for value in integers] + [f"{self.vector} {value}" for value in vectors]
        arguments += [f"ptr {name} %{name}" for name in self.convention.special]
        return f"{self.convention.keyword} {self.result} {routine}({', '.join(arguments)}) {self.convention.attribute}"

    def head(self, role: str) -> str:
        return self.signature(self.symbol(role), self.integers, self.vectors)

    def callee(self, linkage: str) -> str:
        routine = Routine(f"{linkage} {self.head('callee')}")
        routine.maybe("%i0", 0)
        if not self.shape.is_leaf:
            routine.maybe("%i0", 1, "call i32 @getpid()")
        routine.maybe("%i0", 2)
        pointers = [name for name in self.convention.special if name != "swifterror"]
        integer = routine.mix(
            "i64", self.integers + [routine.value(f"ptrtoint ptr %{name} to i64") for name in pointers]
        )
        vector = routine.mix(self.vector, self.vectors)
        routine.do(f"store volatile i64 {integer}, ptr @last")
        if "swifterror" in self.convention.special:
            error = routine.value(f"inttoptr i64 {integer} to ptr")
            routine.maybe("%i0", 1, f"store ptr {error}, ptr %swifterror")
        result = "poison"
        for index, kind in enumerate(self.result_kinds):
            part = routine.value(f"add i64 {integer}, {index}") if kind == "i64" else vector
            if kind != "i64":
                vector = routine.value(f"add {kind} {vector}, %x0")
            result = routine.value(f"insertvalue {self.result} {result}, {kind} {part}, {index}")
        routine.maybe("%i0", 1)
        routine.do(f"ret {self.result} {result if self.result_kinds else ''}")
        return routine.text()

    def call(self, routine: Routine, instruction: str, target: str, integers: list[str], vectors: list[str]) -> str:
        instruction += " " + self.signature(target, integers, vectors)
        if self.result_kinds:
            return routine.value(instruction)
        routine.do(instruction)
        return ""

    def callee_as_seen_by(self, routine: Routine) -> str:
        if self.way in POINTER_WAYS:
            return routine.value(f"load volatile ptr, ptr {self.symbol('pointer')}")
        return self.symbol("callee")

    def forwarder(self) -> str:
        routine = Routine(f"internal {self.head('forwarder')}")
        routine.maybe("%i0", 0)
        target = self.callee_as_seen_by(routine)
        result = self.call(routine, self.convention.tail_call, target, self.integers, self.vectors)
        routine.do(f"ret {self.result} {result}")
        return routine.text()

    def caller(self, linkage: str) -> str:
        """It has the C convention, and returns a hash of all that it has held and got."""
        routine = Routine(f"{linkage} i64 {self.symbol('caller')}(i64 %round)")

        def inputs(kind: str, count: int) -> list[str]:
            # Being volatile, these cannot be loaded again after the call.
            places = [f"getelementptr (i64, ptr @inputs, i64 {len(routine.lines) + at})" for at in range(count)]
            return [routine.value(f"load volatile {kind}, ptr {place}, align 8") for place in places]

        for name in self.convention.special:
            if name == "swifterror":
                routine.do("%swifterror = alloca swifterror ptr")
                routine.do("store ptr null, ptr %swifterror")
            else:
                routine.do(f"%{name} = inttoptr i64 {len(routine.lines) * 1001} to ptr")
        integers, vectors = inputs("i64", HELD_INTEGERS), inputs(self.vector, HELD_VECTORS)
        arguments = ["%round", *inputs("i64", self.shape.integers - 1)], inputs(self.vector, self.shape.vectors)
        routine.maybe("%round", 0)
        target = self.symbol("forwarder") if self.way in TAIL_WAYS else self.callee_as_seen_by(routine)
        result = self.call(routine, "call", target, *arguments)
        routine.maybe("%round", 1)
        for index, kind in enumerate(self.result_kinds):
            (integers if kind == "i64" else vectors).append(
                routine.value(f"extractvalue {self.result} {result}, {index}")
            )
        if "swifterror" in self.convention.special:
            integers.append(routine.value(f"ptrtoint ptr {routine.value('load ptr, ptr %swifterror')} to i64"))
        vector = routine.mix(self.vector, vectors)
        integers += [routine.value(f"extractelement {self.vector} {vector}, i32 {lane}") for lane in range(self.lanes)]
        integers.append(routine.value("load volatile i64, ptr @last"))
        routine.do(f"ret i64 {routine.mix('i64', integers)}")
        return routine.text()

    def write(self, program: list[str], library: list[str]) -> None:
        if self.way in LIBRARY_WAYS:
            library.append(self.callee(""))
            program.append(f"declare {self.head('callee')}")
        else:
            program.append(self.callee("internal"))
        if self.way in POINTER_WAYS:
            program.append(f"{self.symbol('pointer')} = global ptr {self.symbol('callee')}")
        if self.way in TAIL_WAYS:
            program.append(self.forwarder())
        if self.way == Way.CALLBACK:
            library += [f"{self.symbol('pointer')} = external global ptr", self.caller("")]
            program.append(f"declare i64 {self.symbol('caller')}(i64)")
        else:
            program.append(self.caller("internal"))


def main_routine(calls: list[Call]) -> str:
    routine, status, first_hashes = Routine("i32 @main()"), "0", dict[Shape, str]()
    for call in calls:
        hashes = [routine.value(f"call i64 {call.symbol('caller')}(i64 {round_})") for round_ in range(ROUNDS)]
        total = routine.mix("i64", hashes)
        routine.do(f"call i32 (ptr, ...) @printf(ptr @format, ptr {call.symbol('name')}, i64 {total})")
        routine.do("call i32 @fflush(ptr null)")
        differs = routine.value(f"icmp ne i64 {total}, {first_hashes.setdefault(call.shape, total)}")
        status = routine.value(f"select i1 {differs}, i32 1, i32 {status}")
    routine.do(f"ret i32 {status}")
    return routine.text()


def string(name: str, text: str) -> str:
    escaped = text.replace("\n", "\\0A")
    return f'{name} = private constant [{len(text) + 1} x i8] c"{escaped}\\00"'


def main() -> None:
    name, style = sys.argv[1:]
    convention, flags = Convention.named(name, style), STYLES[style].split()
    lanes = 4 if style == "native" else 2
    calls = [Call(convention, shape, way, lanes) for shape in convention.shapes for way in Way]
    inputs = [f"i64 {pow(3, 40 + index, 1 << 63)}" for index in range(128)]
    common = [
        "@sink = internal global i64 0",
        f"@inputs = internal global [{len(inputs)} x i64] [{', '.join(inputs)}]",
        "declare i32 @getpid()",
        HIPE_LITERALS,
    ]
    library = [*common, "@last = global i64 0"]
    program = [*common, "@last = external global i64", "declare i32 @printf(ptr, ...)", "declare i32 @fflush(ptr)"]
    program += [string("@format", "%s %lx\n"), main_routine(calls)]
    for call in calls:
        program.append(string(call.symbol("name"), call.name))
        call.write(program, library)
    Path("library.ll").write_text("\n".join(library))
    Path("program.ll").write_text("\n".join(program))
    # The optimiser would inline the routines, or give them another convention.
    clang = ["clang-19", "-w", "-Xclang", "-disable-llvm-passes", *flags]
    position = ["-fno-pie"] if "-no-pie" in flags else []
    subprocess.run([*clang, "-shared", "-fPIC", "library.ll", "-o", "libcallees.so"], check=True)
    subprocess.run([*clang, *position, "program.ll", "-L.", "-lcallees", "-o", "program"], check=True)


if __name__ == "__main__":
    main()
