#pragma once

#include <sys/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

/// The calls that only Linux has. On other systems, each does the nearest thing that POSIX offers.
namespace batchtree::platform {

/// The cores that a thread may run on. Where threads cannot be pinned, that is all of them.
class Affinity {
 public:
  /// Reads the affinity of the calling thread, or of another process.
  explicit Affinity(pid_t process = 0);

  int core_count() const;
  /// Pins the calling thread to these cores.
  void apply() const;

  bool operator==(const Affinity&) const = default;

 private:
  std::array<std::uint64_t, 16> mask_{};
};

/// Where the limits of a container are to be read.
struct Cgroups {
  /// The file that lists this process's groups.
  std::filesystem::path membership;
  std::filesystem::path root;
};
std::optional<Cgroups> cgroups();

/// Asks for this memory to be on huge pages, if the system has them.
void prefer_huge_pages(void* data, std::size_t size);

/// Whether this process has written to any page in this range of a copy-on-write mapping. If the system
/// cannot tell, the answer is true.
bool has_private_changes(const std::byte* data, std::int64_t size);

/// Starts writing a range of a file to the disk, without waiting for it.
void start_write_back(int file, std::int64_t offset, std::int64_t size);

/// Gives an empty file `size` bytes of the disk. Returns 0, or the number of the error.
int reserve_space(int file, std::int64_t size);

/// Tells a file from one that has taken its path. A new file may get the inode of one that was removed.
struct FileIdentity {
  std::uint64_t inode = 0;
  std::int64_t birth_nanoseconds = 0;

  bool operator==(const FileIdentity&) const = default;
};
std::optional<FileIdentity> identity_of(int file);
std::optional<FileIdentity> identity_of(const std::filesystem::path& path);

}  // namespace batchtree::platform
