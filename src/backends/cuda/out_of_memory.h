#pragma once

#include "core/no_room.h"

namespace batchtree::cuda {

/// Thrown when a GPU has no room, or the host can pin no more.
class OutOfMemory final : public NoRoom {
 public:
  using NoRoom::NoRoom;
};

}  // namespace batchtree::cuda
