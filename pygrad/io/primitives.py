"""Moved."""  # FORWARD

from .flatten import isolated_scope

aside = isolated_scope  # FORWARD
