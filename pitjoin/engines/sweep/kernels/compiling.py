"""Compiles each kernel once with Numba, and keeps its machine code in the user's cache folder.

Loading a function from Numba's own cache takes as long as sweeping several million facts. So a kernel is compiled as a
C function that needs nothing of Numba, and later processes load it with llvmlite alone.
"""

import ctypes
import hashlib
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from importlib.metadata import version
from pathlib import Path
from types import CodeType, ModuleType
from typing import Annotated, Any, cast, get_args

import llvmlite.binding as llvm
import numpy as np
import pyarrow as pa
lazy import numba
lazy from numba.extending import register_jitable

from pitjoin.engines.sweep.arrays import Array

type Bytes = Annotated[Array, "uint8"]
type Ints = Annotated[Array, "int32"]
type Longs = Annotated[Array, "int64"]
type Floats = Annotated[Array, "float64"]
type Function = Callable[..., Any]

ANNOUNCE: ContextVar[Callable[[str], object]] = ContextVar("announce", default=lambda stage: None)
"""Called with a progress message when a kernel has to be compiled."""

_ENTRY = "kernel"
_C_LIBRARY = {"exp2"}
"""The functions, besides LLVM's own, that stored code may call: every Python process has them."""
_kernels: list[Function] = []
_helpers: list[Function] = []
_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation half done
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def kernel[F: Function](function: F) -> F:
    """The function as machine code that runs without the GIL. Its annotations give the types."""
    loaded: list[Function] = []
    _kernels.append(function)

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not loaded:
            with _LOCK:
                loaded.append(loaded[0] if loaded else _load(function))
        return loaded[0](*arguments)

    return cast(F, call)


def helper[F: Function](function: F) -> F:
    """Marks a function that kernels call. It is compiled into each of them."""
    _helpers.append(function)
    return function


@cache
def compile_all() -> None:
    """Stores each kernel that is not yet stored, so that the compiler will not be loaded later, when memory is full."""
    with _LOCK:
        for function in _kernels:
            if _read(_file_name(function)) is None:
                _load(function)


def _file_name(function: Function) -> str:
    return f"{function.__name__}-{_cache_key(function)}.o"


@cache
def _load(function: Function) -> Function:
    if (code := _read(name := _file_name(function))) is None:
        ANNOUNCE.get()(f"compiling the sweep's `{function.__name__}` loop, once for this machine")
        compiled = _compile(function)
        if (code := _standalone(compiled)) is None:
            return _callable(function, compiled.address, owner=compiled)
        _write(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return _callable(function, engine.get_function_address(_ENTRY), owner=engine)


def _callable(function: Function, address: int, owner: object) -> Function:
    """The machine code at `address`, with the signature of `function`. The code lives as long as its `owner`."""
    scalars = {int: ctypes.c_int64, float: ctypes.c_double, None: None}
    *arguments, result = (
        scalars[hint] if hint in scalars else _Pointer(_dtype(hint)) for hint in function.__annotations__.values()
    )
    signature: list[Any] = [result, *arguments]
    pointer: Any = ctypes.CFUNCTYPE(*signature)(address)
    pointer.owner = owner
    return cast(Function, pointer)


def _dtype(alias: Any) -> str:
    return str(get_args(alias.__value__)[1])


class _Pointer:
    """An array argument. NumPy's own `ndpointer` takes longer to pass one than a kernel takes over one key's facts."""

    def __init__(self, dtype: str) -> None:
        self._dtype = np.dtype(dtype)

    def from_param(self, array: Array) -> ctypes.c_void_p:
        if array.dtype != self._dtype or not array.flags.c_contiguous:
            raise TypeError(f"the array must be of {self._dtype}, and contiguous")
        return ctypes.c_void_p(pa.py_buffer(array).address)


def _compile(function: Function) -> Any:
    scalars = {int: numba.int64, float: numba.float64, None: numba.void}
    *arguments, result = (
        scalars.get(hint) or numba.types.CPointer(getattr(numba, _dtype(hint)))
        for hint in function.__annotations__.values()
    )
    for each in _helpers:
        _register(each)
    with _jit_enabled(numba.config):
        return numba.cfunc(result(*arguments), error_model="numpy")(function)


@cache
def _register(function: Function) -> None:
    register_jitable(error_model="numpy", forceinline=True)(function)


@contextmanager
def _jit_enabled(config: Any) -> Iterator[None]:
    """People set NUMBA_DISABLE_JIT to debug their own functions, not to make a build a hundred times slower."""
    disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
    try:
        yield
    finally:
        config.DISABLE_JIT = disabled


def _standalone(compiled: Any) -> bytes | None:
    """An object file that runs without Numba; None if the code still calls Numba's runtime.

    Numba's wrapper reports exceptions to Python. That code goes once LLVM can see that the kernel raises none.
    """
    module = llvm.parse_assembly(compiled.inspect_llvm())
    module.get_function(compiled.native_name).name = _ENTRY
    for each in module.functions:
        if not each.is_declaration and each.name != _ENTRY:
            each.linkage = "internal"
    builder = llvm.create_pass_builder(_machine(), llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    imports = {each.name for each in (*module.functions, *module.global_variables) if each.is_declaration}
    if all(name.startswith("llvm.") for name in imports - _C_LIBRARY):
        return bytes(_machine().emit_object(module))
    return None


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(*_processor(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _processor() -> tuple[str, str]:
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system
        features = llvm.get_host_cpu_features().flatten()
    return llvm.get_host_cpu_name(), features


def _cache_key(function: Function) -> str:
    """A digest of all that the machine code depends on."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    parts = (_toolchain(), settings, function.__annotations__, *_definition(function.__code__, function, set()))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _toolchain() -> tuple[object, ...]:
    versions = sys.version, np.__version__, version("numba"), version("llvmlite"), llvm.llvm_version_info
    return versions, llvm.get_process_triple(), _processor(), inspect.getsource(sys.modules[__name__])


def _definition(code: CodeType, function: Function, seen: set[Function]) -> Iterator[object]:
    """The bytecode, and each constant and helper that it names, from whichever module: Numba freezes them all in."""
    seen.add(function)
    yield code.co_code, code.co_names, function.__defaults__
    named = [function.__globals__[name] for name in code.co_names if name in function.__globals__]
    modules = [vars(value) for value in named if isinstance(value, ModuleType)]
    named += [module[name] for module in modules for name in code.co_names if name in module]
    for value in (*code.co_consts, *named, *(cell.cell_contents for cell in function.__closure__ or ())):
        if isinstance(value, CodeType):
            yield from _definition(value, function, seen)
        elif any(value is each for each in _helpers):
            yield from () if value in seen else _definition(value.__code__, value, seen)
        else:
            yield value.__name__ if isinstance(value, ModuleType) else pickle.dumps(value)


def _cache_folder() -> Path:
    """Raises RuntimeError for a user who has no home."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "pitjoin")
    return Path(os.environ.get("PITJOIN_CACHE_DIR") or default).expanduser()


def _read(name: str) -> bytes | None:
    """A file starts with the digest of the rest, so one that is damaged, or still being written, is never run."""
    with suppress(OSError, RuntimeError):
        stored = (_cache_folder() / name).read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    return None


def _write(name: str, code: bytes) -> None:
    """Where the folder cannot be written, each process compiles for itself."""
    with suppress(OSError, RuntimeError):
        _cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        (_cache_folder() / name).write_bytes(hashlib.sha256(code).digest() + code)
