"""Moved."""  # FORWARD

from .files import check_not_foreign  # FORWARD

refuse_foreign = check_not_foreign  # FORWARD
