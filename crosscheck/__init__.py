"""Comparisons with PyTorch. Run them with `pytest crosscheck`."""
