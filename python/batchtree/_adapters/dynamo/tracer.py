"""Runs the package's own code while a function is traced, and records what that asks of torch.

Each traced dict has a *twin*: a real dict whose tensors are stand-ins. A method is called on the twin, so the
engine itself decides what happens to keys, sizes and names, and nothing here repeats its rules.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo import exc, variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalSource
from torch._dynamo.utils import unpack_iterable
from torch._dynamo.variables.base import ValueMutationNew

from batchtree import _core
from batchtree._adapters.dynamo import rules
from batchtree._adapters.dynamo.stand_ins import Leaf, break_graph, hint, shell_class
from batchtree._adapters.dynamo.variables import DictVariable, ObjectVariable, Variable, build
from batchtree._arrays.non_tensor import LinkedRows, NonTensorBase, NonTensorData
from batchtree._base.libraries import is_ours
from batchtree._classes.dataclass import TensorDataclass, layout_of
from batchtree._classes.tensorclass import is_tensorclass
from batchtree._dict.keys import ManyKeys
from batchtree._trees.pytrees import DictLayout

_INSTANCE_STATE = ("_shape", "_field_custom_dimensions")


class _Recorder(torch.overrides.TorchFunctionMode):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._is_grad_enabled = torch.is_grad_enabled()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = torch.utils._pytree.tree_leaves((args, kwargs), rules.is_our_object)
        if any(map(rules.is_our_object, given)):
            return func(*args, **kwargs)
        if not any(isinstance(each, Leaf) for each in given):
            result = func(*args, **kwargs)
            # A tensor that is made from nothing is made by the graph.
            if not torch.is_tensor(result) or any(map(torch.is_tensor, given)):
                return result
        with self._tracer.tracing():
            if torch.is_grad_enabled() != self._is_grad_enabled:
                break_graph("a method that turns autograd on or off")
            return self._tracer.record(func, args, kwargs)


class Tracer:
    """Pairs the variables of one trace with their twins."""

    def __init__(self, output: Any) -> None:
        self._output = output
        # Each pair is under the ids of both its twin and its variable. Holding both keeps those ids in use.
        self._pairs: dict[int, tuple[Any, Variable]] = {}
        self._dicts: list[DictVariable] = []
        # These belong to the call under way: the twins that it was given, and the tracer's error that ended
        # it.
        self._given: list[Any] = []
        self._failure: Exception | None = None

    @staticmethod
    def of(tx: Any) -> Tracer:
        if "batchtree_tracer" not in vars(tx.output):
            tx.output.batchtree_tracer = tracer = Tracer(tx.output)
            tx.output.add_cleanup_hook(tracer._pairs.clear)
            tx.output.add_cleanup_hook(tracer._dicts.clear)
        return tx.output.batchtree_tracer  # type: ignore[no-any-return]

    @property
    def tx(self) -> Any:
        return self._output.current_tx

    def pair(self, twin: Any, variable: Variable) -> Any:
        self._pairs[id(twin)] = self._pairs[id(variable)] = twin, variable
        if isinstance(variable, DictVariable):
            self._dicts.append(variable)
        return variable

    def held(self, value: Any) -> Any:
        """Makes the variable of a class or a function, which the compiled code can name."""
        source = GlobalSource(self._output.install_global_by_id("__batchtree", value))
        return build(self.tx, value, source).realize()

    def call(self, function: Any, args: list[Variable], kwargs: dict[str, Variable], name: str = "") -> Any:
        """Calls `function` on the twins of the arguments. The rules know the function by `name`."""
        name = name or function.__name__
        if name in rules.BEYOND_TENSORS:
            break_graph(name)
        outer, self._given = self._given, []
        try:
            return self._call(function, name, args, kwargs)
        except exc.TorchDynamoException:
            raise
        except Exception as error:
            # The tracer has many kinds of variable, and one that has no twin must not end the program.
            break_graph(f"{name} with these arguments ({error!r})")
        finally:
            self._given = outer

    def _call(self, function: Any, name: str, args: list[Variable], kwargs: dict[str, Variable]) -> Any:
        twins = [self.twin(each) for each in args]
        keywords = {key: self.twin(each) for key, each in kwargs.items()}
        given = list(self._given)
        trees = [self._pairs[id(each)][1] for each in given if isinstance(each, _core.TensorDict)]
        if name == "__enter__" and any(tree.source for tree in trees):
            break_graph("a `with` block over a dict from outside")
        if not rules.ignores_sizes(name, twins, keywords):
            for leaf in [each for each in given if isinstance(each, Leaf)]:
                _fix(leaf.example.shape)
            for tree in trees:
                for leaf in tree.leaves():
                    _fix(leaf.example.shape)
        records = [(each, dict(vars(each))) for each in given if hasattr(each, "_as_tagged_dict")]
        known = len(self._dicts)
        result = self.run(name, lambda: function(*twins, **keywords))

        for record, before in records:
            self._store_attributes(record, before)
        # A block writes back to a dict that is not among the arguments.
        for tree in list(self._dicts) if name == "__exit__" else trees:
            tree.follow(self)
        variable = self.variable(result)
        for tree in self._dicts[known:]:
            if trees and not tree.source:
                tree.derive_sizes(trees[0].sizes)
                if name in rules.INVERTIBLE and tree.twin is getattr(result, "_tensordict", result):
                    tree.note_origin(trees[0], name, args[1:], kwargs)
        return variable

    def run(self, name: str, work: Callable[[], Any]) -> Any:
        error: Exception | None = None
        try:
            with torch._C._EnableTorchFunction(), _Recorder(self):
                result = work()
                if isinstance(result, Iterator):
                    result = iter(list(result))
        except Exception as raised:
            error = raised
        # The engine may have reworded the tracer's own error, or have gone on without it.
        if self._failure is not None:
            error, self._failure = self._failure, None
        if isinstance(error, exc.TorchDynamoException) and not isinstance(error, exc.TorchRuntimeError):
            raise error
        if isinstance(error, KeyError | _core.OutOfRangeError) and name in rules.LOOKUPS:
            exc.raise_observed_exception(type(error), self.tx, args=list(map(str, error.args)))
        if error is not None:
            # The eager call will raise the same error, unless the stand-ins were its cause.
            break_graph(f"{name}, which raised {type(error).__name__}: {error}")
        return result

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Wraps the work that the engine hands back to the tracer, and keeps its first error."""
        try:
            yield
        except Exception as error:
            self._failure = self._failure or error
            raise

    def record(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Adds one of torch's operations to the graph."""
        name = function.__name__
        if name == "__get__" and function.__self__.__name__ in ("is_leaf", "is_cpu", "is_meta"):
            return getattr(args[0].example, function.__self__.__name__)
        given = [self.variable(each, as_operand=True) for each in args]
        keywords = {key: self.variable(each, as_operand=True) for key, each in kwargs.items()}
        if name in ("__get__", "__set__"):
            given.insert(1, build(self.tx, function.__self__.__name__))
            function = getattr if name == "__get__" else setattr
        elif name == "__getitem__":
            function = operator.getitem
        elif name in ("tolist", "item", "numpy", "__bool__", "data_ptr"):
            break_graph("work that needs a tensor's values")
        try:
            if getattr(torch.Tensor, name, None) is function:
                result = given[0].call_method(self.tx, name, given[1:], keywords)
            else:
                result = build(self.tx, function).call_function(self.tx, given, keywords)
        except exc.ObservedException:
            break_graph(f"{name}, which fails")
        twin = self.twin(result)
        # As in torch, an operation in place, or one with nothing to do, gives back the very tensor.
        if isinstance(twin, Leaf) and args and isinstance(args[0], Leaf):
            is_in_place = name.endswith("_") and not name.endswith("__")
            return args[0] if is_in_place or twin.example is args[0].example else twin
        return twin

    def twin(self, variable: Any) -> Any:
        """Gives what the engine gets for a variable."""
        variable = variable.realize()
        if isinstance(variable, DictVariable):
            # The dict's entries do not count as arguments of the call.
            count = len(self._given)
            variable.load(self)
            del self._given[count:]
        elif variable.is_tensor() and id(variable) not in self._pairs:
            leaf = Leaf.of(variable)
            if variable.python_type() not in (torch.Tensor, torch.nn.Parameter) or leaf.example.is_nested:
                break_graph(f"a dict with a {variable.python_type().__name__}")
            self.pair(leaf, variable)
        elif isinstance(variable, variables.UserDefinedObjectVariable) and hasattr(
            type(variable.value), "_as_tagged_dict"
        ):
            self.pair(self._shell(variable), variable)
        if id(variable) not in self._pairs:
            return self._plain_twin(variable)
        self._given.append(twin := self._pairs[id(variable)][0])
        return twin

    def _plain_twin(self, variable: Any) -> Any:
        kind = variable.python_type()
        if hasattr(kind, "__next__"):
            return iter([self.twin(each) for each in unpack_iterable(self.tx, variable)])
        if isinstance(variable, variables.tensor.SymNodeVariable):
            return variable.evaluate_expr(self._output)
        if isinstance(variable, variables.SliceVariable):
            return slice(*map(self.twin, variable.items))
        if kind is list or issubclass(kind, tuple):
            items = [self.twin(each) for each in variable.unpack_var_sequence(self.tx)]
            return getattr(kind, "_make", kind)(items)
        if isinstance(variable, variables.ConstDictVariable):
            return dict(self._plain_twin(variable.call_method(self.tx, "items", [], {})))
        if isinstance(variable, variables.dicts.DictViewVariable):
            return [self.twin(each) for each in variable.unpack_var_sequence(self.tx)]
        if isinstance(variable, variables.UserDefinedClassVariable):
            cls: Any = variable.value
            return shell_class(cls) if TensorDataclass in cls.__mro__ else cls
        if variable.is_python_constant():
            value = variable.as_python_constant()
            if variables.ConstantVariable.is_literal(value):
                return value
        if isinstance(variable, variables.UserDefinedObjectVariable) and (
            isinstance(variable.value, enum.Enum) or rules.is_our_descriptor(variable.value)
        ):
            return variable.value
        if kind is DictLayout:
            install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
            return variable.value
        if "__call__" not in dir(kind):
            break_graph(f"a {kind.__name__} among a dict's arguments")

        def traced(*args: Any, **kwargs: Any) -> Any:
            with torch.overrides._pop_mode_temporarily(), self.tracing():
                given = [self.variable(each) for each in args]
                keywords = {key: self.variable(each) for key, each in kwargs.items()}
                return self.twin(variable.call_function(self.tx, given, keywords))

        self.pair(traced, variable)
        return traced

    def _attribute(self, variable: Any, name: str) -> Any:
        return self.twin(variable.var_getattr(self.tx, name))

    def _shell(self, variable: Any) -> Any:
        """Makes an instance with the twins of the attributes that the engine reads."""
        cls: Any = type(variable.value)
        names: tuple[str, ...] = ("_tensordict",)
        if not is_tensorclass(cls):
            cls, names = shell_class(cls), (*layout_of(cls)[0], *_INSTANCE_STATE)
        shell = object.__new__(cls)
        for name in names:
            if name == "_shape" and not variable.call_obj_hasattr(self.tx, name).as_python_constant():
                continue
            vars(shell)[name] = self._attribute(variable, name)
        return shell

    def _store_attributes(self, shell: Any, before: dict[str, Any]) -> None:
        for name, value in vars(shell).items():
            if name not in before or before[name] is not value:
                self._set(self._pairs[id(shell)][1], name, value)

    def _set(self, variable: Any, name: str, value: Any) -> None:
        variable.method_setattr_standard(self.tx, build(self.tx, name), self.variable(value))

    def variable(self, twin: Any, *, as_operand: bool = False) -> Any:
        """Gives what the traced function gets for a result of the engine."""
        if id(twin) in self._pairs:
            return self._pairs[id(twin)][1]
        tx = self.tx
        kind: Any = type(twin)

        def each_of(values: Any) -> list[Any]:
            return [self.variable(each, as_operand=as_operand) for each in values]

        if isinstance(twin, _core.TensorDict):
            variable = self.pair(twin, DictVariable(twin, mutation_type=ValueMutationNew()))
            variable.twin = twin
            variable.follow(self)
            return variable
        if torch.is_tensor(twin) and as_operand:
            # The engine has made this tensor from a list, so its values are constants.
            values = self.record(torch.tensor, (twin.tolist(),), {"dtype": twin.dtype})
            return self.variable(self.record(torch.reshape, (values, twin.shape), {}))
        if kind in (tuple, list):
            return variables.BaseListVariable.cls_for(kind)(each_of(twin), mutation_type=ValueMutationNew())
        if kind is dict:
            items = dict(zip(each_of(twin), each_of(twin.values()), strict=True))
            return variables.ConstDictVariable(items, mutation_type=ValueMutationNew())
        if kind is type(iter([])):
            return variables.ListIteratorVariable(each_of(twin), mutation_type=ValueMutationNew())
        if kind in (slice, set) or variables.ConstantVariable.is_literal(twin):
            return build(tx, twin)
        if inspect.isclass(twin):
            return self.held(vars(twin).get("_real_class", twin))
        if isinstance(twin, tuple):
            return self.held(kind).call_function(tx, each_of(twin), {})
        if isinstance(twin, TensorDataclass):
            names, later = layout_of(kind)
            fields = {name: self.variable(getattr(twin, name)) for name in names if name not in later}
            variable = self.variable(kind).call_function(tx, [], fields)
            for name in later:
                self._set(variable, name, getattr(twin, name))
            return variable
        if is_tensorclass(kind):
            variable = build(tx, object).call_method(tx, "__new__", [self.held(kind)], {})
            self.pair(twin, variable)
            self._store_attributes(twin, {})
            return variable
        if kind is ManyKeys:
            twin = twin.copy()
        if not is_ours(kind) or kind is LinkedRows:
            break_graph(f"a {kind.__name__} among a dict's results")
        # The twin holds copies, which would miss a later change.
        if isinstance(twin, NonTensorBase):
            values = twin.data if isinstance(twin, NonTensorData) else tuple(twin._array.flat)
            if not rules.is_constant(values):
                break_graph("a value that is not an array and may change")
        return self.pair(twin, ObjectVariable(twin, mutation_type=ValueMutationNew()))

    def construct(self, cls: Any, args: list[Variable], kwargs: dict[str, Variable]) -> Any:
        """Constructs a dict. Its batch size may vary from call to call."""
        sizes = args[1] if len(args) > 1 else kwargs.get("batch_size")
        if sizes is None or sizes.python_type() not in (tuple, list, torch.Size):
            result = self.call(cls, args, kwargs)
            result.require_sizes(tuple(result.twin.batch_size))
            return result
        wanted = tuple(
            each.sym_num if isinstance(each.realize(), variables.tensor.SymNodeVariable) else self.twin(each)
            for each in sizes.unpack_var_sequence(self.tx)
        )
        hints = build(self.tx, tuple(hint(s) if isinstance(s, torch.SymInt) else s for s in wanted))
        if len(args) > 1:
            result = self.call(cls, [args[0], hints, *args[2:]], kwargs, "__init__")
        else:
            result = self.call(cls, args, kwargs | {"batch_size": hints}, "__init__")
        result.require_sizes(wanted)
        return result


def _fix(sizes: Any) -> None:
    """Ties the graph to these sizes, since the engine's arithmetic on them is not recorded."""
    for size in sizes:
        int(size)
