#pragma once

#include <filesystem>
#include <utility>

#include "core/descriptor.h"
#include "core/fail.h"

namespace batchtree::io {

namespace fs = std::filesystem;

/// Throws `FileFormatError`. A parser gives only the cause, and `reading` adds the file's name.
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

/// Checks new data with `load()` before a writer touches the old. If loading fails, the error blames what was
/// to be saved.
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

/// Returns `work()`, turning the standard library's file system errors into `FileError`.
template <class Work>
auto writing(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const fs::filesystem_error& error) {
    fail_to("write", error.path1().empty() ? path : error.path1(), error.code());
  }
}

}  // namespace batchtree::io
