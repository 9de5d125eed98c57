#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "io/base/document.h"

/// A document is stored as named arrays, with JSON that puts it together again. docs/formats.md specifies
/// this layout.
namespace batchtree::io {

inline constexpr std::int64_t kLayoutVersion = 1;

struct NamedArray {
  std::string name;
  Tensor tensor;
  /// This is set only if the container has encodings of its own.
  Encoding encoding{};
};

struct Container {
  /// Whether the container has NumPy's strings and times, and so takes every tensor as it is.
  bool has_numpy_types;
  /// Gives the name of a key's array. Names that clash get a suffix.
  std::function<std::string(const Key&)> name_of;
};

struct Flattened {
  std::vector<NamedArray> arrays;
  std::string layout;
};

Flattened flatten_document(const Document& document, const Container& container);

/// Refuses a layout that does not use each array once.
Document restore_document(std::vector<NamedArray> arrays, std::string_view layout);

}  // namespace batchtree::io
