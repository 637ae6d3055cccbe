"""The bytes that a program compiled for a GPU moves, counted from the text of its optimized HLO.

Each kernel reads its operands once and writes its results once, and no cache holds them in between. XLA's own
cost analysis does not serve: it counts a loop's body once, and needs a device.
"""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*\{\n((?:  .*\n)+)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"  (ROOT )?%(\S+) = (.*?) ([a-z-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%([\w.-]+)")
_VIEWS = ("bitcast", "get-tuple-element", "tuple")
_FREE = (*_VIEWS, "parameter", "constant", "after-all", "add-dependency", "opt-barrier")
_READ_PART = ("slice", "dynamic-slice", "gather")  # of their first operand
_IN_PLACE = {"dynamic-update-slice": 1, "scatter": 2}  # which operand is written into the first
# What a chip sends in a ring of n, as a multiple of its operand.
_SENT = {
    "all-reduce": lambda n: 2 * (n - 1) / n,
    "all-gather": lambda n: n - 1,
    "reduce-scatter": lambda n: (n - 1) / n,
    "all-to-all": lambda n: (n - 1) / n,
    "collective-permute": lambda n: 1,
}


class Traffic(NamedTuple):
    """Of one chip."""

    memory_bytes: int  # read from its memory, and written to it
    sent_bytes: int  # to other chips


class Instruction(NamedTuple):
    is_root: bool
    name: str
    shape: str
    opcode: str
    operands: list[str]
    attributes: str

    @property
    def size(self) -> int:
        arrays = _ARRAY.findall(self.shape)
        return sum(int(bits or 8) * math.prod(_numbers(sizes)) // 8 for _, bits, sizes in arrays)

    def called(self, *keys: str) -> list[str]:
        found = re.findall(rf"\b(?:{'|'.join(keys)})=(\{{.*?\}}|\S+)", self.attributes)
        return _NAME.findall(" ".join(found))


Computation = dict[str, Instruction]


def count_traffic(hlo: str, chips: int) -> Traffic:
    counts = [traffic for _, traffic in by_kernel(hlo, chips)]
    return Traffic(sum(count.memory_bytes for count in counts), sum(count.sent_bytes for count in counts))


def by_kernel(hlo: str, chips: int) -> Iterator[tuple[Instruction, Traffic]]:
    """Each kernel's traffic over all the turns of its loops. Of a conditional, every branch counts."""
    found = _COMPUTATION.findall(hlo)
    computations = {name: _parsed(body) for _, name, body in found}

    def visit(computation: Computation, turns: int) -> Iterator[tuple[Instruction, Traffic]]:
        for step in computation.values():
            if step.opcode in _FREE or step.opcode.endswith("-done"):
                continue
            if step.opcode in ("while", "call", "async-start", "conditional"):
                keys = "body", "condition", "to_apply", "calls", r"\w+_computations?"
                for name in step.called(*keys):
                    yield from visit(computations[name], turns * _turns(step))
            elif step.opcode == "fusion":
                yield step, Traffic(turns * _fusion_bytes(computations[step.called("calls")[0]]), 0)
            else:
                moved, sent = _kernel_traffic(step, computation, chips)
                yield step, Traffic(turns * moved, turns * sent)

    (entry,) = (name for is_entry, name, _ in found if is_entry)
    return visit(computations[entry], 1)


def _parsed(body: str) -> Computation:
    return {
        name: Instruction(bool(root), name, shape, opcode, _NAME.findall(operands), attributes)
        for root, name, shape, opcode, operands, attributes in _INSTRUCTION.findall(body)
    }


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]


def _turns(step: Instruction) -> int:
    if step.opcode != "while":
        return 1
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', step.attributes)
    if known is None:
        raise ValueError(f"the compiler does not know how often the loop {step.name} turns")
    return int(known[1])


def _kernel_traffic(step: Instruction, computation: Computation, chips: int) -> Traffic:
    read = sum(_bytes_read(step, place, computation) for place in range(len(step.operands)))
    if (collective := step.opcode.removesuffix("-start")) in _SENT:
        ring = _ring_size(step, chips)
        written = {"all-gather": read * ring, "reduce-scatter": read // ring}.get(collective, read)
        return Traffic(read + written, round(read * _SENT[collective](ring)))
    # A library call's last result is scratch space, which it may never touch.
    without_scratch = step._replace(shape=re.sub(r"[su]8\[\d+\]\{0\}\)$", ")", step.shape))
    return Traffic(read + _bytes_written(without_scratch, computation), 0)


def _ring_size(step: Instruction, chips: int) -> int:
    """From `replica_groups`: a list of lists, [groups, size] of a range, or some axes of a mesh."""
    if listed := re.search(r"replica_groups=\{\{(.*?)\}", step.attributes):
        return len(_numbers(listed[1]))
    if ranged := re.search(r"replica_groups=\[\d+,(\d+)\]", step.attributes):
        return int(ranged[1])
    if mesh := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", step.attributes):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", mesh[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", mesh[2])
        return math.prod(int(part or sizes[axis]) for axis, part in axes)
    return chips


def _fusion_bytes(fused: Computation) -> int:
    def read(source: Instruction) -> int:
        """A slice of a stacked array reads only its own part."""
        uses = [
            read(user) if user.opcode == "bitcast" else _bytes_read(user, place, fused)
            for user in fused.values()
            for place, operand in enumerate(user.operands)
            if operand == source.name
        ]
        return source.size if source.is_root else min(source.size, sum(uses))

    (root,) = (step for step in fused.values() if step.is_root)
    parameters = (step for step in fused.values() if step.opcode == "parameter")
    return sum(map(read, parameters)) + _bytes_written(root, fused)


def _bytes_read(step: Instruction, place: int, computation: Computation) -> int:
    whole = computation[step.operands[place]].size
    if place == 0 and step.opcode in _READ_PART:
        return min(whole, step.size)
    if place == 0 and step.opcode in _IN_PLACE:  # a scatter adds to what is there
        return min(whole, _bytes_written(step, computation)) if step.opcode == "scatter" else 0
    return whole


def _bytes_written(step: Instruction, computation: Computation) -> int:
    if step.opcode in ("tuple", "bitcast"):
        return sum(_bytes_written(computation[operand], computation) for operand in step.operands)
    return computation[step.operands[_IN_PLACE[step.opcode]]].size if step.opcode in _IN_PLACE else step.size
