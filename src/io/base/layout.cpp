#include "io/base/layout.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "batchtree/dict/ragged.h"
#include "dict/node.h"
#include "io/base/arrays.h"
#include "io/base/json.h"
#include "io/base/strings.h"

namespace batchtree::io {
namespace {

/// Returns the dtype in which a container stores the bytes of `dtype`, which the container may lack.
DType stored_dtype(DType dtype) {
  if (is_packed(dtype)) return DType::uint8;
  return dtype == DType::complex128 ? DType::float64 : carrier(dtype);
}

Shape stored_shape(DType dtype, Shape shape) {
  if (dtype != DType::complex128 && !is_packed(dtype)) return shape;
  if (shape.empty() || (dtype == DType::complex128 && shape.size() < kMaxRank)) shape.push_back(1);
  shape[shape.size() - 1] = bytes_for(dtype, shape[shape.size() - 1]) / item_size(stored_dtype(dtype));
  return shape;
}

/// The bytes of a contiguous tensor on the host, as another dtype and shape.
Tensor reinterpreted(const Tensor& tensor, DType dtype, const Shape& shape) {
  return dense_array(memory_of(tensor), dtype, shape);
}

class Flattener {
 public:
  Flattener(const Document& document, const Container& container)
      : document_(document), container_(container) {
    // Arrays at the top keep their own names, which is all that other tools know them by.
    for (const std::string& name : document.dict.names()) {
      if (std::holds_alternative<Leaf>(document.dict.get(name)) && container.name_of(name) == name)
        taken_.insert(name);
    }
  }

  Json dict(const TensorDict& level, const Key& path) {
    Json node{{"batch_size", to_list(level.batch_shape())}, {"entries", Json::array()}};
    if (level.node()->has_axis_names()) node["names"] = level.axis_names();
    for (std::size_t i = 0; i < level.names().size(); ++i) {
      const Key key = path.child(level.names()[i]);
      const auto* nested = std::get_if<TensorDict>(&level.values()[i]);
      Json entry = nested != nullptr
                       ? dict(*nested, key)
                       : in_field(key, [&] { return leaf(std::get<Leaf>(level.values()[i]), key); });
      entry["key"] = level.names()[i];
      node["entries"].push_back(std::move(entry));
    }
    return node;
  }

  std::vector<NamedArray> arrays;

 private:
  Json leaf(const Leaf& leaf, const Key& key) {
    if (const Ragged* rows = ragged_in(leaf)) return ragged(rows->loaded(), leaf.shape().empty(), key);
    const Encoding* encoding = document_.encoding_of(key);
    if (encoding != nullptr && encoding->name == Encoding::kValue) return {{"value", encoding->value}};
    Json node = array(leaf.to_tensor(), key, encoding);
    if (encoding != nullptr) node["encoding"] = encoding->name;
    return node;
  }

  Json ragged(const Ragged& rows, bool is_one_row, const Key& key) {
    Json node = array(rows.values(), key, nullptr);
    node["ragged"] = name(rows.content());
    node["offsets"] = add_offsets(node["array"], rows.offsets());
    if (is_one_row) node["is_one_row"] = true;
    return node;
  }

  std::string add_offsets(const std::string& name, const Tensor& offsets) {
    return arrays.emplace_back(NamedArray{free_name(name + ".offsets"), offsets}).name;
  }

  Json array(Tensor tensor, const Key& key, const Encoding* encoding) {
    const std::string wanted = container_.name_of(key);
    const std::string name = Key(wanted) == key ? wanted : free_name(wanted);
    Json node{{"array", name}};
    if (tensor.format() != Format::unspecified) node["format"] = batchtree::name(tensor.format());
    const DType dtype = tensor.dtype();
    if (!container_.has_numpy_types && (dtype == DType::string || stored_dtype(dtype) != dtype)) {
      node["dtype"] = batchtree::name(dtype);
      node["shape"] = to_list(tensor.shape());
      if (dtype == DType::string) {
        const JoinedStrings joined = join_strings(tensor);
        node["offsets"] = add_offsets(name, joined.offsets);
        tensor = joined.bytes;
      } else {
        tensor = reinterpreted(as_stored(tensor), stored_dtype(dtype), stored_shape(dtype, tensor.shape()));
      }
    }
    arrays.push_back(
        {name, tensor, encoding != nullptr && container_.has_numpy_types ? *encoding : Encoding{}});
    return node;
  }

  std::string free_name(const std::string& wanted) {
    std::string name = wanted;
    while (!taken_.insert(name).second) name = fmt::format("{}~{}", wanted, ++clashes_);
    return name;
  }

  const Document& document_;
  const Container& container_;
  std::unordered_set<std::string> taken_;
  std::int64_t clashes_ = 0;
};

class Restorer {
 public:
  explicit Restorer(std::vector<NamedArray> arrays) {
    for (NamedArray& array : arrays) unused_.emplace(std::move(array.name), std::move(array.tensor));
  }

  Document restore(const Json& layout) {
    check_version(member(layout, "version"), kLayoutVersion);
    document_.dict = dict(layout, {});
    document_.is_array = member(layout, "is_array") == true;
    if (document_.is_array && document_.dict.names().size() != 1) refuse("its layout has no single array");
    if (!unused_.empty()) refuse("array {:?} is not in its layout", unused_.begin()->first);
    return std::move(document_);
  }

 private:
  TensorDict dict(const Json& node, const Key& path) {
    if (path.parts().size() > kMaxNesting) refuse("its dicts nest past the limit of {} levels", kMaxNesting);
    TensorDict level(as_shape(member(node, "batch_size"), "a batch size"));
    for (const Json& entry : as_list(member(node, "entries"), "the entries")) {
      const std::string& name = as_text(member(entry, "key"), "a key");
      const Key key = path.child(name);
      if (level.contains(name)) refuse("it has field {} twice", to_string(key));
      if (entry.contains("entries")) {
        const TensorDict nested = dict(entry, key);
        if (!nested.batch_shape().starts_with(level.batch_shape()))
          refuse("the batch size of {} does not begin with its parent's", to_string(key));
        level.set(name, nested);
      } else {
        level.set(name, in_field(key, [&] { return leaf(entry, key, level.batch_shape()); }));
      }
    }
    name_axes(level, as_axis_names(member(node, "names")));
    return level;
  }

  Leaf leaf(const Json& node, const Key& key, const Shape& batch_shape) {
    if (node.contains("value"))
      return document_.add_value(key, as_text(node["value"], "a value"), batch_shape);
    const Tensor tensor = array(node);
    if (node.contains("ragged")) return ragged(node, tensor);
    if (node.contains("encoding")) {
      const Encoding encoding{as_text(node["encoding"], "an encoding")};
      if (encoding.name == Encoding::kValue || !encoding.suits(tensor.dtype()))
        refuse("{} cannot have the encoding {:?}", name(tensor.dtype()), encoding.name);
      document_.encodings[key] = encoding;
    }
    return tensor;
  }

  Leaf ragged(const Json& node, const Tensor& values) {
    const Ragged::Content content = parse_content(as_text(node["ragged"], "the content of ragged rows"));
    if (content == Ragged::Content::files) refuse("its rows point to other files");
    const Leaf rows = Ragged::from_offsets(values, take(member(node, "offsets")), content);
    return member(node, "is_one_row") == true ? rows.reshape({}) : rows;
  }

  Tensor array(const Json& node) {
    Tensor tensor = take(member(node, "array"));
    if (node.contains("dtype")) {
      const DType dtype = parse_dtype(as_text(node["dtype"], "a dtype"));
      const Shape shape = as_shape(member(node, "shape"), "the shape");
      if (dtype == DType::string) {
        tensor = split_strings({tensor, take(member(node, "offsets"))}, shape);
      } else if (tensor.dtype() == stored_dtype(dtype) && tensor.shape() == stored_shape(dtype, shape)) {
        tensor = reinterpreted(tensor.contiguous(), dtype, shape);
      } else {
        refuse("{} does not hold {} of shape {}", describe(tensor), name(dtype), to_string(shape));
      }
    }
    if (!node.contains("format")) return tensor;
    return tensor.to_format(parse_format(as_text(node["format"], "a format")), {.enforce = true});
  }

  Tensor take(const Json& name) {
    auto found = unused_.extract(as_text(name, "the name of an array"));
    if (found.empty()) refuse("array {:?} is missing, or used twice", as_text(name, ""));
    return std::move(found.mapped());
  }

  std::unordered_map<std::string, Tensor> unused_;
  Document document_;
};

}  // namespace

Flattened flatten_document(const Document& document, const Container& container) {
  Flattener flattener(document, container);
  Json layout = flattener.dict(document.dict, {});
  layout["version"] = kLayoutVersion;
  if (document.is_array) layout["is_array"] = true;
  return {std::move(flattener.arrays), to_text(layout, true)};
}

Document restore_document(std::vector<NamedArray> arrays, std::string_view layout) {
  return Restorer(std::move(arrays)).restore(parse_object(layout, "layout").value);
}

}  // namespace batchtree::io
