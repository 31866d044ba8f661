"""Results as Markdown tables and SVG charts."""

import os
import platform
import re
import statistics
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_PACKAGES = ("onnxruntime", "keras", "tensorflow", "tf2onnx", "onnxslim", "openvino")


@dataclass
class Table:
    """Rows are given as mappings from column to text, and may leave columns out."""

    caption: str
    rows: list[dict[str, str]] = field(default_factory=list)
    bars: dict[str, float] = field(default_factory=dict)
    """Ratios to chart, by label."""

    def markdown(self):
        columns = list(
            dict.fromkeys(key for row in sorted(self.rows, key=len)[::-1] for key in row)
        )
        lines = [columns, ["---"] + ["--:"] * (len(columns) - 1)]
        lines += [[row.get(column, "") for column in columns] for row in self.rows]
        return "\n".join([self.caption, "", *(f"| {' | '.join(line)} |" for line in lines)])

    def add_mean(self, ratios, digits=2):
        """A last row with the geometric mean of each column's ratios."""
        means = {key: statistics.geometric_mean(each) for key, each in ratios.items() if each}
        cells = {key: f"**{times(mean, digits)}**" for key, mean in means.items()}
        self.rows.append({"Model": "**Geometric mean**", **cells})

    def svg(self):
        """A bar for each ratio, with a line at 1."""
        left, span, pitch = 140, 420, 22
        unit, height = span / max(1, *self.bars.values()), pitch * len(self.bars) + 16
        parts = ['<rect width="100%" height="100%" fill="white"/>']
        for index, (label, ratio) in enumerate(self.bars.items()):
            top, colour = 8 + index * pitch, "#2f6fb0" if ratio >= 1 else "#c0563a"
            end = left + max(ratio, 1) * unit
            parts += [
                f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{left}" y="{top}" width="{ratio * unit:.0f}" height="16" '
                f'fill="{colour}"/>',
                f'<text x="{end + 6:.0f}" y="{top + 13}">{ratio:.3g}x</text>',
            ]
        parts.append(f'<path d="M{left + unit:.0f} 2V{height - 2}" stroke="#222"/>')
        size = f'width="{left + span + 60}" height="{height}"'
        opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" '
        return "\n".join([opening + 'font-size="13">', *parts, "</svg>\n"])


def times(ratio, digits=2):
    return f"{ratio:.{digits}f}x"


def megabytes(count):
    return f"{count / 10**6:,.0f} MB"


def machine():
    processor = platform.processor() or platform.machine()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    installed = [f"Python {platform.python_version()}"]
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            installed.append(f"{package} {version(package)}")
    return f"{os.cpu_count()} cores of {processor}, {platform.system()}; {', '.join(installed)}."


def publish(page, section, tables):
    """Replace one section's figures in a Markdown page. Charts go to `charts/` beside it."""
    parts = []
    for table in tables:
        parts.append(table.markdown())
        if table.bars:
            chart = page.parent / "charts" / f"{section}.svg"
            chart.parent.mkdir(parents=True, exist_ok=True)
            chart.write_text(table.svg())
            parts.append(f"![The ratios of the table above](charts/{chart.name})")
    _replace(page, section, parts)
    _replace(page, "machine", [f"Measured on {machine()}"])


def _replace(page, section, parts):
    opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
    block = "\n\n".join([opening, *parts, closing])
    text = page.read_text() if page.exists() else ""
    before, _, rest = text.partition(opening)
    page.parent.mkdir(parents=True, exist_ok=True)
    page.write_text(before + block + (rest.partition(closing)[2] or "\n\n"))
