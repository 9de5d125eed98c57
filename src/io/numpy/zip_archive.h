#pragma once

#include <zip.h>

#include <cstdint>
#include <memory>
#include <string_view>

/// What the reader and the writer of npz files agree on.
namespace batchtree::io {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

inline constexpr std::string_view kMemberSuffix = ".npy";
// The macOS Finder adds this folder to an archive.
inline constexpr std::string_view kFinderFolder = "__MACOSX/";
// The layout is in comments, where NumPy does not take it for an array.
inline constexpr std::string_view kLayoutMark = "batchtree:";

}  // namespace batchtree::io
