"""Run the code of docs/tutorial.md, and save each figure that it names in docs/images/."""

import argparse
import io
import re
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

DOCS = Path(__file__).parent.parent / "docs"


def main(arguments: list[str] | None = None) -> None:
    """Save a block's figures before the next block can close them."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DOCS / "images")
    folder = parser.parse_args(arguments).folder
    folder.mkdir(parents=True, exist_ok=True)
    plt.switch_backend("agg")
    names = {"__name__": "tutorial"}
    for block in re.findall(
        r"```python\n(.*?)```", (DOCS / "tutorial.md").read_text("utf-8"), re.S
    ):
        exec(block, names)
        for label in plt.get_figlabels():
            plt.figure(label).savefig(png := io.BytesIO(), dpi=90)
            plt.close(label)
            # A palette makes the file much smaller.
            Image.open(png).convert("RGB").quantize(256).save(
                folder / f"{label}.png", optimize=True
            )


if __name__ == "__main__":
    main()
