// tensordict's folders, and the dicts that are mapped from them.
#include "io/memmap/memmap.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>

#include "bindings/base/bindings.h"
#include "bindings/io/files.h"
#include "dict/node.h"
#include "io/memmap/level.h"

namespace batchtree::python {
namespace {

using Folder = std::shared_ptr<const std::string>;

/// An empty path stands for shared memory.
void mark_as_mapped(const TensorDict& dict, const std::filesystem::path& folder) {
  dict.node()->mapped_folder = std::make_shared<const std::string>(folder.native());
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    if (const auto* nested = std::get_if<TensorDict>(&dict.values()[i]))
      mark_as_mapped(*nested, folder.empty() ? folder : folder / io::memmap_name(dict.names()[i]));
  }
}

/// Gives `loaded` what a folder does not keep of `model`: its classes, its formats and the kinds of its
/// arrays.
void make_like(const TensorDict& loaded, const TensorDict& model) {
  loaded.node()->change_traits([&](Traits& traits) {
    traits.tag = model.node()->traits_or_none().tag;
    traits.device = Device();
  });
  for (const std::string& name : std::vector(loaded.names())) {
    const TensorDict::Value value = loaded.get(name);
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      const auto* old = std::get_if<TensorDict>(model.find(name));
      make_like(*nested, old != nullptr ? *old : TensorDict());
      continue;
    }
    const auto* found = std::get_if<Leaf>(model.find(name));
    if (found == nullptr || std::get<Leaf>(value).guest() != nullptr) continue;
    Leaf old = *found;
    refresh(old, Use::view);
    Tensor tensor = std::get<Leaf>(value).tensor();
    if (old.guest() == nullptr && old.shape() == tensor.shape())
      tensor = tensor.with_format(old.tensor().format());
    // JAX would copy the array, and could not write to it.
    const Kind kind = kind_of(old) < Kind::jax ? kind_of(old) : kind_of(std::get<Leaf>(value));
    share(loaded, name,
          Leaf(tensor, {static_cast<std::uint8_t>(kind == Kind::jax ? Kind::numpy : kind), nullptr}));
  }
}

/// Adds the entries of `more` that `dict` lacks, even if it is locked.
void add_entries(const TensorDict& dict, const TensorDict& more) {
  for (const std::string& name : more.names()) {
    const auto* nested = std::get_if<TensorDict>(&more.get(name));
    if (const auto* present = std::get_if<TensorDict>(dict.find(name));
        present != nullptr && nested != nullptr) {
      add_entries(*present, *nested);
    } else {
      share(dict, name, TensorDict::Value(more.get(name)));
    }
  }
}

}  // namespace

void bind_memmap(nb::module_& module) {
  module.def(
      "read_memmap",
      [](const std::filesystem::path& folder, nb::handle access, nb::handle type, nb::handle framework) {
        const std::optional<Kind> kind = to_framework(framework);
        const io::Access way = to_access(access);
        return from_document(without_gil([&] { return io::read_memmap(folder, way); }), folder, type, kind);
      },
      "folder"_a, "access"_a, "type"_a, "framework"_a.none());
  module.def(
      "write_memmap",
      [](const Self& self, nb::handle encoded, const std::filesystem::path& folder, nb::handle framework,
         nb::handle access, bool is_blank, bool adds, bool keeps_others, bool may_exist,
         nb::handle progress) {
        const std::optional<Kind> kind = to_framework(framework);
        const io::Access way = to_access(access);
        const io::Document document = to_document(*self.p, false, encoded);
        io::Document saved;
        with_context("memmap", [&] {
          write_without_gil(progress, [&](const auto& report) {
            saved =
                io::write_memmap(document, folder, {is_blank, adds, keeps_others, may_exist, way, report});
          });
        });
        return from_document(saved, folder, self.h.type(), kind);
      },
      "dict"_a, "encoded"_a, "folder"_a, "framework"_a.none(), "access"_a, "is_blank"_a = false,
      "adds"_a = false, "keeps_others"_a = false, "may_exist"_a = true, "progress"_a = nb::none());
  module.def(
      "take_mapped",
      [](const PyDict& self, const PyDict& loaded) {
        if (!self.dict.node()->holders().empty() && loaded.dict.batch_shape() != self.dict.batch_shape()) {
          fail<ShapeError>("a nested dict of batch size {} cannot take one of {}",
                           to_string(self.dict.batch_shape()), to_string(loaded.dict.batch_shape()));
        }
        make_like(loaded.dict, self.dict);
        become(self.dict, loaded.dict);
      },
      "dict"_a, "loaded"_a);
  module.def(
      "add_mapped", [](const PyDict& self, const PyDict& more) { add_entries(self.dict, more.dict); },
      "dict"_a, "more"_a);
  module.def(
      "mark_as_mapped",
      [](const PyDict& self, const std::optional<std::filesystem::path>& folder) {
        mark_as_mapped(self.dict, folder.value_or(std::filesystem::path()));
      },
      "dict"_a, "folder"_a.none());
  module.def(
      "mapped_folder",
      [](const PyDict& self) -> nb::object {
        const Folder& folder = self.dict.node()->mapped_folder;
        return folder ? nb::object(nb::bytes(folder->data(), folder->size())) : nb::none();
      },
      "dict"_a, nb::sig("def mapped_folder(dict: object) -> bytes | None"));
}

}  // namespace batchtree::python
