#include "bindings/base/explained.h"

#include <structmember.h>

#include <array>
#include <cstddef>

#include "bindings/base/bindings.h"
#include "bindings/base/wrong_calls.h"

namespace batchtree::python {
namespace {

// These objects are never freed, so they need no destructor and the garbage collector need not know of them.
struct Explained {
  PyObject head;
  vectorcallfunc call;
  PyObject* function;
  PyObject* weak_references;
};

PyObject* function_of(PyObject* self) { return reinterpret_cast<Explained*>(self)->function; }

PyObject* call_explained(PyObject* self, PyObject* const* arguments, std::size_t flags, PyObject* names) {
  PyObject* result = PyObject_Vectorcall(function_of(self), arguments, flags, names);
  if (result == nullptr) [[unlikely]]
    reword_error(function_of(self), arguments, flags, names);
  return result;
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject* /*owner*/) {
  return instance == nullptr || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

// Its name, docstring and the like are the function's.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  for (const char* own : {"__call__", "__class__", "__get__", "__reduce__", "__reduce_ex__", "__wrapped__"}) {
    if (PyUnicode_CompareWithASCIIString(name, own) == 0) return PyObject_GenericGetAttr(self, name);
  }
  return PyObject_GetAttr(function_of(self), name);
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) {
  return PyObject_SetAttr(function_of(self), name, value);
}

PyObject* represent(PyObject* self) { return PyObject_Repr(function_of(self)); }

// Like a function, it pickles as its name.
PyObject* reduce_to_name(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(function_of(self), "__qualname__");
}

// pydoc asks for this without going through `get_attribute`.
PyObject* docstring_of(PyObject* self, void* /*unused*/) {
  return PyObject_GetAttrString(function_of(self), "__doc__");
}

PyTypeObject* make_explained_type() {
  static auto members = std::to_array<PyMemberDef>(
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Explained, call), READONLY, nullptr},
       {"__weaklistoffset__", T_PYSSIZET, offsetof(Explained, weak_references), READONLY, nullptr},
       {"__wrapped__", T_OBJECT, offsetof(Explained, function), READONLY, nullptr},
       {}});
  static auto methods =
      std::to_array<PyMethodDef>({{"__reduce__", reduce_to_name, METH_NOARGS, nullptr}, {}});
  static auto getters =
      std::to_array<PyGetSetDef>({{"__doc__", docstring_of, nullptr, nullptr, nullptr}, {}});
  auto slots = std::to_array<PyType_Slot>({{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                           {Py_tp_descr_get, reinterpret_cast<void*>(bind_to_instance)},
                                           {Py_tp_getattro, reinterpret_cast<void*>(get_attribute)},
                                           {Py_tp_setattro, reinterpret_cast<void*>(set_attribute)},
                                           {Py_tp_repr, reinterpret_cast<void*>(represent)},
                                           {Py_tp_members, members.data()},
                                           {Py_tp_methods, methods.data()},
                                           {Py_tp_getset, getters.data()},
                                           {}});
  PyType_Spec spec{"batchtree._core.function", sizeof(Explained), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR |
                       Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                   slots.data()};
  PyObject* type = PyType_FromSpec(&spec);
  if (type == nullptr) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

void bind_explained(nb::module_& module) {
  module.def(
      "explained",
      [type = make_explained_type()](nb::callable function) {
        Explained* self = PyObject_New(Explained, type);
        if (self == nullptr) throw nb::python_error();
        self->call = call_explained;
        self->function = function.release().ptr();
        self->weak_references = nullptr;
        return nb::borrow(&self->head);
      },
      "function"_a);
}

}  // namespace batchtree::python
