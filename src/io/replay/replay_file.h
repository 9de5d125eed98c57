#pragma once

#include <string>

#include "io/base/bytes.h"
#include "replay/step_store.h"

/// A replay buffer as a safetensors file. docs/formats.md specifies it.
namespace batchtree::io {

inline constexpr std::int64_t kReplayVersion = 1;

/// The content of a replay file. Its tensors view the file's bytes.
struct ReplayFile {
  ReplayState state;
  /// Text that a binding has saved with the buffer.
  std::string notes;
};

void write_replay(const StepStore& store, const std::string& notes, const Sink& sink);
void save_replay(const StepStore& store, const std::string& notes, const fs::path& path);

/// Checks only the file's form. `restore_replay` checks whether a buffer could have had that state.
ReplayFile read_replay(const Bytes& content);
std::shared_ptr<StepStore> restore_replay(ReplayState state, StepMemory memory);

}  // namespace batchtree::io
