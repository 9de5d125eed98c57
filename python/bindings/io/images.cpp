// Image files: folders of them, checking and shrinking them, and Pillow as the decoder to fall back on.
#include <nanobind/stl/filesystem.h>

#include "batchtree/io/image_folder.h"
#include "bindings/arrays/leaves.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/gil.h"
#include "bindings/dict/py_dict.h"
#include "codecs/fallback.h"
#include "core/held_warnings.h"

namespace batchtree::python {
namespace {

codecs::FallbackResult decode_with_pillow(codecs::Bytes file, const codecs::FallbackRequest& request) {
  return with_gil([&]() -> codecs::FallbackResult {
    static nb::handle decode;
    const nb::object result =
        call_out(from_package(decode, "batchtree._adapters.pillow", "decode"),
                 nb::bytes(file.data(), file.size()), nb::int_(request.channels), nb::bool_(request.upright),
                 nb::int_(request.reduction), nb::int_(request.max_pixels));
    if (nb::isinstance<nb::str>(result)) return std::string(text_of(result));
    return to_leaf(result).to_tensor().contiguous().clone();
  });
}

}  // namespace

void bind_images(nb::module_& module) {
  codecs::set_fallback_decoder(decode_with_pillow);
  module.def(
      "shrunk_images",
      [](const Ragged& images, nb::handle max_side, std::int64_t first_row) {
        const std::int64_t side = to_int64(max_side);
        follow_owner(images.buffer());
        std::vector<std::string> warnings;
        Ragged shrunk = without_gil([&] {
          const HeldWarnings kept(warnings);
          return datasets::shrunk_images(images, side, first_row);
        });
        for (const std::string& warning : warnings) warn(warning);
        return shrunk;
      },
      "images"_a, "max_side"_a, "first_row"_a);
  module.def(
      "broken_images",
      [](const Ragged& images, std::int64_t first_row) {
        follow_owner(images.buffer());
        nb::list messages;
        for (const std::string& message :
             without_gil([&] { return datasets::broken_images(images, first_row); }))
          messages.append(to_str(message));
        return messages;
      },
      "images"_a, "first_row"_a);
  module.def(
      "image_folder",
      [](const std::filesystem::path& root, bool allow_empty) {
        std::vector<std::string> warnings;
        const datasets::ImageFolder folder = [&] {
          const HeldWarnings kept(warnings);
          const WithoutGil unlocked;
          return datasets::image_folder(root, {allow_empty});
        }();
        for (const std::string& warning : warnings) warn(warning);
        nb::list classes;
        for (const std::string& name : folder.classes) classes.append(nb::bytes(name.data(), name.size()));
        return nb::make_tuple(PyDict{folder.rows}, classes);
      },
      "root"_a, "allow_empty"_a);
}

}  // namespace batchtree::python
