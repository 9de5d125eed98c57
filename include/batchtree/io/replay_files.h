#pragma once

#include <filesystem>

#include "batchtree/replay/replay_buffer.h"

namespace batchtree {

/// For `ReplayOptions::memory`: a mapped file in `folder`, which is made if need be. The file goes with the
/// buffer, and those that killed processes have left there are removed.
StepMemory mapped_in(const std::filesystem::path& folder);

/// Writes the steps, their priorities and the state of the draws as one safetensors file, whatever its name.
/// The path has its old content until the new is whole and on the disk.
void save(const ReplayBuffer& buffer, const std::filesystem::path& path);

/// Throws `FileFormatError` for a file that is damaged, newer, or no replay buffer.
ReplayBuffer load_replay_buffer(const std::filesystem::path& path, StepMemory memory = {});

}  // namespace batchtree
