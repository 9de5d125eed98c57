#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

#include "batchtree/dict/tensor_dict.h"

/// These functions load and save whole files and folders. They throw `FileError` when the operating system
/// refuses, and `FileFormatError` for content that is wrong or past a limit. Both errors name the file.
namespace batchtree {

/// The size limit of a safetensors header, a manifest, or the meta.json of a memmap folder.
inline constexpr std::int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr std::int64_t kMaxNpyHeaderBytes = 4'000'000;
/// The size limit, once decompressed, of a gzipped file or of all the compressed members of an npz file.
inline constexpr std::int64_t kMaxDecompressedBytes = std::int64_t{64} << 30;

struct LoadOptions {
  /// Maps the file copy-on-write where its layout allows, so writing to a tensor never changes the file.
  /// Another program must not shorten the file while the tensors live. If the system cannot reserve memory
  /// for the copies, as under `ulimit -d`, the tensors are read-only.
  bool mmap = true;
  /// If set, the whole file is read as one flat little-endian array of this dtype, such as a file of tokens.
  std::optional<DType> dtype{};
};

/// Reads safetensors, npy or IDX (gzipped or not), npz, or a memmap folder, telling them apart by content. A
/// file with one array gives a tensor, unless the array is ragged or was saved as a dict. A value that Python
/// saved and that is not an array is returned as strings of JSON.
std::variant<Tensor, TensorDict> load(const std::filesystem::path& path, const LoadOptions& options = {});
/// Loads a file that holds one array. Throws `FileFormatError` if `load` would give a dict.
Tensor load_tensor(const std::filesystem::path& path, const LoadOptions& options = {});
/// Loads a file as a dict. A lone array gets its name in the file as its key, or "data" if it has no name.
TensorDict load_dict(const std::filesystem::path& path, const LoadOptions& options = {});

struct SaveOptions {
  /// Compresses the arrays. Only npz supports it.
  bool compress = false;
  /// This is called with the fraction that has been written, from 0 to 1. If it throws, nothing is saved.
  std::function<void(double)> progress{};
};

/// Writes the file format that the extension names: .safetensors, .npy or .npz. The path keeps its old
/// content until the new file is complete and on the disk.
void save(const Tensor& tensor, const std::filesystem::path& path, const SaveOptions& options = {});
void save(const TensorDict& dict, const std::filesystem::path& path, const SaveOptions& options = {});

/// Writes a folder that the tensordict package can map, as safely as `save` does. It replaces a dict that is
/// already there and leaves other files alone. Throws `FileError` if such a file is in the way.
void save_memmap(const TensorDict& dict, const std::filesystem::path& folder);

/// Makes a memmap folder with the keys, dtypes and shapes of `dict`, and maps it as `open_memmap` does. An
/// array that the folder already has keeps its content, and the others are zeros.
TensorDict memmap_like(const TensorDict& dict, const std::filesystem::path& folder);

/// Maps a memmap folder so that writes to its arrays reach the files, and other processes see them.
TensorDict open_memmap(const std::filesystem::path& folder);

}  // namespace batchtree
