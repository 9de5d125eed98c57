#pragma once

#include <filesystem>

#include "batchtree/replay/replay_buffer.h"

namespace batchtree {

/// Returns a `ReplayOptions::memory` that keeps the steps in a mapped file in `folder`, which is made if need
/// be. The file is removed with the buffer, and files that killed processes left there are removed too.
StepMemory mapped_in(const std::filesystem::path& folder);

/// Writes the steps, their priorities and the random state as one safetensors file, whatever the extension.
/// The path keeps its old content until the new file is complete and on the disk.
void save(const ReplayBuffer& buffer, const std::filesystem::path& path);

/// Reads a saved buffer. Throws `FileFormatError` for a file that is damaged, has a newer version, or is not
/// a replay buffer.
ReplayBuffer load_replay_buffer(const std::filesystem::path& path, StepMemory memory = {});

}  // namespace batchtree
