#include <algorithm>

#include "batchtree/io/image_folder.h"
#include "batchtree/transforms/image_ops.h"
#include "core/fail.h"
#include "core/host.h"
#include "core/parallel.h"
#include "io/base/mappings.h"

namespace batchtree::datasets {

std::vector<std::string> broken_images(const Ragged& images, std::int64_t first_row) {
  const transforms::DecodeImage decode({.mode = transforms::ImageMode::unchanged});
  std::vector<std::string> messages(images.size());
  parallel_for(images.size(), images.size() * kElementsPerThread, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      try {
        const Tensor file = images.row(row);
        io::passed_over(file.nbytes());
        decode(file);
      } catch (const Error& error) {
        if (dynamic_cast<const HostFault*>(&error) != nullptr) throw;
        messages[row] = images.content() == Ragged::Content::files
                            ? fmt::format("{:?}: {}", images.text(row), error.what())
                            : fmt::format("row {}: {}", first_row + row, error.what());
      }
    }
  });
  std::erase(messages, "");
  return messages;
}

}  // namespace batchtree::datasets
