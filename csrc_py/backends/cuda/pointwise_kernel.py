"""Write the Triton source of a pointwise kernel. Each program handles one Y by X tile of the two inner loops.

Its arguments are: each loop's size; the strides of each tensor along each loop; each tensor's address; and
the bits of each part of each operand that is passed by value. Tensors are the operands, then the results.
"""

import hashlib
import linecache
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from csrc_py.backends.cuda.arithmetic import BODIES, Arithmetic, from_bits, indent, spread, type_name
from csrc_py.backends.cuda.launch import ADDRESS
from csrc_py.ir.expr import ELEMENT, UNIFORM, Expr, walk
from csrc_py.ir.storage import stored_as
from csrc_py.planning.call import kernel_graph
from csrc_py.planning.graph import Graph

# Contraction would break the formulas' exact sums, and libdevice would otherwise flush subnormals.
OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}


class Source(NamedTuple):
    operand: int
    by_value: bool
    gapless: int | None  # the inner loop, 0 or 1, along which its stride is 1
    conj: bool
    neg: bool


class Target(NamedTuple):
    gapless: int | None
    summed: tuple[bool, bool] | None  # whether a tile is summed along each of its loops; None if not a sum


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
    if target.summed is None:
        places = _addresses(tensor, len(values), target.gapless, partial)
        if len(places) < len(values):
            values = [f"tl.reshape(tl.join({', '.join(values)}), (Y, X * 2))"]
        return [f"tl.store({place.format(', ' + value)})" for place, value in zip(places, values, strict=True)]
    # Each tile writes its own sums, which a second pass adds up: no atomics, so the result is reproducible.
    values = [f"tl.where(live, {value}, 0)" for value in values] if partial else values
    offsets, masks = [], ["tl.full((1, 1), 1, tl.int1)"]
    for loop, (index, summed) in enumerate(zip("xy", target.summed, strict=True)):
        offsets.append(f"{f'tile_{index}' if summed else index} * s{tensor}_{loop}")
        masks += [f"({index} < n{loop})"] * (not summed)
        values = [f"tl.sum({value}, {1 - loop}, keep_dims=True)" if summed else value for value in values]
    place = f"t{tensor} + (tl.zeros((1, 1), tl.int64) + {' + '.join(offsets)}) * {len(values)}"
    return [f"tl.store({place} + {k}, {value}, mask={' & '.join(masks)})" for k, value in enumerate(values)]


def _source(graph: Graph, sources: tuple[Source, ...], targets: tuple[Target, ...], rank: int) -> tuple[str, list[str]]:
    bits = {source.operand: (source.conj, source.neg) for source in sources}
    results = kernel_graph(graph, bits, [target.summed is not None for target in targets], BODIES)
    roots = [part for parts in results for part in parts]
    leaves: dict[Expr, str] = {
        expr: "a{}_{}".format(*expr.attr) for expr in walk(roots) if expr.op in (ELEMENT, UNIFORM)
    }
    pointed: list[torch.dtype] = []
    loads, values, head = [], [], []
    for operand, by_value, gapless, _, _ in sources:
        leaf, dtype, _ = graph.inputs[operand]
        names = [f"a{operand}_{k}" for k in range(1 + dtype.is_complex)]
        if by_value:
            values += [f"bits_{name}" for name in names]
            widen = str if leaf.uniform else spread
            head += [f"{name} = {widen(from_bits(f'bits_{name}', stored_as(dtype)))}" for name in names]
        else:
            loads.append((len(pointed), names, gapless))
            pointed.append(stored_as(dtype))
    pointed += [parts[0].dtype for parts in results]

    head += [f"n{loop} = tl.cast(size{loop}, tl.int64)" for loop in range(rank)]  # int32 would overflow in cdiv
    head += ["rest = tl.program_id(0).to(tl.int64)"]
    for loop, (index, size) in enumerate([("x", "X"), ("y", "Y")]):
        head += [f"tile_{index} = rest % tl.cdiv(n{loop}, {size})", f"rest = rest // tl.cdiv(n{loop}, {size})"]
        head += [f"{index}0 = tile_{index} * {size}"]
    head += ["x = (x0 + tl.arange(0, X))[None, :]", "y = (y0 + tl.arange(0, Y))[:, None]"]
    head += [f"t{k} = tl.cast(p{k}, tl.pointer_type({type_name(d)}))" for k, d in enumerate(pointed)]
    parts = [len(names) for _, names, _ in loads] + [len(parts) for parts in results]
    for loop in range(2, rank):
        head += [f"t{k} += rest % n{loop} * s{k}_{loop} * {count}" for k, count in enumerate(parts)]
        head += [f"rest = rest // n{loop}"]

    arithmetic = Arithmetic(leaves)
    computation = arithmetic.emit(roots)

    def tile(partial: bool) -> list[str]:
        lines = ["live = (x < n0) & (y < n1)"] * partial
        lines += [line for load in loads for line in _load(*load, partial)] + computation
        for tensor, (result, target) in enumerate(zip(results, targets, strict=True), len(loads)):
            lines += _store(tensor, [arithmetic.names[part] for part in result], target, partial)
        return indent(lines)

    arguments = [f"size{loop}" for loop in range(rank)]
    arguments += [f"s{k}_{loop}" for k in range(len(pointed)) for loop in range(rank)]
    arguments += [f"p{k}: ADDRESS" for k in range(len(pointed))] + [f"{name}: tl.int64" for name in values]
    # Without a mask, whole tiles get 16-byte accesses whatever the tensor's length.
    body = [*head, "if (x0 + X <= n0) & (y0 + Y <= n1):", *tile(False), "else:", *tile(True)]
    signature = f"def pointwise({', '.join(arguments)}, X: tl.constexpr, Y: tl.constexpr):"
    return "\n".join([signature, *indent(body), ""]), values


@lru_cache(maxsize=1024)
def pointwise_kernel(graph: Graph, sources: tuple[Source, ...], targets: tuple[Target, ...], rank: int) -> Any:
    """The source holds only names and numbers from this module and the formulas, never a user's text."""
    source, values = _source(graph, sources, targets, rank)
    filename = f"<torch_phi {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)  # Triton reads it
    namespace = {"__name__": __name__, "tl": tl, "libdevice": libdevice, "ADDRESS": ADDRESS}
    exec(compile(source, filename, "exec"), namespace)
    return triton.jit(namespace["pointwise"], do_not_specialize=values)
