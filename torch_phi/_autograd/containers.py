"""Tensors that hold dense ones: DTensor, nested and sparse. A pointwise op runs on what they hold."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import torch_phi._private as private
from csrc_py.ir.program import Program
from csrc_py.planning.graph import name_of, sole_op

Local = Callable[[Sequence[Any]], Sequence[Tensor]]
Lift = Callable[[Program, Local, Sequence[Any]], Sequence[Tensor]]


def lifter(operands: Sequence[Any]) -> Lift | None:
    for x in operands:
        if isinstance(x, Tensor):
            if _is_distributed(x):
                return _distributed
            if x.is_nested:
                return _jagged if x.layout == torch.jagged else _nested
            if x.layout != torch.strided:
                return _sparse
    return None


def dense(x: Any) -> Any:
    return x.to_dense() if isinstance(x, Tensor) and x.layout != torch.strided else x


def _is_distributed(x: Any) -> bool:
    return type(x).__name__ == "DTensor"


def _distributed(program: Program, run: Local, operands: Sequence[Any]) -> list[Tensor]:
    """Each mesh dimension keeps the first sharding that it finds. Other operands are cut or gathered to match."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    spread = [x for x in operands if _is_distributed(x)]
    mesh, shape = spread[0].device_mesh, torch.broadcast_shapes(*(x.shape for x in spread))
    if any(isinstance(x, Tensor) and x.ndim and not _is_distributed(x) for x in operands):
        raise RuntimeError(f"{name_of(program)}: got mixed torch.Tensor and DTensor; distribute every tensor first")
    if any(x.device_mesh != mesh for x in spread):
        raise RuntimeError(f"{name_of(program)}: all DTensors must be on one device mesh")

    def sharded_axis(x: Any, mesh_dim: int) -> int | None:
        """Counted from the end, as broadcasting does."""
        placement = x.placements[mesh_dim]
        axis = placement.dim % x.ndim - x.ndim if type(placement) is Shard else None
        return axis if axis is not None and x.shape[axis] == shape[axis] != 1 else None

    axes = [next((a for x in spread if (a := sharded_axis(x, m)) is not None), None) for m in range(mesh.ndim)]

    def placements(own: Sequence[int], broadcast: Any) -> list[Any]:
        return [
            Replicate() if a is None else Shard(a + len(own)) if -a <= len(own) and own[a] != 1 else broadcast
            for a in axes
        ]

    def local(x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        x = x if isinstance(x, DTensor) else DTensor.from_local(x, mesh)
        x = x.redistribute(mesh, placements(x.shape, Replicate()))
        return x.to_local(grad_placements=placements(x.shape, Partial()))

    strides = torch.empty(shape, device="meta").stride()
    return [
        DTensor.from_local(result.contiguous(), mesh, placements(shape, None), shape=shape, stride=strides)
        for result in run([local(x) for x in operands])
    ]


def _jagged(program: Program, run: Local, operands: Sequence[Any]) -> list[Tensor]:
    first: Any = next(x for x in operands if isinstance(x, Tensor) and x.is_nested)
    ragged = next(axis for axis, size in enumerate(first.shape) if isinstance(size, torch.SymInt) and axis)

    def values(x: Any) -> Any:
        if not isinstance(x, Tensor) or (not x.is_nested and x.ndim < first.ndim - ragged):
            return x
        if not x.is_nested or x.ndim != first.ndim or x.shape[ragged] != first.shape[ragged]:
            x = x * torch.ones_like(first, dtype=x.dtype)  # torch broadcasts it, or says why not
        return x.values()

    return [
        torch.nested.nested_tensor_from_jagged(
            result, first.offsets(), first.lengths(), ragged, *private.cached_lengths(first)
        )
        for result in run([values(x) for x in operands])
    ]


def _nested(program: Program, run: Local, operands: Sequence[Any]) -> list[Tensor]:
    if any(isinstance(x, Tensor) and x.ndim and not x.is_nested for x in operands):
        raise RuntimeError(
            f"{name_of(program)}: a strided nested tensor goes only with others like it, or with scalars"
        )
    nested = {i: x.unbind() for i, x in enumerate(operands) if isinstance(x, Tensor) and x.is_nested}
    rows = [dict(zip(nested, row, strict=True)) for row in zip(*nested.values(), strict=True)]
    results = [run([row.get(i, x) for i, x in enumerate(operands)]) for row in rows]
    if not results:
        return [operands[min(nested)].clone()]
    return [torch.nested.as_nested_tensor(list(pieces)) for pieces in zip(*results, strict=True)]


def _sparse(program: Program, run: Local, operands: Sequence[Any]) -> Sequence[Tensor]:
    if program.derivations:  # a sparse gradient has reached a dense op
        return run([dense(x) for x in operands])
    (x, *others), record = operands, sole_op(program)
    if (
        not (record and record.sparse)
        or not isinstance(x, Tensor)
        or x.is_mkldnn
        or any(isinstance(other, Tensor) and other.ndim for other in others)
    ):
        layouts = " and ".join(str(x.layout) for x in operands if isinstance(x, Tensor))
        raise NotImplementedError(f"{name_of(program)}: not implemented for {layouts}; call to_dense() first")
    if record.name == "pow" and others[0] == 0:
        raise RuntimeError("pow: cannot raise a sparse tensor to the power 0, which would make it dense")
    if x.is_sparse:
        x = x.coalesce()
        values = run([x.values(), *others])[0]
        return [torch.sparse_coo_tensor(x.indices(), values, x.shape, is_coalesced=True, check_invariants=False)]
    by_row = x.layout in (torch.sparse_csr, torch.sparse_bsr)
    indices = (x.crow_indices(), x.col_indices()) if by_row else (x.ccol_indices(), x.row_indices())
    values = run([x.values(), *others])[0]
    return [torch.sparse_compressed_tensor(*indices, values, x.shape, layout=x.layout, check_invariants=False)]
