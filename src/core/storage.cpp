#include "batchtree/core/storage.h"

#include "batchtree/core/backend.h"

namespace batchtree {

void Storage::allocate() const {
  const std::scoped_lock lock(allocating_);
  const Backend* backend = pending_;
  if (backend == nullptr) return;
  memory_ = backend->allocate(nbytes(), device_.index);
  if (zeroed_) backend->clear(memory_.get(), nbytes(), device_.index);
  data_ = static_cast<std::byte*>(memory_.get());
  pending_ = nullptr;
}

}  // namespace batchtree
