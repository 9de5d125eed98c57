#include <fmt/ranges.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "batchtree/io/files.h"
#include "dict/node.h"
#include "io/base/arrays.h"
#include "io/base/mappings.h"
#include "io/base/new_file.h"
#include "io/memmap/installing.h"
#include "io/memmap/memmap.h"
#include "io/memmap/memmap_reader.h"
#include "io/sharded/manifest.h"

namespace batchtree::io {
namespace {

constexpr auto kReservedKeys = std::to_array<std::string_view>(
    {"shape", "device", "_type", "_class", "_names", "_format_version", kSaveMember});

/// Nests values that are already JSON in lists, one level for each axis of `shape`.
std::string nested_lists(std::span<const std::string> texts, const Shape& shape) {
  if (shape.empty()) return texts[0];
  std::vector<std::string> rows(shape[0]);
  const std::size_t each = element_count(shape.from(1));
  for (std::size_t row = 0; row < rows.size(); ++row)
    rows[row] = nested_lists(texts.subspan(row * each, each), shape.from(1));
  return fmt::format("[{}]", fmt::join(rows, ","));
}

std::string value_meta(const std::string& json) {
  return fmt::format(R"({{"_type":"<class 'tensordict.tensorclass.NonTensorData'>","data":{},)"
                     R"("_metadata":null,"_is_non_tensor":true}})",
                     json);
}

std::string values_meta(const Tensor& strings, bool are_json) {
  std::vector<std::string> texts = strings.strings();
  if (texts.empty() || strings.rank() == 0)
    fail<ShapeError>("tensordict has no stack of values with shape {}", to_string(strings.shape()));
  if (!are_json)
    std::ranges::transform(texts, texts.begin(), [](const std::string& text) { return to_text(text, true); });
  return fmt::format(R"({{"_type":"<class 'tensordict.tensorclass.NonTensorStack'>","_format_version":1,)"
                     R"("_class":"tensordict:NonTensorStack","stack_dim":0,"device":null,"data":{}}})",
                     nested_lists(texts, strings.shape()));
}

std::string member_text(std::string_view name, const Json& value) {
  return to_text(name, true) + ":" + to_text(value, true);
}

bool has_same_layout(const Json& entry, const Leaf& leaf) {
  if (!ArrayEntry::describes(entry)) return false;
  const ArrayEntry old = ArrayEntry::parse(entry);
  return old.dtype == leaf.dtype() && old.shape == leaf.shape();
}

bool is_mapping_of(const Tensor& tensor, const fs::path& file) {
  if (!tensor.device().is_cpu() || !tensor.is_contiguous() || !has_mappings()) return false;
  std::optional<FilePlace> place = place_of(tensor.data(), tensor.nbytes());
  std::error_code absent;
  return place && place->access == Access::shared && place->offset == 0 && place->is_current() &&
         fs::equivalent(place->path, file, absent);
}

bool keeps_entries(const MemmapOptions& options) {
  return options.adds || options.is_blank || options.keeps_others;
}

[[noreturn]] void refuse_to_drop() {
  fail<ShapeError>(
      "the folder's entry of that name does not fit, and would be lost; remove the folder first");
}

/// Fills the writer's hidden folder. Its paths are relative, and so hold for both the hidden folder and the
/// final one.
class MemmapWriter {
 public:
  MemmapWriter(const Document& document, const MemmapTurn& turn, const MemmapOptions& options)
      : document_(document), turn_(turn), options_(options) {
    std::int64_t size = 0;
    for (const Leaf& leaf : document.dict.leaves()) {
      if (leaf.guest() == nullptr) size += std::min(leaf.tensor().nbytes(), INT64_MAX - size);
    }
    report_ = reporting([](std::string_view) {}, size, options.progress);
  }

  void write(const TensorDict& dict, const Key& key, const fs::path& path) {
    const Json old = old_members(path);
    std::vector<std::string> members;
    if (options_.adds) members = kept_members(path);
    for (const std::string& name : dict.names()) {
      const Key inner = key.child(name);
      const TensorDict::Value& value = dict.get(name);
      const auto* nested = std::get_if<TensorDict>(&value);
      const bool is_there = options_.adds && old.contains(name);
      in_field(inner, [&] {
        if (std::ranges::count(kReservedKeys, name) != 0)
          fail<ArgumentError>("tensordict's folders keep that name for their own use");
        // A job that starts again asks for the same blank array.
        if (is_there &&
            (nested != nullptr ? old_members(path / memmap_name(name)).empty()
                               : !options_.is_blank || !has_same_layout(old[name], std::get<Leaf>(value))))
          fail<ShapeError>("the folder has an entry of that name already");
        if (options_.is_blank && nested != nullptr && ArrayEntry::describes(member(old, name)))
          refuse_to_drop();
        if (nested != nullptr) make_folder(path / memmap_name(name));
      });
      Json entry{{"type", "TensorDict"}};
      if (nested != nullptr) {
        write(*nested, inner, path / memmap_name(name));
      } else {
        entry =
            in_field(inner, [&] { return write_leaf(dense_only(std::get<Leaf>(value)), inner, path, old); });
      }
      if (!is_there) members.push_back(member_text(name, entry));
    }
    if (!options_.adds) keep_others(dict, key, path, members);
    if (!options_.adds || old.empty()) describe_level(dict, members);
    if (path.empty()) members.push_back(member_text(kSaveMember, turn_.name()));
    write_meta(path, fmt::format("{{{}}}", fmt::join(members, ",")));
  }

  std::vector<std::string> warnings;

 private:
  std::optional<Meta> old_dict(const fs::path& path) const {
    if (!keeps_entries(options_) || !turn_.old_files().contains(path / kMetaFile)) return std::nullopt;
    const fs::path file = turn_.folder() / path / kMetaFile;
    Meta meta = reading(file, [&] { return Meta(header_file(file)); });
    if (meta.kind == Meta::Kind::dict) return meta;
    // The arrays of a tensorclass or of a lazy stack are not where those of a dict go, and would be lost.
    if (!options_.keeps_others &&
        (meta.kind == Meta::Kind::tensorclass || meta.kind == Meta::Kind::lazy_stack)) {
      fail<ArgumentError>(
          "{:?} holds one of tensordict's tensorclasses or lazy stacks; open it with load_memmap",
          (turn_.folder() / path).string());
    }
    return std::nullopt;
  }

  Json old_members(const fs::path& path) const {
    std::optional<Meta> old = old_dict(path);
    return old ? std::move(old->structure.value) : Json::object();
  }

  std::vector<std::string> kept_members(const fs::path& path) const {
    std::vector<std::string> members;
    if (const std::optional<Meta> old = old_dict(path)) {
      for (const std::string& name : old->structure.keys) {
        if (name != kSaveMember || !path.empty())
          members.push_back(member_text(name, old->structure.value[name]));
      }
    }
    return members;
  }

  void keep_others(const TensorDict& dict, const Key& key, const fs::path& path,
                   std::vector<std::string>& members) {
    const std::optional<Meta> old = old_dict(path);
    if (!old) return;
    const Json& entries = old->structure.value;
    for (const std::string& name : old->entry_names()) {
      if (dict.find(name) != nullptr) continue;
      if (as_shape(entries["shape"], "the batch size") != dict.batch_shape())
        in_field(key.child(name), [] { refuse_to_drop(); });
      members.push_back(member_text(name, entries[name]));
      warnings.push_back(
          fmt::format("the folder keeps its field {}, which this dict lacks; memmap_refresh_() "
                      "maps it, and saving an unlocked dict removes it",
                      to_string(key.child(name))));
    }
  }

  static void describe_level(const TensorDict& dict, std::vector<std::string>& members) {
    if (dict.node()->has_axis_names()) {
      Json names = dict.axis_names();
      std::replace(names.begin(), names.end(), Json(""), Json());
      members.push_back(member_text("_names", names));
    }
    members.push_back(member_text("shape", to_list(dict.batch_shape())));
    members.emplace_back(R"("device":"cpu","_type":"<class 'tensordict._td.TensorDict'>")");
    members.emplace_back(R"("_format_version":1,"_class":"tensordict:TensorDict")");
  }

  Json write_leaf(const Tensor& tensor, const Key& key, const fs::path& parent, const Json& old) {
    const std::string& name = key.parts().back();
    const Encoding* encoding = document_.encoding_of(key);
    if (encoding != nullptr ? encoding->is_json() : tensor.dtype() == DType::string) {
      const bool is_one = encoding != nullptr && encoding->name == Encoding::kValue;
      if (options_.is_blank && ArrayEntry::describes(member(old, name))) refuse_to_drop();
      if (options_.is_blank && member(member(old, name), "type") == "NonTensorStack") {
        // A stack holds a value for each row, so a blank save keeps it, as it keeps an array.
        if (as_shape(old["shape"], "the batch size") == tensor.shape()) return old[name];
        warnings.push_back(
            fmt::format("field {} had values for another batch size, and now has those of "
                        "the template",
                        to_string(key)));
      }
      make_folder(parent / memmap_name(name));
      write_meta(parent / memmap_name(name),
                 is_one ? value_meta(encoding->value) : values_meta(tensor, encoding != nullptr));
      return {{"type", is_one ? "NonTensorData" : "NonTensorStack"}};
    }
    if (encoding != nullptr || !is_ordinary(tensor.dtype())) {
      fail<DTypeError>("torch has no {}; save as .safetensors",
                       encoding != nullptr ? encoding->name : batchtree::name(tensor.dtype()));
    }
    if (options_.is_blank && member(member(old, name), "type") == "TensorDict") refuse_to_drop();
    if (tensor.numel() > 0 && !keeps_old_file(tensor, key, parent, member(old, name)))
      write_array(tensor, parent / (memmap_name(name) + std::string(kArraySuffix)));
    return ArrayEntry{tensor.dtype(), tensor.shape()}.to_json();
  }

  /// Whether the array stays in its old file. Other processes that have mapped the file then still share it
  /// with this one.
  bool keeps_old_file(const Tensor& tensor, const Key& key, const fs::path& parent, const Json& old_entry) {
    const std::optional<std::string> name =
        Level(turn_.folder() / parent).find(key.parts().back(), kArraySuffix);
    if (!name || !turn_.old_files().contains(parent / *name)) return false;
    const fs::path file = turn_.folder() / parent / *name;
    if (options_.is_blank && ArrayEntry::describes(old_entry)) {
      const ArrayEntry old = ArrayEntry::parse(old_entry);
      const auto rows_of = [](const Shape& shape) { return shape.from(std::min(shape.size(), 1)); };
      if (old.dtype != tensor.dtype() || rows_of(old.shape) != rows_of(tensor.shape())) {
        warnings.push_back(fmt::format("field {} was {} of shape {}, and its old bytes are now read as {}",
                                       to_string(key), batchtree::name(old.dtype), to_string(old.shape),
                                       describe(tensor)));
      }
      if (std::cmp_less(fs::file_size(file), tensor.nbytes())) fs::resize_file(file, tensor.nbytes());
    } else if (!is_mapping_of(tensor, file) ||
               // The rows after a prefix must not come back in a later `memmap_like`.
               (!options_.keeps_others && std::cmp_greater(fs::file_size(file), tensor.nbytes()))) {
      return false;
    }
    sync_to_disk(file);
    return true;
  }

  void write_array(const Tensor& tensor, const fs::path& path) const {
    NewFile file(turn_.path() / path, turn_.folder() / path);
    if (options_.is_blank) {
      file.grow_to(tensor.nbytes());
    } else {
      write_dense(tensor, [&](std::string_view bytes) {
        file.write(bytes);
        report_(bytes);
      });
    }
    file.sync();
  }

  void write_meta(const fs::path& path, const std::string& text) const {
    if (std::ssize(text) > kMaxHeaderBytes)
      fail<ArgumentError>("a meta.json would have {} bytes, and the limit is {}", text.size(),
                          kMaxHeaderBytes);
    write_new_file(turn_.path() / path / kMetaFile, turn_.folder() / path / kMetaFile, text);
    sync_to_disk(turn_.path() / path);
  }

  void make_folder(const fs::path& path) const {
    if (path.filename() == kMetaFile || path.filename().native().starts_with(kHiddenPrefix))
      fail<ArgumentError>("a folder cannot have that name, which is kept for another use");
    if (mkdir((turn_.path() / path).c_str(), 0777) != 0) fail_to("write", turn_.folder() / path);
  }

  const Document& document_;
  const MemmapTurn& turn_;
  const MemmapOptions& options_;
  Sink report_;
};

}  // namespace

Document write_memmap(const Document& document, const fs::path& folder, const MemmapOptions& options) {
  return writing(folder, [&] {
    if (has_manifest(Descriptor::checked(folder)))
      fail<ArgumentError>("{:?} holds a sharded dataset, which would hide it", folder.string());
    const auto check_absent = [&] {
      if (!options.may_exist && has_meta(folder))
        fail<ShapeError>("{:?} holds a dict already, and existsok is False", folder.string());
    };
    check_absent();
    MemmapTurn turn(folder);
    check_absent();
    if (options.adds && turn.old_files().empty()) fail_to("add to", folder / kMetaFile, ENOENT);
    MemmapWriter writer(document, turn, options);
    writer.write(document.dict, {}, {});
    Document saved = check_loads([&] {
      return read_level(Level(turn.folder(), {turn.path()}), options.access,
                        keeps_entries(options) ? &document.dict : nullptr);
    });
    saved.warnings = std::move(writer.warnings);
    turn.commit();
    return saved;
  });
}

}  // namespace batchtree::io
