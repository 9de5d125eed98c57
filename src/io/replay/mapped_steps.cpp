// The file in which a replay buffer keeps its steps while it lives.
#include <sys/file.h>

#include "batchtree/io/replay_files.h"
#include "core/platform.h"
#include "io/base/mappings.h"
#include "io/base/temporary.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kStepsPrefix = "batchtree-steps-";

/// A living buffer has a lock on its file. Where there are no locks, nothing is removed.
void remove_abandoned_steps(const fs::path& folder) {
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, unreadable)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(kStepsPrefix) || !is_unique_name(name.substr(kStepsPrefix.size()))) continue;
    const int file = open(entry.path().c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) continue;
    // A file that is still empty may be about to get its lock.
    if (lseek(file, 0, SEEK_END) > 0 && flock(file, LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
    close(file);
  }
}

struct StepsFile {
  StepsFile(const fs::path& folder, std::int64_t nbytes)
      : name(folder / (std::string(kStepsPrefix) + unique_name())),
        file(name.path(), O_RDWR | O_CREAT | O_EXCL, "write to", folder) {
    flock(file, LOCK_EX | LOCK_NB);
    // Reserving the space makes a full disk an error now, rather than a SIGBUS later.
    if (const int failure = platform::reserve_space(file, nbytes)) fail_to("write to", folder, failure);
    bytes = map_file(file, name.path(), 0, nbytes, Access::shared);
  }

  Temporary name;
  Descriptor file;
  Bytes bytes;
};

}  // namespace
}  // namespace batchtree::io

namespace batchtree {

StepMemory mapped_in(const std::filesystem::path& folder) {
  const std::filesystem::path whole = io::writing(folder, [&] {
    std::filesystem::create_directories(Descriptor::checked(folder));
    return std::filesystem::absolute(folder);
  });
  return [whole](std::int64_t nbytes) {
    io::writing(whole, [&] { io::remove_abandoned_steps(whole); });
    const auto steps = std::make_shared<io::StepsFile>(whole, nbytes);
    return std::shared_ptr<void>(steps, steps->bytes.data);
  };
}

}  // namespace batchtree
