"""Running a user's model with each call of a module in view, and leaving the model as it was."""

from __future__ import annotations

import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from pytest_hwparity.families.torch.layers import internals
from pytest_hwparity.families.torch.layers.internals import Compiler, children_of, unwrapped
from pytest_hwparity.families.torch.layers.values import copied

#: A module's name, and how many calls of it came before.
CallKey = tuple[str, int]
#: Implementations disagree on the name of a module's first argument.
FIRST = "input"


@dataclass(frozen=True)
class ForwardSignature:
    positional: tuple[str, ...] = ()
    names: frozenset[str] = frozenset()
    defaults: Mapping[str, Any] = field(default_factory=dict)
    takes_args: bool = False

    @classmethod
    def of(cls, module: nn.Module) -> ForwardSignature:
        try:
            parameters = inspect.signature(unwrapped(module).forward).parameters.values()
        except (TypeError, ValueError):  # TorchScript's methods have none
            return cls(takes_args=True)
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        return cls(
            tuple(each.name for each in named if each.kind != each.KEYWORD_ONLY),
            frozenset(each.name for each in named[1:]),
            {each.name: each.default for each in named if each.default is not each.empty},
            any(each.kind == each.VAR_POSITIONAL for each in parameters),
        )

    def name(self, key: int | str) -> str:
        """One name for an argument, whether it is passed by position or by keyword."""
        if key == 0 or (key,) == self.positional[:1]:
            return FIRST
        return self.positional[key] if isinstance(key, int) and key < len(self.positional) else str(key)


@dataclass
class ModuleCall:
    key: CallKey
    module: nn.Module
    signature: ForwardSignature
    #: By name. What a listener puts here, the module is given.
    arguments: dict[str, Any]


class CallListener(Protocol):
    def __call__(self, call: ModuleCall, run: Callable[[], Any]) -> Any:
        """Make the call with `run`, and give its result or another."""


def _named(module: nn.Module, name: str = "", above: tuple[nn.Module, ...] = ()) -> Iterator[tuple[str, Any]]:
    yield name, module
    for key, child in children_of(module):
        if child not in above and child is not module:
            yield from _named(child, f"{name}.{key}".removeprefix("."), (*above, module))


def floating_dtype(model: nn.Module) -> torch.dtype | None:
    """That of its first weights, which are the likeliest to meet the inputs."""
    floats = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
    return next((dtype for dtype in floats if dtype.itemsize > 1), None)


def devices_of(model: nn.Module) -> list[torch.device]:
    return list(dict.fromkeys(tensor.device for tensor in (*model.parameters(), *model.buffers())))


class Model:
    """A module with its inputs. `cast` has the formats of inputs that are converted to the module's own."""

    def __init__(
        self, root: nn.Module, inputs: Mapping[int | str, Any], device: torch.device, cast: set[Any]
    ) -> None:
        self.root, self.device, self._inputs, self._cast = root, device, inputs, cast
        self.dtype = floating_dtype(root)
        #: By the names that pair them with the other side's.
        self.modules: dict[str, nn.Module] = dict(_named(root))
        #: A shared module goes by its first name, as in `named_modules`.
        self.titles = {module: name for name, module in reversed(self.modules.items())}
        self._signatures = {module: ForwardSignature.of(module) for module in self.titles}
        #: The compiled modules. The calls inside them are out of sight.
        self.compiled = {m: compiler for m in self.titles if (compiler := internals.compiler_of(m))}
        #: If set, the modules to compile, in place of those that the user compiled.
        self.recompiled: dict[nn.Module, Compiler] | None = None
        self.in_eval_mode = False
        self.drew_random_numbers = False

    def align_with(self, other: Model) -> None:
        """Name modules and arguments as `other` does, where this model has a wrapper or `*args`."""
        stripped = [
            {name.removeprefix(f"{key}."): module for name, module in self.modules.items() if name != key}
            for key, _ in children_of(self.root)
            if key not in other.modules
        ]
        self.modules = max([self.modules, *stripped], key=lambda named: len(named.keys() & other.modules))
        for name in self.modules.keys() & other.modules.keys():
            own, theirs = self._signatures[self.modules[name]], other._signatures[other.modules[name]]
            if own.takes_args:
                positional = own.positional + theirs.positional[len(own.positional) :]
                self._signatures[self.modules[name]] = replace(
                    own, positional=positional, names=own.names.union(positional[1:])
                )

    def run(self, listener: CallListener, mode: AbstractContextManager[Any] | None = None) -> Any:
        """One call, on a copy of the inputs. Every run starts from the same state and random numbers."""
        inputs = copied(self._inputs, self._converted)
        with ExitStack() as stack:
            stack.enter_context(_restoring(self.root))
            stack.enter_context(self._forking_random_numbers())
            stack.enter_context(torch.no_grad())
            if self.in_eval_mode:
                self.root.eval()
            if self.recompiled is not None:
                for module in self.compiled:
                    internals.uncompile(module)
                stack.enter_context(internals.compiling(self.recompiled))
            interceptor = _Interceptor(self._in_sight(), self._signatures, listener)
            for module in interceptor.names:
                internals.intercept(module, interceptor)
            if mode:
                stack.enter_context(mode)
            args = [value for key, value in inputs.items() if isinstance(key, int)]
            return self.root(*args, **{key: value for key, value in inputs.items() if isinstance(key, str)})

    def _converted(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, self.dtype if tensor.dtype in self._cast else None)

    def _in_sight(self) -> dict[nn.Module, list[str]]:
        closed = self.compiled if self.recompiled is None else self.recompiled
        hidden = tuple(f"{name}.".removeprefix(".") for name, each in self.modules.items() if each in closed)
        names = defaultdict(list)
        for name, module in self.modules.items():
            if not name or not name.startswith(hidden):
                names[module].append(name)
        return names

    @contextmanager
    def _forking_random_numbers(self) -> Iterator[None]:
        gpus = [] if self.device.type == "cpu" else [getattr(torch, self.device.type)]
        generators = [(torch, ()), *((gpu, (self.device,)) for gpu in gpus)]
        before = [owner.get_rng_state(*where) for owner, where in generators]
        try:
            yield
        finally:
            for (owner, where), state in zip(generators, before, strict=True):
                self.drew_random_numbers |= not torch.equal(owner.get_rng_state(*where), state)
                owner.set_rng_state(state, *where)


class _Interceptor:
    def __init__(
        self,
        names: dict[nn.Module, list[str]],
        signatures: dict[nn.Module, ForwardSignature],
        listener: CallListener,
    ) -> None:
        self.names, self._signatures, self._listener = names, signatures, listener
        self._counts: Counter[str] = Counter()
        self._running = [""]

    def __call__(self, module: nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name, signature = self._name(module), self._signatures[module]
        spelt = {signature.name(key): key for key in (*range(len(args)), *kwargs)}
        arguments = dict(zip(spelt, (*args, *kwargs.values()), strict=True))
        call = ModuleCall((name, self._counts[name]), module, signature, arguments)

        def run() -> Any:
            given = {spelt.get(key, key): value for key, value in call.arguments.items()}
            positional = [given.pop(at) for at in range(len(args))]
            return forward(*positional, **given)

        self._counts[name] += 1
        self._running.append(name)
        try:
            return self._listener(call, run)
        finally:
            self._running.pop()

    def _name(self, module: nn.Module) -> str:
        """Of a shared module's names, the one that its call would have if it were not shared."""
        caller = f"{self._running[-1]}.".removeprefix(".")
        return min(self.names[module], key=lambda name: (not name.startswith(caller), self._counts[name]))


@contextmanager
def _restoring(root: nn.Module) -> Iterator[None]:
    """Puts back each module's attributes, the lists and dicts among them, and the values of its buffers."""
    attributes = [vars(module) for module in root.modules()]
    values = [value for held in attributes for value in held.values()]
    containers = [(each, each.copy()) for each in (*attributes, *values) if isinstance(each, dict | list)]
    # An embedding with `max_norm` rewrites its own weights.
    renormed = [m.weight for m in root.modules() if isinstance(m, nn.Embedding) and m.max_norm is not None]
    state = [value for value in (*values, *root.buffers(), *renormed) if isinstance(value, Tensor)]
    tensors = [(tensor, tensor.detach().clone()) for tensor in state if tensor.layout == torch.strided]
    modes = [(module, module.training) for module in root.modules()]  # TorchScript keeps this elsewhere
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
        for container, before in containers:
            container.clear()
            (container.update if isinstance(container, dict) else container.extend)(before)
        for tensor, before in tensors:
            if tensor.shape != before.shape:
                tensor.data = before
            elif not (tensor.is_meta or torch.equal(tensor, before)):
                with torch.inference_mode(tensor.is_inference()):
                    tensor.data.copy_(before)
