"""Write the Triton source of a pointwise kernel. Each program handles one Y by X tile of the two inner loops.

Its arguments are 8 bytes each: every loop's size; the strides of each tensor along each loop; each operand that it
reads (an address, or the bits of each part); and each result's address. Tensors are the operands, then the results.

A whole tile first runs the usual arm of every branch, and tests all their conditions at once. Only a tile that is
partial, or holds a rare value, runs the masked code with the special arms.
"""

from typing import NamedTuple

import torch

from csrc_py.backends.cuda.arithmetic import BODIES, Arithmetic, anywhere, from_bits, indent, spread, type_name
from csrc_py.ir.expr import ELEMENT, UNIFORM, Expr, walk
from csrc_py.ir.storage import stored_as
from csrc_py.planning.kernel import KernelSpec, Stride, Target

_GAPLESS = {Stride.UNIT: 0, Stride.ACROSS: 1}  # the loop along which a tensor moves in vectors


class Tile(NamedTuple):
    width: int
    height: int
    rank: int  # the number of loops
    wide: bool  # every vector starts at a multiple of 16 bytes


class KernelSource(NamedTuple):
    text: str
    parameters: dict[str, int]  # for an address, the bytes that it is a multiple of; 0 for an integer


def _addresses(tensor: int, parts: int, gapless: int | None, partial: bool) -> list[str]:
    """The pointer and mask of each access. Along a gapless loop, both parts move in one wide access."""
    if gapless is None:
        mask = ", mask=live" if partial else ""
        return [f"t{tensor} + (y * s{tensor}_1 + x * s{tensor}_0) * {parts} + {k}{{}}{mask}" for k in range(parts)]
    (inner, size), (outer, count) = [("x", "X"), ("y", "Y")][gapless], [("y", "Y"), ("x", "X")][gapless]
    along = f"({inner}0 * {parts} + tl.arange(0, {size} * {parts}))[None, :]"
    across = f"({outer}0 + tl.arange(0, {count}))[:, None]"
    mask = f", mask=({along} < n{gapless} * {parts}) & ({across} < n{1 - gapless})" if partial else ""
    return [f"t{tensor} + {across} * s{tensor}_{1 - gapless} * {parts} + {along}{{}}{mask}"]


def _load(tensor: int, names: list[str], gapless: int | None, partial: bool) -> list[str]:
    other = ", other=1" if partial else ""
    loads = [f"tl.load({place.format('')}{other})" for place in _addresses(tensor, len(names), gapless, partial)]
    if gapless is not None and len(names) == 2:
        loads = [f"tl.split(tl.reshape({loads[0]}, ({'X, Y' if gapless else 'Y, X'}, 2)))"]
    lines = [f"{', '.join(names)} = {', '.join(loads)}"]
    return lines + [f"{name} = tl.trans({name})" for name in names if gapless == 1]


def _store(tensor: int, values: list[str], target: Target, partial: bool) -> list[str]:
    values = [spread(value) for value in values]
    if target.total is None:
        places = _addresses(tensor, len(values), _GAPLESS.get(target.stride), partial)
        if len(places) < len(values):
            values = [f"tl.reshape(tl.join({', '.join(values)}), (Y, X * 2))"]
        return [f"tl.store({place.format(', ' + value)})" for place, value in zip(places, values, strict=True)]
    values = [f"tl.where(live, {value}, 0)" for value in values] if partial else values
    offsets, masks = [], ["tl.full((1, 1), 1, tl.int1)"]
    for loop, (index, summed) in enumerate(
        zip("xy", (target.stride is Stride.BROADCAST, target.rows_summed), strict=True)
    ):
        offsets.append(f"{f'tile_{index}' if summed else index} * s{tensor}_{loop}")
        masks += [f"({index} < n{loop})"] * (not summed)
        values = [f"tl.sum({value}, {1 - loop}, keep_dims=True)" if summed else value for value in values]
    place = f"t{tensor} + (tl.zeros((1, 1), tl.int64) + {' + '.join(offsets)}) * {len(values)}"
    return [f"tl.store({place} + {k}, {value}, mask={' & '.join(masks)})" for k, value in enumerate(values)]


def _position(tile: Tile) -> list[str]:
    lines = [
        f"X: tl.constexpr = {tile.width}",
        f"Y: tl.constexpr = {tile.height}",
        "rest = tl.program_id(0).to(tl.int64)",
    ]
    for loop, (index, size) in enumerate([("x", "X"), ("y", "Y")]):
        lines += [f"tiles = (n{loop} + ({size} - 1)) // {size}", f"tile_{index} = rest % tiles", "rest = rest // tiles"]
        lines += [f"{index}0 = tile_{index} * {size}"]
    return [*lines, "x = (x0 + tl.arange(0, X))[None, :]", "y = (y0 + tl.arange(0, Y))[:, None]"]


def write_kernel(spec: KernelSpec, tile: Tile) -> KernelSource:
    results, loops = spec.lowered(BODIES), range(tile.rank)
    roots = [part for parts in results for part in parts]
    leaves: dict[Expr, str] = {e: "a{}_{}".format(*e.attr) for e in walk(roots) if e.op in (ELEMENT, UNIFORM)}
    head, parameters, loads = _position(tile), {}, []
    counts: list[int] = []  # the parts of each tensor

    def address(part: torch.dtype, parts: int, stride: Stride) -> int:
        k, size, vectors = len(counts), part.itemsize * parts, tile.wide and stride in _GAPLESS
        parameters[f"p{k}"] = 16 if vectors else size
        head.append(f"t{k} = tl.cast(p{k}, tl.pointer_type({type_name(part)}))")
        head.extend(f"s{k}_{loop} = s{k}_{loop} * {16 // size}" for loop in loops if vectors and size < 16)
        counts.append(parts)
        return k

    for operand, stride, _, _ in spec.sources:
        whole, dtype, _ = spec.graph.inputs[operand]
        names = [f"a{operand}_{k}" for k in range(1 + dtype.is_complex)]
        if stride is None:
            parameters.update({f"bits_{name}": 0 for name in names})
            widen = str if whole.uniform else spread
            head += [f"{name} = {widen(from_bits(f'bits_{name}', stored_as(dtype)))}" for name in names]
        elif whole.uniform:  # a number that a compiled graph holds in the device's memory
            tensor = address(stored_as(dtype), len(names), stride)
            head += [f"{name} = tl.load(t{tensor} + {k})" for k, name in enumerate(names)]
        else:
            loads.append((address(stored_as(dtype), len(names), stride), names, _GAPLESS.get(stride)))
    stores = [address(parts[0].dtype, len(parts), t.stride) for parts, t in zip(results, spec.targets, strict=True)]
    for loop in loops[2:]:
        head += [f"t{k} += rest % n{loop} * s{k}_{loop} * {count}" for k, count in enumerate(counts)]
        head += [f"rest = rest // n{loop}"]

    def run(partial: bool) -> list[str]:
        arithmetic = Arithmetic(dict(leaves), special=partial)
        lines = ["live = (x < n0) & (y < n1)"] * partial
        lines += [line for load in loads for line in _load(*load, partial)] + arithmetic.emit(roots)
        writes = []
        for tensor, parts, target in zip(stores, results, spec.targets, strict=True):
            writes += _store(tensor, [arithmetic.names[part] for part in parts], target, partial)
        if not arithmetic.conditions:
            return indent(lines + writes)
        rare = anywhere(spread(f"({' | '.join(arithmetic.conditions)})"))
        return indent([*lines, f"again = {rare}", "if not again:", *indent(writes)])

    # Without a mask, whole tiles get 16-byte accesses whatever the tensor's length.
    body = [*head, "again = (x0 + X > n0) | (y0 + Y > n1)", "if not again:", *run(False), "if again:", *run(True)]
    sizes = [f"n{loop}" for loop in loops] + [f"s{k}_{loop}" for k in range(len(counts)) for loop in loops]
    parameters = dict.fromkeys(sizes, 0) | parameters
    return KernelSource("\n".join([f"def pointwise({', '.join(parameters)}):", *indent(body), ""]), parameters)
