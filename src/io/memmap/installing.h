#pragma once

#include <set>

#include "io/base/staging.h"
#include "io/memmap/level.h"

/// This file puts a save in the place of the one before it. After every step, a reader finds one of the two
/// whole.
namespace batchtree::io {

/// A writer's turn at the folder, once it has finished or cleared away what killed writers left there.
class MemmapTurn : public Staging {
 public:
  explicit MemmapTurn(const fs::path& folder);

  /// The files of the dict that the folder holds, as relative paths. No other files are ever replaced or
  /// removed.
  const std::set<fs::path>& old_files() const { return old_files_; }

  /// Makes what is in the hidden folder the folder's dict. If another program's file is in the way, it throws
  /// before it changes anything.
  void commit();

 private:
  std::set<fs::path> old_files_;
};

}  // namespace batchtree::io
