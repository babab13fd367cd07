"""Writing a file all at once or not at all, and naming the file in any error from reading one."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import Any, BinaryIO, TypeAlias

Path = str | os.PathLike[str]
#: Nested data from a file, or for one. Nothing is known of its form until it has been checked.
Json: TypeAlias = Any
SUFFIXES = (".safetensors", ".h5")  # those that load again


def suffix_of(path: Path, allowed: tuple[str, ...] = SUFFIXES) -> str:
    """Return the suffix that says which format a file has."""
    suffix = os.path.splitext(os.fspath(path))[1].lower()
    if suffix not in allowed:
        raise ValueError(f"the name of a model's file must end in {' or '.join(allowed)}: {path}")
    return suffix


def check_writable(path: Path) -> None:
    """Raise unless `replacing` could write there. It leaves nothing behind."""
    with (
        _beside(path) as (real, partial),
        open(partial, "xb"),
        contextlib.suppress(FileNotFoundError),
    ):
        os.stat(real)  # the name may be too long


def _check_folder(path: Path) -> str:
    real = os.path.realpath(os.path.expanduser(path))  # a link stays a link
    if not os.path.isdir(folder := os.path.dirname(real)):
        raise FileNotFoundError(f"cannot save {path}: there is no folder {folder}")
    if os.path.exists(real) and not os.path.isfile(real):
        raise OSError(f"cannot save {path}: something other than a file has that name")
    return real


@contextlib.contextmanager
def _beside(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the file's resolved path, and a temporary one beside it that is removed afterwards."""
    real = _check_folder(path)
    partial = os.path.join(os.path.dirname(real), f".pygrad-{secrets.token_hex(8)}.partial")
    try:
        yield real, partial
    except OSError as error:
        raise OSError(error.errno, f"cannot save {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(partial):
            os.remove(partial)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a temporary file and then rename it, so that no reader sees a partial file."""
    with _beside(path) as (real, partial):
        with open(partial, "xb") as file:
            if os.path.exists(real):
                shutil.copymode(real, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, real)


def write_whole(path: Path, content: bytes) -> None:
    """Replace a file by these bytes."""
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[str]:
    """Yield the path to open. Any error that the file's content causes becomes a ValueError."""
    full = os.path.expanduser(path)
    if not os.path.isfile(full):
        raise FileNotFoundError(f"cannot read {path}: there is no such file")
    try:
        yield full
    except (PermissionError, ImportError):
        raise
    except Exception as error:
        is_ours = type(error) is ValueError
        cause = str(error) if is_ours else f"it is damaged ({type(error).__name__}: {error})"
        raise ValueError(f"cannot read {path}: {cause[:2000]}") from error
