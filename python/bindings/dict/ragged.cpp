#include "bindings/dict/ragged.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <utility>
#include <vector>

#include "bindings/arrays/guest.h"
#include "bindings/arrays/indices.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "core/fail.h"
#include "dict/ragged_rows.h"

namespace batchtree::python {
namespace {

using Content = Ragged::Content;

constexpr auto kNumPyRows = static_cast<std::uint8_t>(Kind::numpy);

const Ragged& followed(const Ragged& ragged) {
  follow_owner(ragged.buffer());
  return ragged;
}

nb::object array_like_rows(const Ragged& ragged, Tensor tensor) {
  return give_object(Leaf(std::move(tensor), {.kind = ragged.kind()}));
}

nb::object decoded_row(std::string_view text) {
  nb::object decoded = nb::steal(PyUnicode_DecodeUTF8(text.data(), text.size(), nullptr));
  if (!decoded) throw nb::python_error();
  return decoded;
}

nb::object row_object(const Ragged& ragged, std::int64_t index) {
  if (followed(ragged).content() == Content::arrays) return array_like_rows(ragged, ragged.row(index));
  if (ragged.content() == Content::files) {
    const Tensor file = ragged.row(index);
    return nb::bytes(file.data(), file.numel());
  }
  const std::string_view text = ragged.text(index);
  if (ragged.content() == Content::bytes) return nb::bytes(text.data(), text.size());
  if (ragged.content() == Content::text) return decoded_row(text);
  nb::list strings;
  for (const std::string_view each : ragged.texts(index)) strings.append(decoded_row(each));
  return strings;
}

nb::list row_objects(const Ragged& ragged) {
  nb::list rows;
  for (std::int64_t index = 0; index < ragged.size(); ++index) rows.append(row_object(ragged, index));
  return rows;
}

Ragged ragged_of_strings(const nb::tuple& rows) {
  const bool is_text = PyUnicode_Check(nb::object(rows[0]).ptr());
  std::vector<nb::bytes> copies;
  std::vector<std::string_view> strings;
  strings.reserve(rows.size());
  for (const nb::handle row : rows) {
    if (is_text ? !PyUnicode_Check(row.ptr()) : !is_bytes(row)) {
      fail<DTypeError>("Ragged: row 0 is {} but row {} is {}", is_text ? "str" : "bytes", strings.size(),
                       class_name(row));
    }
    if (is_text) {
      strings.push_back(text_of(row));
    } else {
      const nb::bytes& bytes = copies.emplace_back(row);
      strings.emplace_back(bytes.c_str(), bytes.size());
    }
  }
  return Ragged::from_strings(strings, is_text ? Content::text : Content::bytes).with_kind(kNumPyRows);
}

Ragged ragged_of_arrays(const nb::tuple& rows, std::optional<DType> dtype) {
  std::vector<Tensor> tensors;
  tensors.reserve(rows.size());
  std::optional<std::uint8_t> kind;
  // An empty list has no dtype or other axes of its own.
  std::vector<std::size_t> blanks;
  std::optional<std::size_t> model;
  for (const nb::handle row : rows) {
    with_context([&] { return fmt::format("Ragged: row {}", tensors.size()); },
                 [&] {
                   const Leaf leaf = to_leaf(row);
                   const Tensor tensor = leaf.to_tensor();
                   const bool is_array = array_kind(row).has_value();
                   if (is_array && !kind) kind = leaf.origin().kind;
                   if (!is_array && tensor.shape() == Shape{0}) {
                     blanks.push_back(tensors.size());
                   } else if (!model && tensor.rank() > 0) {
                     model = tensors.size();
                   }
                   tensors.push_back(dtype ? tensor.to(*dtype) : tensor);
                 });
  }
  const Tensor blank =
      model ? tensors[*model].slice(0, {0, 0}) : Tensor::empty({0}, dtype.value_or(DType::int64));
  for (const std::size_t row : blanks) tensors[row] = blank;
  // Converting a later row may have run code that moved an earlier one.
  for (const Tensor& tensor : tensors) follow_owner(tensor);
  const Ragged joined =
      tensors.empty() ? Ragged::from_offsets(blank, Tensor::from_values({0})) : Ragged(tensors);
  return joined.with_kind(kind.value_or(kNumPyRows));
}

Ragged ragged_from_offsets(nb::handle values, nb::handle offsets, const std::string& content) {
  const Tensor bounds = to_leaf(offsets).to_tensor();
  const Leaf leaf = to_leaf(values);
  const Tensor flat = leaf.to_tensor();
  return Ragged::from_offsets(flat, follow_owner(bounds), parse_content(content))
      .with_kind(leaf.origin().kind);
}

nb::object ragged_item(const Ragged& self, nb::handle index) {
  if (PyLong_CheckExact(index.ptr())) return row_object(self, to_int64(index));
  const std::vector<Index> indices = to_indices(index);
  return give_object(Leaf(followed(self)).index(Selection({self.size()}, indices)));
}

/// Calls a function of `batchtree._arrays.ragged`.
template <class... Arguments>
nb::object in_ragged_module(const char* function, const Arguments&... arguments) {
  return call_out(nb::getattr(nb::module_::import_("batchtree._arrays.ragged"), function), arguments...);
}

}  // namespace

bool is_ragged(nb::handle object) { return nb::isinstance<Ragged>(object); }

Leaf ragged_leaf(nb::handle object) {
  Leaf leaf = followed(nb::cast<const Ragged&>(object));
  leaf.origin().object = hold(object);
  return leaf;
}

nb::object ragged_object(const Leaf& leaf) {
  const Ragged ragged = *ragged_in(leaf);
  return leaf.shape().empty() ? row_object(ragged, 0) : nb::cast(ragged, nb::rv_policy::copy);
}

bool is_bytes(nb::handle object) {
  return PyBytes_Check(object.ptr()) || PyByteArray_Check(object.ptr()) || PyMemoryView_Check(object.ptr());
}

bool lists_strings(nb::handle object) {
  if ((!PyList_Check(object.ptr()) && !PyTuple_Check(object.ptr())) || nb::len(object) == 0) return false;
  const nb::object first = object[0];
  return PyUnicode_Check(first.ptr()) || is_bytes(first);
}

Ragged to_ragged(nb::handle rows, std::optional<DType> dtype) {
  return calling_python([&] {
    if (PyUnicode_Check(rows.ptr()) || is_bytes(rows) || !is_iterable(rows))
      fail<DTypeError>("Ragged: expected a list of rows but got {}", class_name(rows));
    // The rows go into a tuple, which no code that runs meanwhile can change.
    const nb::tuple held_rows(rows);
    if (!lists_strings(held_rows)) return ragged_of_arrays(held_rows, dtype);
    if (dtype) fail<DTypeError>("Ragged: rows of str or bytes take no dtype");
    return ragged_of_strings(held_rows);
  });
}

std::optional<Leaf> windows_of_strings(nb::handle rows) {
  if (!PyList_Check(rows.ptr())) return std::nullopt;
  const nb::tuple windows(rows);
  if (windows.empty() || !lists_strings(windows[0])) return std::nullopt;
  const auto length = static_cast<std::int64_t>(nb::len(nb::object(windows[0])));
  nb::list frames;
  for (const nb::handle window : windows) {
    if (!lists_strings(window) || std::cmp_not_equal(nb::len(window), length))
      fail<ShapeError>("row 0 lists {} strings, and so must every other", length);
    frames.extend(window);
  }
  return string_windows(to_ragged(frames), length);
}

bool holds_strings(const Leaf& leaf) {
  return kind_of(leaf) == Kind::ragged ? !leaf.is_array() : is_string_windows(leaf);
}

nb::object batch_object(const Leaf& leaf) {
  if (!holds_strings(leaf) || leaf.shape().empty()) return give_object(leaf);
  if (kind_of(leaf) == Kind::ragged) return row_objects(*ragged_in(leaf));
  return call_out(nb::getattr(give_object(listed_strings(leaf)), "tolist"));
}

Leaf listed_strings(const Leaf& leaf) {
  const nb::object stack =
      is_string_windows(leaf)
          ? in_ragged_module("as_stack", row_objects(frames_in(leaf)), nb::int_(leaf.shape()[1]))
          : in_ragged_module("as_stack", batch_object(leaf));
  return guest_leaf(stack, Kind::non_tensor, Standing::settled);
}

void bind_ragged(nb::module_& module) {
  using Handle = nb::pointer_and_handle<Ragged>;
  nb::class_<Ragged>(
      module, "Ragged",
      "Rows whose first dimension varies, held as one buffer and offsets.\n\n"
      "It takes a list of arrays, of `str`, of `bytes`, or of lists of numbers or `str`, which it copies;\n"
      "or an Arrow array or a jagged torch tensor, whose memory it shares. A row comes back as\n"
      "the kind of array that it went in as.\n\n"
      ">>> rows = Ragged([[1, 2, 3], [], [4]])\n"
      ">>> rows[2].tolist(), rows.lengths.tolist()\n"
      "([4], [3, 0, 1])")
      .def(
          "__init__",
          [](Ragged* self, nb::handle rows, nb::handle dtype) {
            const std::optional<DType> wanted =
                dtype.is_none() ? std::nullopt : std::optional(to_dtype(dtype));
            const nb::object shared = is_ragged(rows) ? nb::borrow(rows) : in_ragged_module("shared", rows);
            if (shared.is_none()) {
              new (self) Ragged(to_ragged(rows, wanted));
              return;
            }
            const Leaf leaf = ragged_leaf(shared);
            new (self) Ragged(*ragged_in(wanted ? leaf.to(*wanted) : leaf));
          },
          "rows"_a, nb::kw_only(), "dtype"_a = nb::none())
      .def_static("from_offsets", &ragged_from_offsets, "values"_a, "offsets"_a, nb::kw_only(),
                  "content"_a = "arrays",
                  "Row `i` is `values[offsets[i]:offsets[i + 1]]`, without a copy. With `content` \"text\",\n"
                  "\"bytes\" or \"files\", the values are the uint8 of UTF-8, of bytes or of paths.")
      .def_static(
          "from_arrow", [](nb::handle array) { return in_ragged_module("from_arrow", array); }, "array"_a,
          nb::sig("def from_arrow(array: object) -> Ragged"),
          "Views an Arrow array of lists, strings or binary values as a `Ragged`.")
      .def_static(
          "from_files", [](nb::handle paths) { return in_ragged_module("from_files", paths); }, "paths"_a,
          nb::sig("def from_files(paths: object) -> Ragged"),
          "Makes a row of each file's bytes. No file is opened until its row is read.\n\n"
          "It takes a list, an array or a table's column, of `str` or of paths. Relative ones\n"
          "are joined to the working directory now.\n\n"
          ">>> files = Ragged.from_files([\"a.txt\", Path(\"b.txt\")])\n"
          ">>> Path(\"b.txt\").write_text(\"late\"), files[1]\n"
          "(4, b'late')")
      .def_static(
          "from_jagged", [](nb::handle tensor) { return in_ragged_module("from_jagged", tensor); },
          "tensor"_a, nb::sig("def from_jagged(tensor: object) -> Ragged"),
          "Views a nested torch tensor as a `Ragged`.")
      .def(
          "to_jagged", [](const Handle& self) { return in_ragged_module("to_jagged", self.h); },
          nb::sig("def to_jagged(self) -> typing.Any"), "A nested torch tensor over the same memory.")
      .def_prop_ro(
          "values", [](const Ragged& self) { return array_like_rows(self, followed(self).values()); },
          nb::sig("def values(self) -> typing.Any"), "All the rows, one after another, as a view.")
      .def_prop_ro(
          "offsets", [](const Ragged& self) { return array_like_rows(self, self.offsets()); },
          nb::sig("def offsets(self) -> typing.Any"),
          "The position of each row in `values`, followed by the end of the last row.")
      .def_prop_ro(
          "lengths", [](const Ragged& self) { return array_like_rows(self, self.lengths()); },
          nb::sig("def lengths(self) -> typing.Any"), "The first dimension of each row.")
      .def_prop_ro(
          "dtype", [](const Ragged& self) { return *Leaf(self).dtype(); }, "The dtype of the values.")
      .def_prop_ro(
          "content", [](const Ragged& self) { return to_str(name(self.content())); },
          "What a row is: \"arrays\", \"text\", \"bytes\", \"files\" that are read as bytes, or\n"
          "\"texts\" for a list of strings.")
      .def_prop_ro(
          "shape", [](const Ragged& self) { return to_tuple({self.size()}); },
          "The shape of the batch, which is `(rows,)`.")
      .def("__len__", &Ragged::size)
      .def("__getitem__", &ragged_item, "index"_a.none(),
           nb::sig("def __getitem__(self, index: object) -> typing.Any"))
      .def(
          "__iter__", [](const Handle& self) { return in_ragged_module("each_row", self.h); },
          nb::sig("def __iter__(self) -> collections.abc.Iterator[typing.Any]"))
      .def(
          "tolist", [](const Handle& self) { return in_ragged_module("to_list", self.h); },
          nb::sig("def tolist(self) -> list[typing.Any]"),
          "Nested lists of numbers, or a list of `str` or `bytes`.")
      .def(
          "equal",
          [](const Ragged& self, const Ragged& other) { return equal(followed(self), followed(other)); },
          "other"_a, "Whether the two have the same rows.")
      .def("__reduce__", [](const Handle& self) { return in_ragged_module("reduce_ragged", self.h); })
      .def("__repr__", [](const Ragged& self) { return describe(self); });

  module.def(
      "files_at",
      [](const Ragged& paths) {
        followed(paths);
        std::vector<std::string_view> texts(paths.size());
        for (std::int64_t row = 0; row < paths.size(); ++row) texts[row] = paths.text(row);
        return Ragged::from_files(texts).with_kind(kNumPyRows);
      },
      "paths"_a);
  module.def(
      "cat_ragged",
      [](const std::vector<Ragged>& parts) {
        for (const Ragged& part : parts) followed(part);
        return cat(parts);
      },
      "parts"_a);
}

}  // namespace batchtree::python
