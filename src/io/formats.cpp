#include "io/formats.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "io/base/arrays.h"
#include "io/base/gzip.h"
#include "io/consolidated/consolidated.h"
#include "io/idx/idx.h"
#include "io/memmap/level.h"
#include "io/memmap/memmap.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/safetensors/safetensors.h"
#include "io/sharded/manifest.h"
#include "io/tar/mapped_tars.h"

namespace batchtree::io {
namespace {

// This is enough for every signature, and no more than the shortest valid file.
constexpr std::int64_t kSignatureBytes = 12;

std::string extension_of(const fs::path& path) {
  std::string name = to_lower(path.filename().string());
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  return name.substr(std::min(name.rfind('.'), name.size()));
}

[[noreturn]] void refuse_unknown(const Bytes& content, const fs::path& path) {
  const std::string_view head = content.text().substr(0, 1024);
  const std::string extension = extension_of(path);
  const bool is_text = std::ranges::none_of(head, [](unsigned char letter) { return letter < '\t'; });
  const std::string_view line = head.substr(0, head.find('\n'));
  if (head.empty()) refuse("it is empty");
  if (extension == ".csv" || extension == ".tsv" ||
      (is_text && line.find_first_of(",;\t") != line.npos && line.find_first_of("<{[") == line.npos)) {
    refuse("it looks like CSV, which Python's load reads under a name that ends in .csv or .tsv");
  }
  if (head.starts_with('\x80')) refuse("it is a pickle, and nothing is unpickled");
  refuse_other_compression(head);
  if (extension == ".bin" && !is_text) refuse("it has no header; if it is raw values, give their dtype");
  if (is_text) refuse("it is text, which begins {:?}", head.substr(0, 40));
  refuse("it is not safetensors, npy, npz, IDX, Parquet or Arrow");
}

std::int64_t announced_size(const Bytes& head, const fs::path& path) {
  if (head.size < kSignatureBytes) return kSignatureBytes;
  switch (kind_of_content(head)) {
    case FileKind::safetensors: return safetensors_size(head);
    case FileKind::npy: return npy_size(head);
    case FileKind::idx: return idx_size(head);
    case FileKind::unknown: refuse_unknown(head, path);
    default: refuse("it is {} inside gzip; decompress it first", name(kind_of_content(head)));
  }
}

Document read_kind(FileKind kind, const Bytes& content, const fs::path& path) {
  switch (kind) {
    case FileKind::safetensors: return read_safetensors(content);
    case FileKind::npy: return read_npy(content);
    case FileKind::npz: return read_npz(content);
    case FileKind::idx: return Document::of_array(read_idx(content));
    case FileKind::tar: return read_tar(content, path);
    case FileKind::consolidated: return read_consolidated(content);
    case FileKind::gzip: refuse("it is gzipped twice");
    case FileKind::unknown: break;
    default: refuse("it is {}, which only the Python package reads, through pyarrow", name(kind));
  }
  if (extension_of(path) == ".tar") return read_tar(content, path);
  // Only its own reader can say what is wrong with a header that is damaged or too long.
  const bool is_binary = content.text().substr(0, 8).find('\0') != std::string_view::npos;
  if (is_binary && (extension_of(path) == ".safetensors" || content.text().substr(0, 9).ends_with('{')))
    return read_safetensors(content);
  refuse_unknown(content, path);
}

}  // namespace

std::string_view name(FileKind kind) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"unknown", "safetensors", "npy", "npz", "IDX", "gzip", "tar", "memmap",
                                       "consolidated", "dataset", "Parquet", "Arrow", "Arrow stream"});
  return kNames[static_cast<std::size_t>(kind)];
}

FileKind kind_of_content(const Bytes& content) {
  const std::string_view text = content.text();
  // safetensors comes first, since the length that it begins with may look like any signature.
  if (is_safetensors(content)) return FileKind::safetensors;
  if (text.starts_with(kNpySignature)) return FileKind::npy;
  // A tar begins with a name, which may look like any of the signatures below.
  if (is_tar(content)) return FileKind::tar;
  // The data of a consolidated file may begin like any of the short signatures.
  if (is_consolidated(content)) return FileKind::consolidated;
  if (is_zip(content)) return FileKind::npz;
  if (is_gzip(content)) return FileKind::gzip;
  if (is_idx(content)) return FileKind::idx;
  if (text.starts_with("PAR1")) return FileKind::parquet;
  if (text.starts_with("ARROW1")) return FileKind::arrow_file;
  return text.starts_with("\xFF\xFF\xFF\xFF") ? FileKind::arrow_stream : FileKind::unknown;
}

FileKind kind_of_path(const fs::path& path) {
  return reading(path, [&] {
    if (!fs::is_directory(Descriptor::checked(path)))
      return kind_of_content(file_bytes(path, Access::read_only));
    if (has_manifest(path)) return FileKind::dataset;
    if (has_meta(path)) return FileKind::memmap;
    return fs::exists(path / kManifestFile) ? FileKind::dataset : FileKind::unknown;
  });
}

Document read_content(const Bytes& content, const fs::path& path) {
  const Bytes plain = kind_of_content(content) == FileKind::gzip
                          ? gunzip(content, [&](const Bytes& head) { return announced_size(head, path); })
                          : content;
  return read_kind(kind_of_content(plain), plain, path);
}

Document load_document(const fs::path& path, Access access) {
  return reading(path, [&] {
    if (!fs::is_directory(Descriptor::checked(path))) {
      return within_memory_limits(
          access, [&](Access possible) { return read_content(file_bytes(path, possible), path); });
    }
    const FileKind kind = kind_of_path(path);
    if (kind == FileKind::dataset) refuse("it is a sharded dataset, which open_dataset reads");
    if (kind != FileKind::memmap) refuse("it is a folder with neither {} nor {}", kManifestFile, kMetaFile);
    return read_memmap(path, access);
  });
}

Document load_raw(const fs::path& path, Access access, DType dtype, bool is_big_endian) {
  if (!is_ordinary(dtype))
    fail<DTypeError>("load: expected a dtype of whole bytes for a raw file but got {}", name(dtype));
  return reading(path, [&] {
    return within_memory_limits(access, [&](Access possible) {
      const Bytes content = file_bytes(path, possible);
      // Raw values may begin like any of the shorter signatures, so those count only with their extensions.
      const FileKind kind = kind_of_content(content);
      constexpr auto kExtensions =
          std::to_array<std::string_view>({".npz", ".safetensors", ".gz", ".parquet", ".arrow", ".pt"});
      if (kind == FileKind::npy ||
          (kind != FileKind::unknown &&
           std::ranges::find(kExtensions, to_lower(path.extension().string())) != kExtensions.end())) {
        refuse("it is {}, not raw values; {}", name(kind),
               kind == FileKind::gzip ? "decompress it first" : "leave out the dtype");
      }
      if (content.size % item_size(dtype) != 0)
        refuse("its {} bytes are not a whole number of {} values", content.size, name(dtype));
      return Document::of_array(
          dense_array(content, dtype, {content.size / item_size(dtype)}, is_big_endian));
    });
  });
}

void save_document(const Document& document, const fs::path& path, const SaveOptions& options) {
  const std::string extension = to_lower(path.extension().string());
  if (extension != ".safetensors" && extension != ".npy" && extension != ".npz")
    fail<ArgumentError>(
        "save: {:?} should end in .safetensors, .npy or .npz; a dict's own save() writes a folder",
        path.string());
  if (options.compress && extension != ".npz")
    fail<ArgumentError>("save: only an npz file can be compressed");
  with_context("save", [&] {
    AtomicFile file(path);
    const Sink sink = [&](std::string_view bytes) { file.write(bytes); };
    if (extension == ".safetensors") write_safetensors(document, sink, options.progress);
    if (extension == ".npy") write_npy(document, sink, options.progress);
    if (extension == ".npz") write_npz(document, file, options);
    if (extension != ".npz")
      check_loads([&] { read_content(file_bytes(file.temporary(), Access::streamed), path); });
    file.commit();
  });
}

Document load_consolidated(const fs::path& path) {
  return reading(path, [&] {
    return within_memory_limits(
        Access::private_map, [&](Access possible) { return read_consolidated(file_bytes(path, possible)); });
  });
}

Document save_consolidated(const Document& document, const fs::path& path,
                           const std::function<void(double)>& progress) {
  AtomicFile file(path);
  write_consolidated(document, [&](std::string_view bytes) { file.write(bytes); }, progress);
  Document saved =
      check_loads([&] { return read_consolidated(file_bytes(file.temporary(), Access::shared, path)); });
  file.commit();
  return saved;
}

}  // namespace batchtree::io
