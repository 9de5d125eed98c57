#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <variant>

#include "batchtree/dict/tensor_dict.h"

/// Whole files and folders. What the operating system refuses throws `FileError`, and content that is wrong
/// or past a limit throws `FileFormatError`. Both name the file.
namespace batchtree {

/// Of a safetensors header, a manifest, or the meta.json of a memmap folder.
inline constexpr std::int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr std::int64_t kMaxNpyHeaderBytes = 4'000'000;
/// Of a gzipped file, or of an npz file's compressed members together.
inline constexpr std::int64_t kMaxDecompressedBytes = std::int64_t{64} << 30;

struct LoadOptions {
  /// Maps the file copy-on-write where its layout allows, so writing to a tensor never changes it. Another
  /// program must then not shorten the file while the tensors live. If the system will not promise the memory
  /// for that, as under `ulimit -d`, the tensors are read-only.
  bool mmap = true;
  /// Takes the whole file as one flat array of this dtype, little-endian, as a file of tokens is.
  std::optional<DType> dtype{};
};

/// Reads safetensors, npy or IDX, gzipped or not, npz, or a memmap folder, whichever the content is. A file
/// with one array gives a tensor, unless it is ragged or was saved as a dict. A value that Python saved and
/// that is no array comes as strings of JSON.
std::variant<Tensor, TensorDict> load(const std::filesystem::path& path, const LoadOptions& options = {});
/// Throws `FileFormatError` if `load` would give a dict.
Tensor load_tensor(const std::filesystem::path& path, const LoadOptions& options = {});
/// A lone array is under its name in the file, or "data" if it has none.
TensorDict load_dict(const std::filesystem::path& path, const LoadOptions& options = {});

struct SaveOptions {
  /// For npz only.
  bool compress = false;
  /// Told the share that has been written, from 0 to 1. If it throws, nothing is saved.
  std::function<void(double)> progress{};
};

/// Writes the format that the extension names: .safetensors, .npy or .npz. The path has the old content
/// until the new is whole and on the disk.
void save(const Tensor& tensor, const std::filesystem::path& path, const SaveOptions& options = {});
void save(const TensorDict& dict, const std::filesystem::path& path, const SaveOptions& options = {});

/// Writes a folder that the tensordict package can map, as safely as `save` does. It replaces the dict that
/// is there and leaves other files alone. Throws `FileError` if one of those is in the way.
void save_memmap(const TensorDict& dict, const std::filesystem::path& folder);

/// Makes such a folder with the keys, dtypes and shapes of `dict`, and maps it as `open_memmap` does. An
/// array that the folder has already keeps its content, and the others are zeros.
TensorDict memmap_like(const TensorDict& dict, const std::filesystem::path& folder);

/// Maps such a folder so that writes to its arrays reach the files, and other processes see them.
TensorDict open_memmap(const std::filesystem::path& folder);

}  // namespace batchtree
