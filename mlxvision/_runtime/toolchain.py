"""Compiles C++ with the system's compiler, through a private cache on disk."""

import atexit
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx

MLX_VERSION: str = mx.__version__  # type: ignore[attr-defined]


def build(name: str, source: str, flags: Sequence[str]) -> Path:
    """Compile `source` unless the cache has the result, and return the result's path."""
    stem = f"{name}-{_digest(repr((source, flags, _environment())).encode())}"
    cache = _cache_directory()
    # A file is named after its own bytes, which exposes a damaged one: loading that would crash.
    for path in cache.glob(f"{stem}.*"):
        if path.suffix[1:] == _digest(path.read_bytes()):
            return path
    try:
        workspace = tempfile.TemporaryDirectory(dir=cache)
    except OSError:  # a read-only cache
        cache = _scratch_directory()
        workspace = tempfile.TemporaryDirectory(dir=cache)
    with workspace as directory:
        code, output = Path(directory, "source.cpp"), Path(directory, "output")
        code.write_text(source, encoding="utf-8")
        _run_compiler(str(code), *flags, "-o", str(output))
        # Renaming is atomic, so other processes see a whole file or none.
        return output.replace(cache / f"{stem}.{_digest(output.read_bytes())}")


def is_gcc() -> bool:
    return any("Free Software Foundation" in fact for fact in _environment())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]


def _run_compiler(*arguments: str) -> str:
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *arguments]
    if not shutil.which(command[0]):
        raise RuntimeError(
            f"mlxvision needs a C++ compiler to run on the CPU, and found no {command[0]!r}. "
            "Install one (macOS: xcode-select --install; Debian or Ubuntu: apt install g++), "
            "or name yours in the CXX environment variable."
        )
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise RuntimeError(f"mlxvision: {shlex.join(command)} failed:\n{result.stderr}")
    return result.stdout


@functools.cache
def _environment() -> tuple[str, ...]:
    """What else decides whether a compiled file is valid here: compiler, processor and MLX."""
    features = ""
    if sys.platform == "linux":
        found = re.search(r"^(flags|Features).*", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        features = found[0] if found else ""
    compiler = os.environ.get("CXX", ""), _run_compiler("--version")
    return *compiler, platform.machine(), features, MLX_VERSION


@functools.cache
def _cache_directory() -> Path:
    """The user's cache if it is theirs alone: its files get executed. Else one for this process."""
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = Path(base, "mlxvision").absolute()
    try:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = cache.stat()
    except OSError:
        return _scratch_directory()
    private = status.st_uid == os.getuid() and not status.st_mode & 0o022
    return cache if private else _scratch_directory()


@functools.cache
def _scratch_directory() -> Path:
    directory = tempfile.mkdtemp(prefix="mlxvision-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
