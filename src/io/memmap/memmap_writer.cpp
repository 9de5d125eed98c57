#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>

#include "batchtree/io/files.h"
#include "dict/node.h"
#include "io/base/arrays.h"
#include "io/base/atomic_file.h"
#include "io/base/json.h"
#include "io/memmap/memmap.h"
#include "io/sharded/manifest.h"

namespace batchtree::io {
namespace {

/// Values that are JSON already, in lists as deep as `shape` has axes.
std::string nested_lists(std::span<const std::string> texts, const Shape& shape) {
  if (shape.empty()) return texts[0];
  std::vector<std::string> rows(shape[0]);
  const std::size_t each = element_count(shape.from(1));
  for (std::size_t row = 0; row < rows.size(); ++row)
    rows[row] = nested_lists(texts.subspan(row * each, each), shape.from(1));
  return fmt::format("[{}]", fmt::join(rows, ","));
}

class MemmapWriter {
 public:
  explicit MemmapWriter(const Document& document) : document_(document) {}

  /// The meta.json comes last, so that a folder that has one is whole.
  void write(const TensorDict& dict, const Key& path, const fs::path& folder) {
    make_folder(folder);
    std::vector<std::string> members;
    for (const std::string& name : dict.names()) {
      const Key key = path.child(name);
      if (name == "shape" || name == "device" || name == "_type" || name == "_class" || name == "_names" ||
          name == "_format_version") {
        fail<ArgumentError>("field {}: tensordict's folders keep that name for their own use",
                            to_string(key));
      }
      Json entry{{"type", "TensorDict"}};
      if (const auto* leaf = std::get_if<Leaf>(&dict.get(name))) {
        entry = in_field(key, [&] { return write_leaf(dense_only(*leaf), key, folder); });
      } else {
        write(dict.dict_at(name), key, folder / memmap_name(name));
      }
      members.push_back(to_text(name, true) + ":" + to_text(entry));
    }
    if (dict.node()->has_axis_names()) {
      Json names = dict.axis_names();
      std::replace(names.begin(), names.end(), Json(""), Json());
      members.push_back("\"_names\":" + to_text(names, true));
    }
    members.push_back("\"shape\":" + to_text(to_list(dict.batch_shape())));
    members.emplace_back(R"("device":"cpu","_type":"<class 'tensordict._td.TensorDict'>")");
    members.emplace_back(R"("_format_version":1,"_class":"tensordict:TensorDict")");
    write_meta(folder, fmt::format("{{{}}}", fmt::join(members, ",")));
  }

  /// Removes what `write` has made.
  void undo() const {
    std::error_code ignored;
    std::for_each(made_.rbegin(), made_.rend(), [&](const fs::path& path) { fs::remove(path, ignored); });
  }

 private:
  Json write_leaf(const Tensor& tensor, const Key& key, const fs::path& parent) {
    const fs::path path = parent / memmap_name(key.parts().back());
    const Encoding* encoding = document_.encoding_of(key);
    if (encoding != nullptr && encoding->name == Encoding::kValue) {
      make_folder(path);
      write_meta(path, fmt::format(R"({{"_type":"<class 'tensordict.tensorclass.NonTensorData'>","data":{},)"
                                   R"("_metadata":null,"_is_non_tensor":true}})",
                                   encoding->value));
      return {{"type", "NonTensorData"}};
    }
    if (encoding != nullptr ? encoding->is_json() : tensor.dtype() == DType::string) {
      std::vector<std::string> texts = tensor.strings();
      if (texts.empty() || tensor.rank() == 0)
        fail<ShapeError>("tensordict has no stack of values with shape {}", to_string(tensor.shape()));
      if (encoding == nullptr)
        std::ranges::transform(texts, texts.begin(),
                               [](const std::string& text) { return to_text(text, true); });
      make_folder(path);
      write_meta(
          path,
          fmt::format(R"({{"_type":"<class 'tensordict.tensorclass.NonTensorStack'>","_format_version":1,)"
                      R"("_class":"tensordict:NonTensorStack","stack_dim":0,"device":null,"data":{}}})",
                      nested_lists(texts, tensor.shape())));
      return {{"type", "NonTensorStack"}};
    }
    const DType dtype = tensor.dtype();
    if (encoding != nullptr || !is_ordinary(dtype))
      fail<DTypeError>("torch has no {}; save as .safetensors",
                       encoding != nullptr ? encoding->name : name(dtype));
    if (tensor.numel() > 0) {
      AtomicFile file(note(path.string() + std::string(kArraySuffix)));
      write_dense(tensor, [&](std::string_view bytes) { file.write(bytes); });
      file.commit();
    }
    return {{"device", "cpu"},
            {"shape", to_list(tensor.shape())},
            {"dtype", fmt::format("torch.{}", dtype == DType::boolean ? "bool" : name(dtype))},
            {"is_nested", false}};
  }

  void write_meta(const fs::path& folder, const std::string& text) {
    if (std::ssize(text) > kMaxHeaderBytes)
      fail<ArgumentError>("a meta.json would have {} bytes, and the limit is {}", text.size(),
                          kMaxHeaderBytes);
    write_file(note(folder / kMetaFile), text);
  }

  void make_folder(const fs::path& folder) { make_folders(note(folder)); }

  fs::path note(const fs::path& path) {
    if (!fs::exists(path)) made_.push_back(path);
    return path;
  }

  const Document& document_;
  std::vector<fs::path> made_;
};

/// Links into `to` what a user keeps in `from` beside a dict's own files.
void carry_strays(const fs::path& from, const fs::path& to) {
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path name = entry.path().filename();
    if (name == kMetaFile || name.string().ends_with(kArraySuffix) || name == "other.pickle" ||
        name == "pickle.pkl" || is_temporary(name)) {
      continue;
    }
    if (!entry.is_symlink() && entry.is_directory() && fs::exists(entry.path() / kMetaFile)) {
      carry_strays(entry.path(), to / name);
    } else {
      make_folders(to);
      if (entry.is_symlink()) {
        fs::copy_symlink(entry.path(), to / name);
      } else {
        fs::copy(entry.path(), to / name,
                 fs::copy_options::recursive | fs::copy_options::create_hard_links |
                     fs::copy_options::copy_symlinks);
      }
      sync_to_disk(to);
    }
  }
}

void write_into(const Document& document, const fs::path& folder) {
  MemmapWriter writer(document);
  try {
    writer.write(document.dict, {}, folder);
  } catch (...) {
    writer.undo();
    throw;
  }
}

/// Its files cannot all be replaced at once, but the folder can.
void replace_folder(const Document& document, const fs::path& folder) {
  reading(folder / kMetaFile, [&] {
    if (!parse_object(file_bytes(folder / kMetaFile, true).text(), "content").value.contains("_type"))
      refuse("it is not tensordict's, so the folder is left as it is");
  });
  const fs::path fresh = temporary_beside(folder);
  std::error_code ignored;
  try {
    fs::create_directory(fresh, folder);
    write_into(document, fresh);
    carry_strays(folder, fresh);
    if (renameat2(AT_FDCWD, fresh.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) != 0)
      fail_to("replace", folder);
    sync_to_disk(folder.parent_path());
  } catch (...) {
    fs::remove_all(fresh, ignored);
    throw;
  }
  fs::remove_all(fresh, ignored);
}

}  // namespace

void write_memmap(const Document& document, const fs::path& folder) {
  writing(folder, [&] {
    if (has_manifest(Descriptor::checked(folder)))
      fail<ArgumentError>("memmap: {:?} holds a sharded dataset, which would hide it", folder.string());
    if (!fs::exists(folder / kMetaFile)) return write_into(document, folder);
    replace_folder(document, fs::canonical(folder));
  });
}

}  // namespace batchtree::io
