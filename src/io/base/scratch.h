#pragma once

#include <cstdint>

#include "io/base/bytes.h"
#include "io/base/temporary.h"

/// Room on the disk for what is too large to hold in memory.
namespace batchtree::io {

/// A folder that only this user can read. It is in `TMPDIR`, or else in /var/tmp, since /tmp may itself be in
/// memory.
class ScratchFolder : public Temporary {
 public:
  ScratchFolder();
};

/// Returns uninitialised, streamed bytes. Past the first few megabytes they are in a file that has no name.
Bytes scratch_bytes(std::int64_t size);

}  // namespace batchtree::io
