"""Compiles each kernel once with Numba, and keeps its machine code.

Numba's own cache takes half a second to load, as long as the sweep of several million facts. So a kernel is compiled as
a C function that needs nothing of Numba, and later processes load that with llvmlite alone.
"""

import ctypes
import hashlib
import inspect
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from pitjoin.engines.sweep.arrays import Array

Ints: TypeAlias = Annotated[Array, "int32"]
Longs: TypeAlias = Annotated[Array, "int64"]
Floats: TypeAlias = Annotated[Array, "float64"]
F = TypeVar("F", bound=Callable[..., Any])

ANNOUNCE: ContextVar[Callable[[str], object]] = ContextVar("announce", default=lambda stage: None)
"""Told when a kernel has to be compiled."""

_ENTRY = "kernel"
_LOCK = threading.Lock()
_unregistered: list[Callable[..., Any]] = []


def kernel(function: F) -> F:
    """The function as machine code that runs without the GIL. Its annotations give the types."""
    loaded: list[Callable[..., Any]] = []

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not loaded:
            with _LOCK:
                loaded.append(loaded[0] if loaded else _load(function))
        return loaded[0](*arguments)

    return cast(F, call)


def helper(function: F) -> F:
    """A function that kernels of the same file call."""
    _unregistered.append(function)
    return function


def cache_folders() -> list[Path]:
    """Code is kept in the first that can be written to."""
    if chosen := os.environ.get("PITJOIN_CACHE_DIR"):
        return [Path(chosen)]
    folders = [Path(__file__).with_name("__pycache__")]
    with suppress(RuntimeError):  # the user has no home
        folders.append(Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pitjoin")
    return folders


def _load(function: Callable[..., Any]) -> Callable[..., Any]:
    name = f"{function.__name__}-{_fingerprint(function.__module__)}.o"
    code = _read(name)
    if code is None:
        ANNOUNCE.get()(f"compiling the sweep's `{function.__name__}` loop, once for this machine")
        code = _compile(function)
        _write(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    *arguments, result = (_c_type(hint) for hint in function.__annotations__.values())
    compiled = ctypes.CFUNCTYPE(result, *arguments)(engine.get_function_address(_ENTRY))
    compiled.engine = engine  # type: ignore[attr-defined]  # it owns the code
    return compiled


def _compile(function: Callable[..., Any]) -> bytes:
    import numba.extending

    while _unregistered:
        numba.extending.register_jitable(error_model="numpy", forceinline=True)(_unregistered.pop())
    scalars = {int: numba.int64, float: numba.float64, None: numba.void}
    *arguments, result = (
        scalars.get(hint) or numba.types.CPointer(getattr(numba, get_args(hint)[1]))
        for hint in function.__annotations__.values()
    )
    compiled = numba.cfunc(result(*arguments), error_model="numpy")(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = _ENTRY
    _drop_unreachable(module)
    if needed := [each.name for each in module.functions if each.is_declaration and not _is_at_hand(each.name)]:
        raise TypeError(f"the kernel `{function.__name__}` raises or allocates: it needs {', '.join(needed)}")
    return bytes(_machine().emit_object(module))


def _drop_unreachable(module: llvm.ModuleRef) -> None:
    """Numba's wrapper reports exceptions to Python. That code goes once LLVM can see that the kernel raises none."""
    for each in module.functions:
        if not each.is_declaration and each.name != _ENTRY:
            each.linkage = "internal"
    builder = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)


def _is_at_hand(symbol: str) -> bool:
    """Whether every Python process can supply it."""
    return symbol.startswith("llvm.") or symbol == "exp2"


def _c_type(hint: Any) -> Any:
    scalars = {int: ctypes.c_int64, float: ctypes.c_double, None: None}
    return scalars[hint] if hint in scalars else np.ctypeslib.ndpointer(get_args(hint)[1], flags="C_CONTIGUOUS")


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=3, codemodel="jitdefault", jit=True)


def _processor() -> tuple[str, str]:
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), features


@cache
def _fingerprint(module: str) -> str:
    sources = [inspect.getsource(sys.modules[name]) for name in (module, __name__)]
    parts = (*sources, llvmlite.__version__, llvm.get_process_triple(), *_processor())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def _read(name: str) -> bytes | None:
    """A file starts with the digest of the rest, so a damaged or half-written one is never run."""
    for folder in cache_folders():
        with suppress(OSError):
            stored = (folder / name).read_bytes()
            if stored[:32] == hashlib.sha256(stored[32:]).digest():
                return stored[32:]
    return None


def _write(name: str, code: bytes) -> None:
    for folder in cache_folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(hashlib.sha256(code).digest() + code)
            return
