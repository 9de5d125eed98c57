"""How the tracer holds our objects: what it guards, and how the compiled code makes and changes them."""

from __future__ import annotations

import functools
import inspect
import operator
import pickle
from typing import TYPE_CHECKING, Any

from torch._dynamo import variables
from torch._dynamo.bytecode_transformation import create_call_function
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource, GetItemSource
from torch._dynamo.variables.ctx_manager import GenericContextWrappingVariable

from batchtree import _core
from batchtree._adapters.dynamo import compiled, rules
from batchtree._adapters.dynamo.stand_ins import Leaf, Unread, break_graph, hint
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData
from batchtree._base.libraries import is_ours
from batchtree._trees.pytrees import DictLayout, Static

Variable = Any
build: Any = variables.VariableTracker.build
constant: Any = variables.ConstantVariable.create
# This names the property through which guards read a dict, and the compiled code changes it.
CONTENTS = "_compiled_contents"

if TYPE_CHECKING:

    class _Base:
        def __init__(self, *args: Any, **options: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...

    _Plain = _Base
else:
    _Base, _Plain = GenericContextWrappingVariable, variables.VariableTracker


def _tracer(tx: Any) -> Any:
    from batchtree._adapters.dynamo.tracer import Tracer

    return Tracer.of(tx)


def _emit_call(codegen: Any, function: Any, *arguments: Any) -> None:
    """Emits a call. Each argument is a variable, or a function that emits it."""
    codegen.add_push_null(lambda: codegen.load_import_from(function.__module__, function.__name__))
    for argument in arguments:
        argument() if callable(argument) else codegen(argument)
    codegen.extend_output(create_call_function(len(arguments), False))


def _literal(codegen: Any, value: Any) -> Any:
    return lambda: codegen.append_output(codegen.create_load_const_unchecked(value))


class FunctionVariable(_Plain):
    """A function of the package, or with `owner` a method, which is run on twins."""

    def __init__(self, function: Any, owner: Variable = None, name: str = "", **options: Any) -> None:
        super().__init__(**options)
        self.function, self.owner, self.name = function, owner, name

    def python_type(self) -> type:
        return type(self.function)

    def call_function(self, tx: Any, args: Any, kwargs: Any) -> Any:
        owner = [] if self.owner is None else [self.owner]
        return _tracer(tx).call(self.function, [*owner, *args], kwargs, self.name)

    def reconstruct(self, codegen: Any) -> None:
        codegen(self.owner)
        codegen.extend_output(codegen.create_load_attrs(self.name))


def _slot(name: str) -> Any:
    return lambda self, tx, *args: self.call_method(tx, name, list(args), {})


class ObjectVariable(_Base):
    """An object of the package, such as what `keys()` gives. Its methods are run on it."""

    def _member(self, name: str) -> Any:
        """Gives the class's member of this name if the package defines it, and otherwise None."""
        owner = next((cls for cls in type(self.value).__mro__ if name in vars(cls)), object)
        return vars(owner)[name] if owner is list or is_ours(owner) else None

    def var_getattr(self, tx: Any, name: str) -> Any:
        member = self._member(name)
        if name == "__class__":
            return _tracer(tx).variable(type(self.value))
        if isinstance(member, classmethod | staticmethod):
            return _tracer(tx).variable(type(self.value)).var_getattr(tx, name)
        if inspect.isfunction(member) and name in rules.CALLS_FUNCTORCH:
            return variables.UserMethodVariable(member, self)  # type: ignore[arg-type]
        if callable(member) and hasattr(member, "__get__"):
            return FunctionVariable(member, self, name)
        if isinstance(member, property) or (not self.source and name in getattr(self.value, "__dict__", ())):
            return _tracer(tx).call(operator.attrgetter(name), [self], {}, name)
        return self.generic_getattr(tx, name)

    def call_obj_hasattr(self, tx: Any, name: str) -> Any:
        if hasattr(type(self.value), name):
            return constant(True)
        return _Base.call_obj_hasattr(self, tx, name)  # type: ignore[attr-defined]

    def call_method(self, tx: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name != "__setattr__":
            return self.var_getattr(tx, name).call_function(tx, args, kwargs)
        return self.method_setattr_standard(tx, *args)

    def method_setattr_standard(self, tx: Any, name: Variable, value: Variable) -> Any:
        if not isinstance(self._member(name.as_python_constant()), property):
            break_graph("setting a new attribute")
        return _tracer(tx).call(setattr, [self, name, value], {})

    def mp_ass_subscript_impl(self, tx: Any, key: Variable, value: Variable) -> Any:
        if value is None:
            return self.call_method(tx, "__delitem__", [key], {})
        return self.call_method(tx, "__setitem__", [key, value], {})

    def richcompare_impl(self, tx: Any, other: Variable, op: str) -> Any:
        return self.call_method(tx, op, [other], {})

    mp_subscript_impl, sq_contains = _slot("__getitem__"), _slot("__contains__")
    len_impl, tp_iter_impl = _slot("__len__"), _slot("__iter__")

    def _pickled(self) -> bytes:
        """Pickles the value. That fails if it holds a stand-in, and then the graph breaks."""
        try:
            return pickle.dumps(self.value)
        except (pickle.PicklingError, AttributeError, TypeError):
            break_graph(f"a {type(self.value).__name__} that leaves the graph")

    def as_python_constant(self) -> Any:
        # `torch.export` keeps the layout of a result.
        if isinstance(self.value, DictLayout | Static):
            return pickle.loads(self._pickled())
        return _Base.as_python_constant(self)  # type: ignore[attr-defined]

    def reconstruct(self, codegen: Any) -> None:
        _emit_call(codegen, pickle.loads, _literal(codegen, self._pickled()))


class DictVariable(ObjectVariable):
    """One level of a dict. A dict from an argument or a global has a source, and is read at its first use."""

    def __init__(self, value: Any, **options: Any) -> None:
        super().__init__(value, **options)
        self.twin: Any = None
        self.entries: dict[str, Variable] = {}
        self.tag: Variable = None
        # Some sizes may be symbols, and then `sizer` is a tensor whose shape begins with them.
        self.sizes: tuple[Any, ...] = ()
        self.sizer: Variable = None
        self._at_start: Any = None
        self._origin: Any = None

    def leaves(self) -> list[Leaf]:
        found = []
        levels = [self.twin]
        while levels:
            values = [value for _, value in levels.pop()._raw_items()]
            found += [value for value in values if isinstance(value, Leaf)]
            levels += [value for value in values if isinstance(value, _core.TensorDict)]
        return found

    def _fixed_state(self) -> Any:
        return compiled.labels_of(self.twin), compiled.sizes_of(self.twin), id(_core.tag_of(self.twin))

    def load(self, tracer: Any) -> None:
        """Makes the twin, and guards everything that it takes from the real dict."""
        if self.twin is not None:
            return
        contents = compiled.read(self.value)
        place = functools.partial(GetItemSource, AttrSource(self.source, CONTENTS))
        install_guard(place(compiled.STRUCTURE).make_guard(GuardBuilder.EQUALS_MATCH))
        keys, labels, is_mapped = contents[compiled.STRUCTURE]
        if is_mapped or not rules.is_plain_subclass(type(self.value)):
            break_graph("a mapped dict" if is_mapped else "a subclass that replaces a method")
        parts = [build(tracer.tx, part, place(i)) for i, part in enumerate(contents)]
        values = [
            _entry_twin(tracer, value, variable)
            for value, variable in zip(contents[compiled.VALUES :], parts[compiled.VALUES :], strict=True)
        ]
        tag, sizes = tracer.twin(parts[compiled.TAG]), contents[compiled.SIZES]
        self.twin = tracer.run(
            "a dict", lambda: compiled.made(type(self.value), labels, sizes, tag, keys, *values)
        )
        tracer.pair(self.twin, self)
        if any(
            mine is not given and not isinstance(given, NonTensorBase)
            for (_, mine), given in zip(self.twin._raw_items(), values, strict=True)
        ):
            break_graph("a dict whose entries do not have its device, names or framework")
        for (_, mine), variable in zip(self.twin._raw_items(), parts[compiled.VALUES :], strict=True):
            if isinstance(mine, NonTensorBase):
                tracer.pair(mine, variable.realize())
        self.follow(tracer)
        self._at_start = self._fixed_state(), self.entries
        # If the dict has tensors, their guards hold the sizes already.
        if not self.leaves():
            install_guard(place(compiled.SIZES).make_guard(GuardBuilder.EQUALS_MATCH))

    def follow(self, tracer: Any) -> None:
        """Takes on what the engine has done to the twin, and to those below it."""
        entries = {key: tracer.variable(value) for key, value in self.twin._raw_items()}
        for entry in entries.values():
            if isinstance(entry, DictVariable):
                entry.follow(tracer)
        is_changed = list(entries) != list(self.entries) or any(
            map(operator.is_not, entries.values(), self.entries.values())
        )
        if is_changed and self.tag is not None and not self.source:
            tracer.tx.output.side_effects.mutation(self)
        self.entries, self.tag = entries, tracer.variable(_core.tag_of(self.twin))
        self.cls = tracer.held(type(self.twin))
        self.derive_sizes(self.sizes)
        if self._at_start is None:
            return
        if self._fixed_state() != self._at_start[0]:
            break_graph("a change to the batch size, names, device or lock of a dict from outside")
        if is_changed:
            tracer.tx.output.side_effects.store_attr(self, CONTENTS, self._changes())

    def _changes(self) -> Variable:
        """Makes the argument of `compiled.write`.

        Entries whose order has changed are dropped and set again.
        """
        before = self._at_start[1]
        dropped = [key for key in before if key not in self.entries]
        kept = [key for key in before if key in self.entries]
        same = 0
        for key in self.entries:
            if key not in kept[same:]:
                break
            at = kept.index(key, same)
            dropped += kept[same:at]
            same = at + 1
        dropped += kept[same:]
        keys = [key for key, entry in self.entries.items() if key in dropped or entry is not before.get(key)]
        parts = [constant(tuple(dropped)), constant(tuple(keys)), *(self.entries[key] for key in keys)]
        return variables.TupleVariable(parts)

    def derive_sizes(self, known: tuple[Any, ...]) -> None:
        """Takes the batch size from `known` if that agrees with the twin's, and the rest from its tensors."""
        now, leaves = compiled.sizes_of(self.twin), self.leaves()
        own = leaves[0].example.shape if leaves else now
        agrees = all(hint(size) == each for size, each in zip(known, now, strict=False))
        self.require_sizes((*known, *own[len(known) :])[: len(now)] if agrees else tuple(own[: len(now)]))

    def require_sizes(self, sizes: tuple[Any, ...]) -> None:
        """The engine has compared only this call's sizes. Comparing the symbols leaves guards."""
        leaves = self.leaves()
        for leaf in leaves:
            if not all(map(operator.eq, sizes, leaf.example.shape)):
                break_graph("a tensor that has been resized inside a dict")
        self.sizes = sizes if leaves else tuple(map(int, sizes))
        self.sizer = None if all(type(size) is int for size in self.sizes) else leaves[0].variable

    def var_getattr(self, tx: Any, name: str) -> Any:
        if name in ("batch_size", "shape"):
            _tracer(tx).twin(self)
            if self.sizer is not None:
                sizes = [
                    self.sizer.call_method(tx, "size", [constant(i)], {}) for i in range(len(self.sizes))
                ]
                is_size = type(self.twin.batch_size) is not tuple
                return (variables.lists.SizeVariable if is_size else variables.TupleVariable)(sizes)
        return super().var_getattr(tx, name)

    def len_impl(self, tx: Any) -> Any:
        _tracer(tx).twin(self)
        if self.sizer is not None:
            return self.sizer.call_method(tx, "size", [constant(0)], {})
        return self.call_method(tx, "__len__", [], {})

    def note_origin(self, source: DictVariable, name: str, args: Any, kwargs: Any) -> None:
        """Remembers what a `with` block over it has to undo, in case that begins outside the graph."""
        self._origin = ()
        if all(each.is_python_constant() for each in (*args, *kwargs.values())):
            keywords = tuple((key, each.as_python_constant()) for key, each in kwargs.items())
            self._origin = source, name, tuple(each.as_python_constant() for each in args), keywords

    def reconstruct(self, codegen: Any) -> None:
        literal = functools.partial(_literal, codegen)
        sizes = literal(self.sizes) if self.sizer is None else self.sizer
        parts = (
            self.cls,
            literal(compiled.labels_of(self.twin)),
            sizes,
            self.tag,
            literal(tuple(self.entries)),
        )
        make = functools.partial(_emit_call, codegen, compiled.made, *parts, *self.entries.values())
        if self._origin is None:
            make()
        elif self._origin and (
            self._origin[0].source or codegen.tx.output.compile_subgraph_reason.graph_break
        ):
            _emit_call(codegen, compiled.writing_back, make, self._origin[0], *map(literal, self._origin[1:]))
        else:
            # Keeping the source would add an output to the graph, for a `with` block that hardly ever comes.
            _emit_call(codegen, compiled.refusing_blocks, make)


def _entry_twin(tracer: Any, value: Any, variable: Variable) -> Any:
    if not isinstance(value, NonTensorBase):
        return tracer.twin(variable)
    install_guard(variable.source.make_guard(GuardBuilder.TYPE_MATCH))
    if type(value) is not NonTensorData or not rules.is_constant(value.data):
        return Unread(value.shape)
    data = AttrSource(variable.source, "data")
    install_guard(data.make_guard(GuardBuilder.EQUALS_MATCH))
    return NonTensorData(value.data, value.shape)
