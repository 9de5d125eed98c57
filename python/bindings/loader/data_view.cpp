#include "bindings/loader/data_view.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/base/bindings.h"
#include "bindings/dict/py_dict.h"
#include "core/fail.h"
#include "loader/episode_ends.h"
#include "loader/source.h"
#include "loader/windows.h"

namespace batchtree::python {
namespace {

std::int64_t to_row(nb::handle row) {
  if (PyLong_CheckExact(row.ptr())) return to_int64(row);
  // An array of one element has `__index__` too, but as an index it keeps its axis.
  const bool is_scalar = !nb::hasattr(row, "shape") || nb::len(nb::getattr(row, "shape")) == 0;
  if (PyBool_Check(row.ptr()) || PyIndex_Check(row.ptr()) == 0 || !is_scalar) {
    fail<DTypeError>("expected an integer as the index of a row but got {}", class_name(row));
  }
  return to_int64(row);
}

SubsetIndices to_subset_indices(nb::handle indices) {
  if (!PyRange_Check(indices.ptr())) return SubsetIndices(to_row_list(indices));
  const auto count = static_cast<std::int64_t>(nb::len(indices));
  if (count == 0) return {0, 0, 0};
  const std::int64_t first = to_int64(nb::object(indices[nb::int_(0)]));
  const bool has_step = to_int64(nb::object(indices[nb::int_(-1)])) != first;
  return {first, has_step ? to_int64(nb::getattr(indices, "step")) : 0, count};
}

/// Takes pairs of a field, by key or position, and a list of offsets.
std::vector<FieldOffsets> to_offsets(const DataView& data, const nb::list& pairs) {
  std::vector<FieldOffsets> offsets;
  for (const nb::handle pair : pairs) {
    const nb::object field = pair[0];
    std::optional<Key> key = as_key(field);
    if (!key) {
      const std::vector<Key> keys = Source(data).keys();
      const std::int64_t position = to_int64(field);
      key = keys[with_context("Windows: offsets", [&] { return resolve_index(position, std::ssize(keys)); })];
    }
    offsets.push_back({*key, to_row_list(nb::object(pair[1]))});
  }
  return offsets;
}

/// Wraps a function of `loader/episode_ends.h`, so that it takes any array and returns one of NumPy's.
template <Ends (*EndsOf)(const Tensor&, std::int64_t)>
nb::object ends_array(nb::handle values, std::int64_t rows) {
  const Ends ends = EndsOf(to_leaf(values).to_tensor(), rows);
  return give_object(Leaf(Tensor::from_values(ends), {.kind = static_cast<std::uint8_t>(Kind::numpy)}));
}

/// The key, the dtype and the shape of a row for each field that is an array on the host and has no mask, and
/// otherwise None.
nb::list dense_fields(const Source& source) {
  nb::list fields;
  for (std::size_t i = 0; i < source.keys().size(); ++i) {
    const std::optional<RowLayout> layout = source.layout(i);
    if (!layout || (source.frames && source.frames->fields[i].mask)) {
      fields.append(nb::none());
      continue;
    }
    const std::vector<std::int64_t> shape(layout->shape.begin(), layout->shape.end());
    fields.append(nb::make_tuple(to_python(source.keys()[i]), to_str(name(layout->dtype)), shape));
  }
  return fields;
}

}  // namespace

std::vector<std::int64_t> to_row_list(nb::handle rows) {
  if (array_kind(rows)) {
    const Tensor given = to_leaf(rows).to_tensor();
    if (given.rank() != 1 || !is_integer(given.dtype())) {
      fail<DTypeError>("expected a list of integers as the indices of rows but got {}", describe(given));
    }
    const Tensor integers = given.to(DType::int64).contiguous();
    const auto values = integers.values<const std::int64_t>();
    return {values.begin(), values.end()};
  }
  std::vector<std::int64_t> indices;
  if (PyList_Check(rows.ptr())) indices.reserve(nb::len(rows));
  for (const nb::handle row : rows) indices.push_back(to_row(row));
  return indices;
}

void bind_data_view(nb::module_& module) {
  // Python makes its views afresh for each pass, so they hold their arrays as they were then.
  nb::class_<DataView>(module, "DataView")
      .def(
          "__init__",
          [](DataView* self, PyDict& data) {
            refresh(data.dict);
            new (self) DataView(data.dict);
          },
          "data"_a)
      .def(
          "subset",
          [](const DataView& self, nb::handle indices) {
            return subset_of(self, to_subset_indices(indices));
          },
          "indices"_a)
      .def_static("concat", &concat, "views"_a)
      .def(
          "windows",
          [](const DataView& self, const WindowStarts& starts, std::int64_t length, const nb::list& offsets) {
            return windows_at(self, starts, length, to_offsets(self, offsets));
          },
          "starts"_a, "length"_a, "offsets"_a);

  nb::class_<Source>(module, "Source")
      .def(nb::init<const DataView&>(), "view"_a)
      .def_ro("length", &Source::length)
      .def_prop_ro("has_chunks", &Source::rests_on_chunks)
      .def_ro("choice", &Source::choice)
      .def("fingerprint", &Source::fingerprint)
      .def("dense_fields", &dense_fields)
      .def("formats", [](const Source& self) {
        nb::list formats;
        for (std::size_t i = 0; i < self.keys().size(); ++i) {
          const std::optional<RowLayout> layout = self.layout(i);
          formats.append(to_str(name(layout ? layout->format : Format::unspecified)));
        }
        return formats;
      });

  nb::class_<WindowStarts>(module, "WindowStarts")
      .def(
          "__init__",
          [](WindowStarts* self, std::int64_t rows, nb::handle ends,
             std::pair<std::int64_t, std::int64_t> reach, std::int64_t stride, bool pads) {
            new (self) WindowStarts(rows, ends_as_given(to_leaf(ends).to_tensor(), rows),
                                    {reach.first, reach.second}, stride, pads);
          },
          "rows"_a, "ends"_a, "reach"_a, "stride"_a, "pads"_a)
      .def("__len__", &WindowStarts::size)
      .def("__getitem__", [](const WindowStarts& self,
                             nb::handle window) { return self[resolve_index(to_row(window), self.size())]; })
      .def(
          "rows_around",
          [](const WindowStarts& self, std::int64_t row, std::vector<std::int64_t> offsets) {
            const Episode episode = self.bounds(row);
            for (std::int64_t& offset : offsets) offset = episode.at(row, offset);
            return offsets;
          },
          "row"_a, "offsets"_a);

  module.def("ends_as_given", &ends_array<ends_as_given>, "ends"_a.none(), "rows"_a);
  module.def("ends_of_flags", &ends_array<ends_of_flags>, "flags"_a.none(), "rows"_a);
  module.def("ends_of_ids", &ends_array<ends_of_ids>, "ids"_a.none(), "rows"_a);

  bind_corpora(module);
  module.def(
      "hash_indices", [](nb::handle indices) { return to_subset_indices(indices).hash(); }, "indices"_a);
  module.def("check_indices", [](nb::handle rows) { to_row_list(rows); }, "rows"_a.none());
}

}  // namespace batchtree::python
