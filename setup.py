"""Builds the C core. If that fails, pygrad installs without it and keeps the reason."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cffi import FFI
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

MODULE = "pygrad.kernels._core"
SOURCES = sorted(str(path) for path in Path("csrc").rglob("*.c"))
HEADERS = sorted(str(path) for path in Path("csrc").rglob("*.h"))
# With contraction off, a product and a sum fuse only where the source says so.
FLAGS = ["-g0", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]
FLAG_LIST = r", '.*'"  # in the message of a failed command
# Unlike CFLAGS, these come last, so they can undo the flags above and Python's own.
EXTRA_FLAGS = os.environ.get("PYGRAD_CFLAGS", "").split()
STRICT = os.environ.get("PYGRAD_STRICT_BUILD") == "1"


class BuildCore(build_ext):
    """Compiles the per-ISA builds in parallel, and links them to cffi's bindings."""

    failure = ""

    def run(self) -> None:
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError, OSError) as error:
            if STRICT:
                raise
            self.failure = f"the C core did not compile: {re.sub(FLAG_LIST, ' ...', str(error))}"
            self.warn(f"{self.failure}\npygrad will run on NumPy")
        note = Path(self.get_ext_fullpath(MODULE)).with_name("build_error.txt")
        note.unlink(missing_ok=True)
        if self.failure:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(self.failure, encoding="utf-8")

    def build_extension(self, ext: Extension) -> None:
        ffi = FFI()
        ffi.cdef(Path("csrc/pygrad.h").read_text(encoding="utf-8"))
        ffi.set_source(MODULE, '#include <stdint.h>\n#include "pygrad.h"')
        self.mkpath(self.build_temp)
        ext.sources = [os.path.join(self.build_temp, "bindings.c")]
        ffi.emit_c_code(ext.sources[0])

        warnings = ["-Wall", "-Wextra", "-Werror"] if STRICT else []

        def compile_one(source: str) -> str:
            # Few CPUs run the portable build, so there the wheel's size counts for more than speed.
            level = "-O2" if Path(source).name.startswith("portable") else "-O3"
            flags = [level, *FLAGS, *warnings, *EXTRA_FLAGS]
            return self.compiler.compile([source], self.build_temp, extra_postargs=flags)[0]

        self.mkpath(os.path.join(self.build_temp, "csrc", "builds"))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            ext.extra_objects = list(pool.map(compile_one, SOURCES))
        self.force = True
        super().build_extension(ext)


core = Extension(
    MODULE,
    sources=[],
    depends=SOURCES + HEADERS,
    include_dirs=["csrc"],
    libraries=["m", "pthread"],
    extra_compile_args=EXTRA_FLAGS,
    extra_link_args=EXTRA_FLAGS,
    define_macros=[("Py_LIMITED_API", "0x030A0000")],
    py_limited_api=True,
)
setup(
    ext_modules=[core],
    cmdclass={"build_ext": BuildCore},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
