"""The decode step on 4-bit weights as a bar chart, in SVG."""

from html import escape

from benchmarks.record import Record, figure
from benchmarks.speed.cells import ANY_ISA, ISAS, LLAMA_CPP, LONG, OPENVINO, SHORT, Cell
from benchmarks.speed.report import fastest
from benchmarks.workspace import MODELS

PROMPTS = (SHORT, LONG)
MARGIN, LINE = 16, 20
LABEL_WIDTH, BAR_WIDTH, VALUE_WIDTH = 170, 200, 50
PANEL_WIDTH = LABEL_WIDTH + BAR_WIDTH + VALUE_WIDTH
OURS, THEIRS = "#d9480f", "#868e96"

Bar = tuple[float, str, bool]  # milliseconds, the label, and whether it is ours


def draw(record: Record, isa: str) -> str:
    """A panel for each model and prompt length, each to its own scale."""
    heading = f"Milliseconds per step, on Q4_K_M or the peer's own int4; {ISAS[isa]}"
    parts = [_text(MARGIN, MARGIN + 10, heading, bold=True)]
    top = MARGIN + 2 * LINE
    for model in MODELS:
        panels = {prompt: _bars(record, isa, model, prompt) for prompt in PROMPTS}
        for column, (prompt, bars) in enumerate(panels.items()):
            if bars:
                title = f"SmolLM2-{model.upper()}, {prompt:,}-token prompt"
                parts += _panel(MARGIN + column * PANEL_WIDTH, top, title, bars)
        if any(panels.values()):
            top += LINE * (2 + max(map(len, panels.values())))
    width, height = 2 * MARGIN + len(PROMPTS) * PANEL_WIDTH, top - LINE
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">',
            f'<rect width="{width}" height="{height}" rx="6" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bars(record: Record, isa: str, model: str, prompt: int) -> list[Bar]:
    bars = {  # of several contestants, the fastest counts
        "beamchat, 1 beam": (isa, ["beamchat"], "Q4_K_M", 1),
        "beamchat, 5 beams": (isa, ["beamchat"], "Q4_K_M", 5),
        "llama.cpp, 1 beam": (isa, LLAMA_CPP, "Q4_K_M", 1),
        "OpenVINO, 5 beams": (ANY_ISA, OPENVINO, "int4", 5),
        "ONNX Runtime, 5 beams": (ANY_ISA, ["onnxruntime"], "int4", 5),
    }
    return sorted(
        (ms, label, "beamchat" in names)
        for label, (on, names, weights, beams) in bars.items()
        if (ms := fastest(record, (Cell(on, model, who, weights, prompt, beams) for who in names)))
    )


def _panel(left: int, top: int, title: str, bars: list[Bar]) -> list[str]:
    parts = [_text(left, top, title, bold=True)]
    start = left + LABEL_WIDTH
    for line, (value, name, ours) in enumerate(bars, start=1):
        y, length = top + line * LINE, round(BAR_WIDTH * value / bars[-1][0])
        colour = OURS if ours else THEIRS
        parts += [
            _text(left, y, name),
            f'<rect x="{start}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
            _text(start + length + 5, y, figure(value)),
        ]
    return parts


def _text(x: int, y: int, text: str, bold: bool = False) -> str:
    weight = ' font-weight="bold"' if bold else ""
    return f'<text x="{x}" y="{y}" fill="#212529"{weight}>{escape(text)}</text>'
