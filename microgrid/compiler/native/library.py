"""Compiling kernels with LLVM, and keeping the machine code for as long as it is in use."""

import ctypes
import re
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from microgrid.compiler.native.kernels import Kernel, as_function

MOST_KERNELS = 2048  # the cache is emptied when it holds more

if llvm.llvm_version_info < (20,):
    raise ImportError("it must be version 0.45 or later")
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
llvm.check_jit_execution()

_Signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class Library:
    """A cache of compiled kernels for one kind of processor, whose vectors hold `width` floats."""

    def __init__(self, cpu: str, features: str) -> None:
        self.cpu, self.features, self.width = cpu, features, 8 if "+avx512f" in features else 4
        self._known: dict[Kernel, Any] = {}
        self._lock = threading.Lock()

    def compiled(self, kernels: Iterable[Kernel]) -> dict[Kernel, Any]:
        """Return each kernel as a function with an `address`, compiling those that are not cached.

        A function's machine code is freed with the last reference to its `engine`.
        """
        wanted = dict.fromkeys(kernels)
        with self._lock:
            if len(self._known) > MOST_KERNELS:
                self._known.clear()
            if new := [kernel for kernel in wanted if kernel not in self._known]:
                target = llvm.Target.from_triple(llvm.get_process_triple())
                machine = target.create_target_machine(self.cpu, self.features, opt=1, jit=True)
                engine = llvm.create_mcjit_compiler(module_of(new), machine)
                engine.finalize_object()
                for i, kernel in enumerate(new):
                    address = engine.get_function_address(f"k{i}")
                    self._known[kernel] = function = _Signature(address)
                    vars(function).update(address=address, engine=engine)
            return {kernel: self._known[kernel] for kernel in wanted}


def module_of(kernels: Iterable[Kernel]) -> Any:
    """Return a verified LLVM module that defines these kernels as k0, k1, and so on."""
    text = "".join(as_function(kernel, f"k{i}") for i, kernel in enumerate(kernels))
    for name in set(re.findall(r"call \w+ @(\w+)\(", text)):  # the C library's functions
        text += f"declare void @{name}()\n"  # each call states its own types
    module = llvm.parse_assembly(text, llvm.create_context())
    module.verify()  # this raises, whereas compiling bad code would end the process
    return module


try:
    host = Library(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
except RuntimeError:  # LLVM cannot list the features everywhere
    host = Library("generic", "")
