#include "batchtree/io/files.h"

#include "io/formats.h"
#include "io/memmap/memmap.h"

namespace batchtree {
namespace {

io::Document loaded_document(const std::filesystem::path& path, const LoadOptions& options) {
  const io::Access access = options.mmap ? io::Access::private_map : io::Access::copy;
  if (options.dtype) return io::load_raw(path, access, *options.dtype);
  io::Document document = io::load_document(path, access);
  io::give_warnings(document, path);
  return document;
}

}  // namespace

std::variant<Tensor, TensorDict> load(const std::filesystem::path& path, const LoadOptions& options) {
  const io::Document document = loaded_document(path, options);
  if (!document.is_array) return document.dict;
  const TensorDict::Value& only = document.dict.values()[0];
  const auto* leaf = std::get_if<Leaf>(&only);
  if (leaf == nullptr) return std::get<TensorDict>(only);
  if (leaf->guest() != nullptr) return document.dict;
  return leaf->tensor();
}

Tensor load_tensor(const std::filesystem::path& path, const LoadOptions& options) {
  const auto loaded = load(path, options);
  if (const auto* tensor = std::get_if<Tensor>(&loaded)) return *tensor;
  fail<FileFormatError>("load_tensor: {:?} holds a dict", path.string());
}

TensorDict load_dict(const std::filesystem::path& path, const LoadOptions& options) {
  return loaded_document(path, options).dict;
}

void save(const Tensor& tensor, const std::filesystem::path& path, const SaveOptions& options) {
  io::save_document(io::Document::of_array(tensor), path, options);
}

void save(const TensorDict& dict, const std::filesystem::path& path, const SaveOptions& options) {
  io::save_document({dict}, path, options);
}

void save_memmap(const TensorDict& dict, const std::filesystem::path& folder) {
  with_context("memmap", [&] { io::write_memmap({dict}, folder, {}); });
}

TensorDict memmap_like(const TensorDict& dict, const std::filesystem::path& folder) {
  return with_context("memmap_like", [&] {
    const io::Document mapped =
        io::write_memmap({dict}, folder, {.is_blank = true, .access = io::Access::shared});
    io::give_warnings(mapped, folder);
    return mapped.dict;
  });
}

TensorDict open_memmap(const std::filesystem::path& folder) {
  return io::read_memmap(folder, io::Access::shared).dict;
}

}  // namespace batchtree
