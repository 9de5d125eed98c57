#include "batchtree/core/backend.h"

#include <vector>

namespace batchtree {

void Backend::clear(void* data, std::int64_t nbytes, int device) const {
  const std::vector<std::byte> zeros(nbytes);
  if (nbytes > 0) copy_from_host(data, zeros.data(), nbytes, device);
}

}  // namespace batchtree
