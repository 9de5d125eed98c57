#include "batchtree/loader/tensor_dataset.h"

#include "core/fail.h"

namespace batchtree {
namespace {

std::vector<Tensor> tensors_of(const TensorDict& dict) {
  std::vector<Tensor> tensors;
  for (const TensorDict::Value& value : dict.values()) tensors.push_back(std::get<Leaf>(value).tensor());
  return tensors;
}

}  // namespace

TensorDict dict_of_fields(const std::vector<Leaf>& leaves, const std::vector<std::string>& names) {
  if (!names.empty() && names.size() != leaves.size()) {
    fail<ArgumentError>("TensorDataset: got {} names for {} tensors", names.size(), leaves.size());
  }
  TensorDict dict(Shape{0});
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    const std::string field = names.empty() ? std::to_string(i) : names[i];
    if (field.empty()) fail<ArgumentError>("TensorDataset: the name of field {} is empty", i);
    if (dict.contains(field)) fail<ArgumentError>("TensorDataset: the name {:?} is repeated", field);
    const Shape shape = leaves[i].shape();
    if (shape.empty()) fail<ShapeError>("TensorDataset: field {:?} has shape [] and so no rows", field);
    if (i == 0) dict = TensorDict(shape.first(1));
    if (shape[0] != dict.length()) {
      fail<LengthError>(
          "TensorDataset: Size mismatch between tensors: field {:?} has {} rows but field {:?} has {}", field,
          shape[0], dict.names().front(), dict.length());
    }
    dict.set(field, leaves[i]);
  }
  return dict;
}

TensorDataset::TensorDataset(const std::vector<Tensor>& tensors, const std::vector<std::string>& names)
    : dict_(dict_of_fields({tensors.begin(), tensors.end()}, names)) {}

std::vector<Tensor> TensorDataset::tensors() const { return tensors_of(dict_); }

std::vector<FieldInfo> TensorDataset::fields() const {
  std::vector<FieldInfo> infos;
  for (const std::string& field : names()) {
    const Tensor& tensor = dict_.at(field);
    const std::string_view letters = axis_letters(tensor.axes_format());
    infos.push_back({field, tensor.dtype(), tensor.shape().from(1),
                     format_with_letters(letters.starts_with('n') ? letters.substr(1) : "")});
  }
  return infos;
}

std::vector<Tensor> TensorDataset::item(std::int64_t index) const { return tensors_of(dict_.row(index)); }

std::vector<Tensor> TensorDataset::read_batch(std::span<const std::int64_t> indices) const {
  return tensors_of(dict_.gather(indices));
}

}  // namespace batchtree
