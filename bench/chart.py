#!/usr/bin/env python3
"""Draws the README's chart from the tables of docs/performance.md, so that each figure is written down only once.

Usage: bench/chart.py > docs/images/headline.svg
"""

from html import escape
from pathlib import Path
from typing import NamedTuple

PAGE = Path(__file__).resolve().parents[1] / "docs/performance.md"
WIDTH, BARS_AT, PIXELS_PER_UNIT, ROW_HEIGHT = 800, 330, 130, 21


class Bar(NamedTuple):
    label: str
    row: str
    """How the row of a table starts."""
    column: int
    """The cell that has the ratio, counted from 0."""


GROUPS = {
    "Whole models, beside torch.compile": [
        Bar("Llama, prefill", "`llama_prefill`", 2),
        Bar("Llama, decode step", "`llama_step`", 2),
        Bar("Llama, training", "`llama_train`", 2),
        Bar("Qwen3 MoE, prefill", "`moe_prefill`", 2),
        Bar("Qwen3 MoE, training", "`moe_train`", 2),
        Bar("ViT", "`vit`", 2),
        Bar("ViT, training", "`vit_train`", 2),
        Bar("ResNet-50", "`resnet`", 2),
        Bar("ResNet-50, training", "`resnet_train`", 2),
    ],
    "Operations, beside the library that PyTorch uses": [
        Bar("GEMM, prefill, beside cuBLASLt", "prefill", 2),
        Bar("GEMM, decode, beside cuBLASLt", "decode", 2),
        Bar("Block-scaled fp8, beside cuBLASLt", "fp8 with block scales", 3),
        Bar("int4 weights, decode, beside bf16", "int4 in groups", 3),
        Bar("Grouped GEMM, beside grouped_mm", "`grouped_matmul`", 2),
        Bar("Attention, beside cuDNN", "Forward |", 1),
        Bar("Paged decode, beside cuDNN", "Paged decode", 1),
        Bar("3x3 convolution, beside cuDNN", "dense, 3", 1),
    ],
}

STYLE = """text{font:13px sans-serif;fill:#1f2328}.group{font-weight:bold}.faster{fill:#2a7ab0}.slower{fill:#c9622b}
line{stroke:#1f2328}.page{fill:#fff}"""


def ratio_of(bar: Bar, page: str) -> float:
    (row,) = (line for line in page.splitlines() if line.startswith(f"| {bar.row}"))
    return float(row.split("|")[1 + bar.column].strip(" *"))


def drawn(bar: Bar, ratio: float, y: int) -> list[str]:
    length = round(ratio * PIXELS_PER_UNIT)
    kind = "faster" if ratio >= 1 else "slower"
    return [
        f'<text x="{BARS_AT - 10}" y="{y}" text-anchor="end">{escape(bar.label)}</text>',
        f'<rect class="{kind}" x="{BARS_AT}" y="{y - 12}" width="{length}" height="15"/>',
        f'<text x="{BARS_AT + max(length, PIXELS_PER_UNIT) + 6}" y="{y}">{ratio:.2f}</text>',
    ]


def chart(page: str) -> str:
    shapes = []
    y = 0
    level = BARS_AT + PIXELS_PER_UNIT
    for title, bars in GROUPS.items():
        y += ROW_HEIGHT + 8
        shapes.append(f'<text class="group" x="10" y="{y}">{escape(title)}</text>')
        top = y + 5
        for bar in bars:
            y += ROW_HEIGHT
            shapes += drawn(bar, ratio_of(bar, page), y)
        shapes.append(f'<line x1="{level}" x2="{level}" y1="{top}" y2="{y + 7}"/>')
    y += ROW_HEIGHT + 4
    shapes.append(f'<text x="{level}" y="{y}" text-anchor="middle">The line is the peer\'s speed, on an H100.</text>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 12}" width="{WIDTH}">'
    background = '<rect class="page" width="100%" height="100%"/>'
    return "\n".join([start, f"<style>{STYLE}</style>", background, *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(PAGE.read_text()))
