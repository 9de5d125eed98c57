// Pillow as the decoder to fall back on, and shrinking files.
#include "batchtree/io/image_folder.h"
#include "bindings/arrays/leaves.h"
#include "bindings/base/bindings.h"
#include "bindings/base/gil.h"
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
        std::vector<std::string> warnings;
        Ragged shrunk = without_gil([&] {
          const HeldWarnings kept(warnings);
          return datasets::shrunk_images(images, side, first_row);
        });
        for (const std::string& warning : warnings) warn(warning);
        return shrunk;
      },
      "images"_a, "max_side"_a, "first_row"_a);
}

}  // namespace batchtree::python
