"""`explain`: what `compile` fuses in a model, and what it does not."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx

from torch_phi._compile.backend import as_eager, outside_enable, wrap
from torch_phi._compile.rewrite import Fused, Outcome, rewrite
from torch_phi._fusion.enable import call_of
from torch_phi._fusion.routes import OURS, route_of

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n(.*)')
_LIBRARIES = tuple(Path(file).parents[depth].as_posix() + "/" for file, depth in ((torch.__file__, 0), (__file__, 1)))


def _source(node: fx.Node) -> str:
    """The innermost line of the user's code."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not Path(frame[0]).as_posix().startswith(_LIBRARIES)] or frames
    return f"{Path(own[-1][0]).name}:{own[-1][1]}: {own[-1][2].strip()}" if own else "(no source)"


def _op(node: fx.Node) -> str:
    name, args = call_of(node)
    if name == OURS:
        return str(args[0]).split()[1]
    return route_of(name).name.strip("_") or getattr(node.target, "__name__", str(node.target))


def _counted(names: Iterable[str]) -> str:
    return ", ".join(name + f" x{count}" * (count > 1) for name, count in Counter(names).items())


def _ending(region: Fused, left: dict[fx.Node, str]) -> str:
    consumer = region.consumer
    if any(result.is_sum for result in region.kernel.results):
        return "a sum"
    if not region.last:
        return "a change of shape, or the limit on a kernel's length"
    if consumer.op == "output":
        return "the end of the graph"
    return f"{_op(consumer)}, because {left.get(consumer, 'it does not fuse')}"


def _lines(outcomes: Sequence[Outcome]) -> Iterator[str]:
    count = 0
    for number, (fused, left) in enumerate(outcomes, 1):
        yield f"Graph {number} of {len(outcomes)}"
        for count, region in enumerate(fused, count + 1):  # noqa: B020
            results = region.kernel.results
            yield f"  Region {count}: shape {list(results[0].domain)}"
            yield f"    ops: {_counted(step.op for step in region.kernel.program.steps)}"
            yield from (f"    {line}" for line in dict.fromkeys(map(_source, region.nodes)))
            yield f"    ended by {_ending(region, left)}"
        rows = Counter(
            (_op(node), reason, _source(node)) for node, reason in left.items() if not route_of(call_of(node)[0]).view
        )
        for (op, reason, source), times in rows.items():
            yield f"  Left alone: {op}{f' x{times}' * (times > 1)}, because {reason}"
            yield f"    {source}"
    if len(outcomes) != 1:
        yield "Code outside the graphs runs one op at a time, as under enable(). TORCH_LOGS=graph_breaks says why."


def explain(model: Callable[..., Any], **options: Any) -> Callable[..., None]:
    """A function that runs the model once, as `compile` would, and prints its regions.

    Like torch's own `explain`, it clears torch.compile's caches.
    """

    def report(*args: Any, **kwargs: Any) -> None:
        outcomes: list[Outcome] = []

        def collect(module: fx.GraphModule, inputs: Sequence[Any], **_: Any) -> Callable[..., Any]:
            outcomes.extend(rewrite(module))
            return outside_enable(as_eager(module))

        torch.compiler.reset()
        try:
            wrap(model, options | {"backend": collect})(*args, **kwargs)
        finally:
            torch.compiler.reset()
        print("\n".join(_lines(outcomes)))

    return report
