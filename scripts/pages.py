"""Put generated text into a page of the docs, between `<!-- name -->` and `<!-- /name -->`."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def fill(page: str, name: str, text: str) -> None:
    path, start, end = DOCS / page, f"<!-- {name} -->", f"<!-- /{name} -->"
    filled, count = re.subn(f"{start}.*{end}", lambda _: f"{start}\n{text}\n{end}", path.read_text("utf-8"), flags=re.S)
    assert count == 1, f"{page} has no place for {name}"
    path.write_text(filled, "utf-8")
