"""Draw docs/images/speed.png from the first table of docs/benchmarks.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"

if __name__ == "__main__":
    blocks = (DOCS / "benchmarks.md").read_text("utf-8").split("\n\n")
    table = next(block for block in blocks if block.startswith("|"))
    header, _, *rows = ([cell.strip() for cell in line.split("|")] for line in table.splitlines())
    names, ratios = zip(*((row[1], float(row[header.index("ratio")])) for row in rows))
    ax = Figure((6.4, 2.6), layout="constrained").subplots()
    ax.bar_label(ax.barh(names, ratios, color="#3b75af"), fmt="%.1fx", padding=3)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xlabel="speed of Model.fit, where the best of PyTorch and JAX is 1")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    ax.figure.savefig(DOCS / "images" / "speed.png", dpi=110)
