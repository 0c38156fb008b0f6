"""Write the chart and tables of docs/performance.md, and those of the README, from benchmarks/results."""

import csv
import math
from collections.abc import Callable, Iterable
from statistics import geometric_mean

import matplotlib.pyplot as plt
import pages

RESULTS = pages.DOCS.parent / "benchmarks" / "results"
GROUPS = {
    "headline": "arithmetic ops, as above",
    "avx2": "the same, with both sides held to AVX2",
    "tiny": "the same on 16 elements",
    "forward": "arithmetic and cheap real ops, forward only",
    "fuse": "`compress`, `modrelu` and the fused polar chain",
    "cheap": "cheap real ops, `real`, `imag`, `conj`, `complex`",
    "dtypes": "float64, complex128 and 16-bit floats",
    "integers": "integers and bool, forward",
    "numbers": "a Python number as one operand",
    "layouts": "nine other layouts",
    "permute": "`permute_copy`, forward",
    "diag": "`diag`",
    "interfaces": "`out=`, `phi.grad`, `enable()`, `torch.compile`, `phi.compile`",
    "one thread": "one thread",
    "kept": "real `abs`, forward, with eight results alive",
    "sizes": "2^10 to 2^21 elements",
}


def read(name: str) -> list[dict[str, str]]:
    with (RESULTS / name).open() as file:
        return list(csv.DictReader(file))


def gain(row: dict[str, str], peer: str = "torch eager") -> float:
    return float(row[peer]) / float(row["torch_phi"])


def fastest(row: dict[str, str]) -> str:
    columns = list(row)
    peers = columns[columns.index("torch eager") : columns.index("copy")]
    return min((peer for peer in peers if row[peer]), key=lambda peer: float(row[peer]))


def size(row: dict[str, str]) -> str:
    return f"2^{round(math.log2(int(row['size'])))}"


def label(row: dict[str, str]) -> str:
    notes = [row[key] for key, usual in (("layout", "contiguous"), ("interface", "function")) if row[key] != usual]
    return ", ".join([f"`{row['op']}` {row['dtype']}", *notes, *["forward"] * (row["backward"] == "False"), size(row)])


def means(rows: Iterable[dict[str, str]]) -> tuple[str, str]:
    pairs = [(gain(row), gain(row, fastest(row))) for row in rows]
    eager, best = (f"{geometric_mean(column):.1f}x" for column in zip(*pairs, strict=True))
    return eager, best


def chart(rows: list[dict[str, str]]) -> None:
    figure, axes = plt.subplots(1, 2, figsize=(10, 5), sharex=True, sharey=True, layout="constrained")
    for panel, count in zip(axes, dict.fromkeys(map(size, rows)), strict=True):
        chosen = [row for row in rows if size(row) == count]
        for shift, name, gains in [
            (-0.2, "over torch eager", [gain(row) for row in chosen]),
            (0.2, "over the fastest peer", [gain(row, fastest(row)) for row in chosen]),
        ]:
            bars = panel.barh([i + shift for i in range(len(chosen))], [g - 1 for g in gains], 0.4, 1, label=name)
            panel.bar_label(bars, [f"{g:.1f}" for g in gains], padding=2, fontsize=8)
        panel.set_yticks(range(len(chosen)), [f"{row['op']}, {row['dtype']}" for row in chosen])
        panel.set(
            title=f"About {count} elements", xscale="log", xlim=(0.7, 130), xlabel="times faster, forward + backward"
        )
        panel.set_xticks([1, 3, 10, 30, 100], ["1", "3", "10", "30", "100"])
    axes[0].invert_yaxis()
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(pages.DOCS / "performance.png", dpi=85)


def report_steps(fill: Callable) -> None:
    models: dict[str, dict[str, dict[str, str]]] = {}
    for row in read("models.csv"):
        models.setdefault(row["model"], {})[row["contender"]] = row

    def best(model: str, contender: str) -> dict[str, str] | None:
        rows = [row for name, row in models[model].items() if name.startswith(contender)]
        return max(rows, key=ratio, default=None)

    def ratio(row: dict[str, str]) -> float:
        return float(row["eager ms"]) / float(row["ms"])

    def cell(model: str, contender: str, spread: bool) -> str:
        if (row := best(model, contender)) is None:
            return "fails" if contender == "torch.compile" else ""
        return f"{ratio(row):.2f}x" + f" ± {float(row['spread']) / 2:.0%}" * spread

    def mean(names: list[str], contender: str) -> str:
        rows = [row for name in names if (row := best(name, contender))]
        return f"**{geometric_mean(map(ratio, rows)):.2f}x**" + " where it runs" * (len(rows) < len(names))

    def details(names: list[str], contenders: list[str]) -> list[list[str]]:
        return [
            [
                name,
                f"{float(ours['eager ms']):.0f}",
                *(cell(name, each, True) for each in contenders),
                ours["first step s"],
                f"{float(ours['peak MB']):.0f} (eager: {float(models[name]['torch eager']['peak MB']):.0f})",
            ]
            for name in names
            for ours in [models[name]["phi.compile"]]
        ]

    packages = [name for name in models if " " not in name]
    short, long = (
        ["phi.compile", "phi.enable", "torch.compile"],
        ["phi.compile", "phi.fuse", "phi.enable", "torch.compile"],
    )
    lines = [[name, *(cell(name, each, False) for each in short)] for name in packages]
    lines += [["geometric mean", *(mean(packages, each) for each in short)]]
    fill("steps", ["Package", *(f"`{each}`" for each in short)], lines, "../README.md")
    own = [name for name in models if name not in packages]
    for place, names, contenders in (("packages", packages, long), ("models", own, [*long, "JAX"])):
        header = ["Step", "Eager, ms", *contenders, "phi.compile's first step, s", "Its memory, MB"]
        means = (
            [["geometric mean", "", *(mean(names, each) for each in contenders), "", ""]] if names is packages else []
        )
        fill(place, header, details(names, contenders) + means)


def main() -> None:
    rows = read("peers.csv") + read("sweep.csv")
    groups = {name: [row for row in rows if row["group"] == name] for name in GROUPS} | {"avx2": read("avx2.csv")}
    chart(groups["headline"])

    def fill(name: str, header: list[str], lines: Iterable, page: str = "performance.md") -> None:
        pages.fill(page, name, pages.table(header, lines))

    fill(
        "cases",
        ["Case", "ms", "Over eager", "Over eager with huge pages", "Over the fastest peer", "Time over a copy's"],
        [
            [
                label(row),
                f"{float(row['torch_phi']) / 1000:.3g}",
                *(f"{gain(row, peer):.1f}x" for peer in ("torch eager", "torch eager, huge pages")),
                f"{gain(row, fastest(row)):.1f}x ({fastest(row)})",
                f"{1 / gain(row, 'copy'):.1f}",
            ]
            for row in groups["headline"] + [row for row in groups["fuse"] if row["layout"] == "contiguous"]
        ],
    )
    fill(
        "groups",
        ["Group", "Cases", "Over eager", "Below 0.9x", "Worst case"],
        [
            [GROUPS[name], len(chosen), means(chosen)[0], sum(gain(row) < 0.9 for row in chosen)]
            + [f"{gain(worst):.2f}x: {label(worst)}" for worst in [min(chosen, key=gain)]]
            for name, chosen in groups.items()
        ],
    )
    fill(
        "bodies",
        ["Function", "ms", "Over eager", "Over torch.compile", "Over JAX"],
        [
            [f"`{row['op']}`", f"{float(row['torch_phi']) / 1000:.2f}", f"{gain(row):.1f}x"]
            + [
                f"{min(gain(row, peer) for peer in row if peer.startswith(name) and row[peer]):.1f}x"
                for name in ("torch.compile", "JAX")
            ]
            for row in rows
            if row["group"] == "bodies"
        ],
    )
    report_steps(fill)
    fill("footprint", ["Measure", "Figure"], [list(row.values()) for row in read("footprint.csv")])
    summary = [
        ("14 arithmetic ops in float32 and complex64", groups["headline"]),
        (
            "`abs`, `angle` and `sgn` in complex64",
            [r for r in groups["headline"] if r["op"] in ("abs", "angle", "sgn")],
        ),
        ("fused magnitude-and-phase chains", groups["fuse"]),
    ]
    lines = [[name, *means(chosen)] for name, chosen in summary]
    for page in ("performance.md", "../README.md"):
        fill("headline", ["Forward + backward", "Over torch eager", "Over the fastest peer"], lines, page)


if __name__ == "__main__":
    main()
