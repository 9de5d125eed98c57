#include "io/spool.h"

#include "batchtree/dict/ragged.h"
#include "batchtree/tensor/functions.h"
#include "dict/schema.h"
#include "io/base/arrays.h"
#include "io/base/new_file.h"

namespace batchtree::io {

fs::path Spool::file_of(std::size_t field, std::string_view part) const {
  return folder_.path() / fmt::format("{}.{}", field, part);
}

void Spool::add(std::size_t field, std::string_view part, const Tensor& values) const {
  // The file is opened each time, since a table may have more columns than a process may have open files.
  const fs::path path = file_of(field, part);
  const Descriptor file(path, O_WRONLY | O_CREAT | O_APPEND, "write");
  write_dense(values, [&](std::string_view bytes) { write_all(file, bytes, path); });
}

Tensor Spool::read(std::size_t field, std::string_view part, DType dtype, const Shape& shape) const {
  return dense_array(file_bytes(file_of(field, part), Access::streamed), dtype, shape);
}

void Spool::append(const TensorDict& batch) {
  const std::vector<Leaf> leaves = arranged_like(model_.value_or(batch), batch).leaves();
  const bool is_first = !model_;
  if (is_first) model_ = batch;
  fields_.resize(leaves.size());
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    if (const Ragged* ragged = ragged_in(leaves[i])) {
      const Ragged rows = ragged->loaded();
      const Tensor offsets = rows.offsets();
      for (std::int64_t& offset : offsets.values<std::int64_t>()) offset += fields_[i].items;
      add(i, "offsets", offsets.slice(0, {is_first ? 0 : 1, offsets.size(0)}));
      add(i, "values", rows.values());
      fields_[i].items += rows.values().size(0);
    } else if (leaves[i].tensor().dtype() == DType::string) {
      fields_[i].strings.push_back(leaves[i].tensor());
    } else if (is_packed(leaves[i].tensor().dtype()) && leaves[i].shape().size() == 1) {
      // A flat packed field is stored unpacked, because its batches would meet within a byte.
      add(i, "values", leaves[i].tensor().to(carrier(leaves[i].tensor().dtype())));
    } else {
      add(i, "values", leaves[i].tensor());
    }
  }
  rows_ += batch.length();
}

TensorDict Spool::joined() const {
  std::size_t next = 0;
  return model_.value().map_leaves(1, {rows_}, [&](const Leaf& model) -> Leaf {
    const std::size_t i = next++;
    if (const Ragged* ragged = ragged_in(model)) {
      const Shape shape = Shape{fields_[i].items}.followed_by(ragged->item_shape());
      return Ragged::from_offsets(read(i, "values", ragged->dtype(), shape),
                                  read(i, "offsets", DType::int64, {rows_ + 1}),
                                  ragged->slice({0, 0}).loaded().content());
    }
    const DType dtype = model.tensor().dtype();
    const Shape shape = Shape{rows_}.followed_by(model.shape().from(1));
    if (dtype == DType::string) return cat(fields_[i].strings);
    if (is_packed(dtype) && shape.size() == 1) return read(i, "values", carrier(dtype), shape).to(dtype);
    return read(i, "values", dtype, shape).with_format(model.tensor().axes_format());
  });
}

}  // namespace batchtree::io
