// Mapped arrays as their places in files, which is how they go to other processes.
#include "io/base/mappings.h"

#include <nanobind/stl/filesystem.h>

#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/io/files.h"

namespace batchtree::python {
namespace {

struct MappedView {
  Tensor tensor;
  const std::byte* start;
  io::FilePlace place;
  /// The tensor's offset from `start`, in elements.
  std::int64_t offset;
};

std::optional<MappedView> mapped_view(const Leaf& leaf) {
  if (leaf.guest() != nullptr) return std::nullopt;
  const Tensor& tensor = leaf.tensor();
  if (!tensor.defined() || tensor.numel() == 0 || tensor.dtype() == DType::string ||
      !tensor.device().is_cpu() || !tensor.storage()->is_allocated()) {
    return std::nullopt;
  }
  const Extent extent = extent_of(tensor.shape(), tensor.strides());
  const std::int64_t per_byte = info(tensor.dtype()).per_byte, item = item_size(tensor.dtype());
  const std::int64_t first = (tensor.offset() + extent.begin) / per_byte;
  const std::int64_t end = (tensor.offset() + extent.end + per_byte - 1) / per_byte;
  const std::byte* const start = tensor.storage()->data() + first * item;
  const std::optional<io::FilePlace> place = io::place_of(start, (end - first) * item);
  if (!place) return std::nullopt;
  return MappedView{tensor, start, *place, tensor.offset() - first * per_byte};
}

std::optional<MappedView> mapped_array(nb::handle array) {
  return io::has_mappings() && array_kind(array) ? mapped_view(to_leaf(array)) : std::nullopt;
}

/// Returns the arguments of `map_place`, or None if another process would not find the same values there.
nb::object place_of_array(nb::handle array) {
  const std::optional<MappedView> view = mapped_array(array);
  if (!view) return nb::none();
  const auto& [tensor, start, place, offset] = *view;
  if (!place.is_current()) {
    if (place.access == io::Access::shared) {
      warn(fmt::format(
          "{:?} has been moved or saved over since it was mapped, so another process gets a copy of "
          "its array, and writes to that reach no file",
          place.path.string()));
    }
    return nb::none();
  }
  if (place.access == io::Access::private_map && platform::has_private_changes(start, place.size))
    return nb::none();
  const io::Access access = tensor.storage()->writable() ? place.access : io::Access::read_only;
  return nb::make_tuple(place.path, place.identity.inode, place.identity.birth_nanoseconds, place.offset,
                        place.size, name_of(access), tensor.dtype(), to_tuple(tensor.shape()),
                        to_tuple(tensor.strides()), offset, tensor.format());
}

Tensor map_place(const std::filesystem::path& path, std::uint64_t inode, std::int64_t birth,
                 std::int64_t start, std::int64_t size, nb::handle access, nb::handle dtype, nb::handle shape,
                 nb::handle strides, std::int64_t offset, nb::handle format) {
  const io::Bytes bytes = io::map_place({path, {inode, birth}, start, size, to_access(access)});
  const auto storage = std::make_shared<Storage>(bytes.data, bytes.size, bytes.memory, bytes.is_writable);
  return Tensor(storage, to_dtype(dtype), to_dims(shape), to_dims(strides), offset)
      .with_format(to_format(format));
}

/// Returns, by name, the leaves of this level that are mapped read-only. torch could only be given copies of
/// them.
nb::dict read_only_entries(const PyDict& self) {
  nb::dict found;
  for (std::size_t i = 0; i < self.dict.names().size(); ++i) {
    const auto* leaf = std::get_if<Leaf>(&self.dict.values()[i]);
    if (leaf == nullptr || leaf->origin().object) continue;
    if (const std::optional<MappedView> view = mapped_view(*leaf);
        view && !view->tensor.storage()->writable())
      found[to_str(self.dict.names()[i])] = nb::cast(view->tensor, nb::rv_policy::copy);
  }
  return found;
}

}  // namespace

void bind_mappings(nb::module_& module) {
  module.def("has_mappings", &io::has_mappings);
  module.def("passed_over", &io::passed_over, "count"_a);
  module.def(
      "mapped_as",
      [](nb::handle array) {
        const std::optional<MappedView> view = mapped_array(array);
        return view ? nb::object(name_of(view->place.access)) : nb::none();
      },
      "array"_a.none(), nb::sig("def mapped_as(array: object) -> str | None"));
  module.def("place_of", &place_of_array, "array"_a,
             nb::sig("def place_of(array: object) -> tuple[typing.Any, ...] | None"));
  module.def("map_place", &map_place);
  module.def("read_only_entries", &read_only_entries, "dict"_a);
}

}  // namespace batchtree::python
