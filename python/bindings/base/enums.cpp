#include "bindings/base/enums.h"

#include "bindings/base/bindings.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

// Members print and pickle as their names, and equal whatever `parse` takes for them.
template <class Enum>
void behave_as_names(nb::enum_<Enum>& members, Enum (*parse)(nb::handle)) {
  members.def("__str__", [](Enum member) { return to_str(name(member)); })
      .def("__hash__", [](Enum member) { return nb::hash(to_str(name(member))); })
      .def(
          "__eq__",
          [parse](Enum member, nb::handle other) {
            try {
              return !other.is_none() && parse(other) == member;
            } catch (const Error&) {
              return false;
            }
          },
          "other"_a.none())
      .def("__reduce_ex__",
           [](Enum member, nb::handle) {
             return nb::make_tuple(nb::cast(member).type(), nb::make_tuple(to_str(name(member))));
           })
      .def_static("_missing_", [parse](nb::handle value) { return parse(value); }, "value"_a.none());
  // Python's own lookup would compare an array with each member's number.
  members.attr("__new__") = nb::cpp_function(
      [parse, look_up = nb::getattr(members, "__new__").release()](nb::handle type, nb::handle value) {
        return Py_TYPE(value.ptr())->tp_hash == PyObject_HashNotImplemented ? nb::cast(parse(value))
                                                                            : look_up(type, value);
      },
      "type"_a, "value"_a.none());
}

}  // namespace

DType to_dtype(nb::handle dtype) {
  if (DType member{}; nb::try_cast(dtype, member, false)) return member;
  if (nb::isinstance<nb::str>(dtype)) return parse_dtype(text_of(dtype));
  if (const nb::handle torch = imported("torch");
      torch && nb::isinstance(dtype, nb::getattr(torch, "dtype"))) {
    return parse_dtype(text_of(nb::str(dtype).attr("removeprefix")("torch.")));
  }
  const nb::object numpy_dtype = nb::module_::import_("numpy").attr("dtype");
  if (!dtype.is_type() && !nb::isinstance(dtype, numpy_dtype)) {
    fail<DTypeError>("expected a dtype or its name but got {}", class_name(dtype));
  }
  const nb::object parsed = numpy_dtype(dtype);
  const std::string kind(text_of(parsed.attr("kind")));
  return kind == "U" || kind == "T" ? DType::string : parse_dtype(text_of(parsed.attr("name")));
}

Format to_format(nb::handle format) {
  if (format.is_none()) return Format::unspecified;
  if (nb::isinstance<nb::str>(format)) return parse_format(text_of(format));
  if (Format member{}; nb::try_cast(format, member, false)) return member;
  fail<DTypeError>("expected a format or its name but got {}", class_name(format));
}

void bind_enums(nb::module_& module) {
  nb::enum_<DType> dtypes(module, "dtype",
                          "The type of a tensor's elements. It compares equal to its name, and to the "
                          "matching dtype of NumPy or torch.");
  for (const DTypeInfo& entry : kDTypes) dtypes.value(std::string(entry.name).c_str(), entry.dtype);
  behave_as_names(dtypes, to_dtype);

  nb::enum_<Format> formats(module, "format",
                            "The meaning of a tensor's axes. It compares equal to its name.");
  for (const std::string_view text : kFormatNames)
    formats.value(std::string(text).c_str(), parse_format(text));
  behave_as_names(formats, to_format);
}

}  // namespace batchtree::python
