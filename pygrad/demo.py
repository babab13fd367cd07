"""Moved."""  # FORWARD

from importlib import import_module  # FORWARD

main = import_module("pygrad.__main__").demo  # FORWARD
