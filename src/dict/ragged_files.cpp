// A `Ragged` whose rows are files.
#include <algorithm>
#include <filesystem>

#include "batchtree/dict/ragged.h"
#include "core/fail.h"

namespace batchtree {
namespace {

std::string working_directory_prefix() {
  std::error_code code;
  const std::filesystem::path folder = std::filesystem::current_path(code);
  if (code) throw FileError("Ragged: cannot find the working directory: " + code.message(), code);
  return (folder / "").string();
}

}  // namespace

Ragged Ragged::from_files(std::span<const std::string_view> paths) {
  const auto is_relative = [](std::string_view path) { return !path.starts_with('/'); };
  const std::string prefix = std::ranges::any_of(paths, is_relative) ? working_directory_prefix() : "";
  const Tensor offsets = Tensor::zeros({std::ssize(paths) + 1}, DType::int64);
  const std::span<std::int64_t> ends = offsets.values<std::int64_t>();
  for (std::size_t row = 0; row < paths.size(); ++row) {
    const std::string_view path = paths[row];
    if (path.empty() || path.find('\0') != std::string_view::npos)
      fail<ArgumentError>("Ragged: expected a path in row {} but got {:?}", row, path);
    ends[row + 1] = ends[row] + (is_relative(path) ? std::ssize(prefix) : 0) + std::ssize(path);
  }
  const Tensor values = Tensor::empty({ends.back()}, DType::uint8);
  auto* next = reinterpret_cast<char*>(values.data());
  for (const std::string_view path : paths) {
    if (is_relative(path)) next = std::ranges::copy(prefix, next).out;
    next = std::ranges::copy(path, next).out;
  }
  return {values, offsets, Content::files, 0};
}

Ragged Ragged::from_files(const std::vector<std::string>& paths) {
  return from_files(std::vector<std::string_view>(paths.begin(), paths.end()));
}

}  // namespace batchtree
