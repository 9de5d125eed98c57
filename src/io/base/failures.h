#pragma once

#include <filesystem>
#include <utility>

#include "core/descriptor.h"
#include "core/fail.h"

namespace batchtree::io {

namespace fs = std::filesystem;

/// For a parser, which says why and leaves naming the file to `reading`.
template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> cause, Args&&... args) {
  fail<FileFormatError>(cause, std::forward<Args>(args)...);
}

/// Rethrows the exception being handled. A complaint about shapes, dtypes or keys is the fault of the file.
[[noreturn]] void blame(const fs::path& path);

template <class Work>
auto reading(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (...) {
    blame(path);
  }
}

/// For a writer that has not yet touched the old data: `load()` reads the new, and what it refuses is the
/// fault of what was to be saved.
template <class Load>
auto check_loads(const Load& load) {
  try {
    return load();
  } catch (const FileError&) {
    throw;
  } catch (const Error& error) {
    fail<ArgumentError>("nothing is saved, since it would not load again: {}", error.what());
  }
}

/// `work()`, with the standard library's errors about files as `FileError`.
template <class Work>
auto writing(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail_to("write", error.path1().empty() ? path : error.path1(), error.code());
  }
}

}  // namespace batchtree::io
