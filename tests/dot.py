"""Graphviz's `dot` program, which pip does not install and so a machine may lack."""

import io
import os
import shutil

import pytest

# CI sets REQUIRE_DOT, so that there a missing program fails the tests that render.
RENDERS = bool(shutil.which("dot") or os.environ.get("REQUIRE_DOT"))
needs_dot = pytest.mark.skipif(not RENDERS, reason="Graphviz's dot program is not on the PATH")


def render_blank(monkeypatch):
    """Put a blank picture, 30 by 20, in the place of each one from `dot`."""
    from matplotlib.image import imsave

    imsave(png := io.BytesIO(), [[0] * 30] * 20, format="png")
    monkeypatch.setattr("graphviz.Digraph.pipe", lambda *_, **__: png.getvalue())
