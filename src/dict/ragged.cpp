#include "batchtree/dict/ragged.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.h"
#include "core/whole_file.h"
#include "dict/ragged_rows.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

constexpr auto kContentNames = std::to_array<std::string_view>({"arrays", "text", "bytes", "files", "texts"});

template <class LengthOf>
Tensor running_totals(std::int64_t rows, const LengthOf& length_of) {
  Tensor offsets = Tensor::empty({rows + 1}, DType::int64);
  const std::span<std::int64_t> totals = offsets.values<std::int64_t>();
  totals[0] = 0;
  for (std::int64_t row = 0; row < rows; ++row) {
    if (__builtin_add_overflow(totals[row], length_of(row), &totals[row + 1]))
      fail<ShapeError>("Ragged: the rows are too long to count");
  }
  return offsets;
}

void check_ragged_values(const Tensor& values, Ragged::Content content) {
  if (values.rank() == 0) fail<ShapeError>("Ragged: expected values with a first axis but got shape []");
  if (!is_numeric(values.dtype()) || is_packed(values.dtype()))
    fail<DTypeError>("Ragged: expected unpacked numbers but got {}", name(values.dtype()));
  if (!values.device().is_cpu())
    fail<ArgumentError>("Ragged: expected values on the cpu but they are on {}", to_string(values.device()));
  if (element_count(values.shape().from(1)) == 0)
    fail<ShapeError>("Ragged: only the first axis may be empty, but the shape is {}",
                     to_string(values.shape()));
  if (content != Ragged::Content::arrays && (values.dtype() != DType::uint8 || values.rank() != 1))
    fail<DTypeError>("Ragged: expected flat uint8 for {} but got {}", name(content), describe(values));
}

Ragged joined_rows(const std::vector<Tensor>& rows) {
  if (rows.empty()) return Ragged::from_offsets(Tensor::empty({0}, DType::int64), Tensor::from_values({0}));
  for (const Tensor& row : rows) {
    const auto number = &row - rows.data();
    if (row.rank() == 0) fail<ShapeError>("Ragged: row {} has shape [] and so no length", number);
    if (row.shape().from(1) != rows[0].shape().from(1)) {
      fail<ShapeError>("Ragged: only the first axis may vary, but row 0 has shape {} and row {} has {}",
                       to_string(rows[0].shape()), number, to_string(row.shape()));
    }
  }
  // An empty row has no say in the dtype, since `torch.tensor([])` is float32 among any tokens.
  std::vector<Tensor> filled;
  std::ranges::copy_if(rows, std::back_inserter(filled),
                       [](const Tensor& row) { return row.shape()[0] > 0; });
  return Ragged::from_offsets(
      with_context("Ragged", [&] { return cat(filled.empty() ? rows : filled); }),
      running_totals(std::ssize(rows), [&](auto row) { return rows[row].shape()[0]; }));
}

}  // namespace

std::string_view name(Ragged::Content content) { return kContentNames[static_cast<std::size_t>(content)]; }

Ragged::Content parse_content(std::string_view name) {
  const auto* found = std::ranges::find(kContentNames, name);
  if (found == kContentNames.end())
    fail<ArgumentError>("Ragged: content {:?} is not one of arrays, text, bytes, files, texts", name);
  return static_cast<Ragged::Content>(found - kContentNames.begin());
}

Ragged::Ragged(Tensor values, Tensor offsets, Content content, std::uint8_t kind)
    : values_(std::move(values)),
      offsets_(std::move(offsets)),
      item_bytes_(element_count(item_shape()) * item_size(dtype())),
      content_(content),
      kind_(kind) {}

Ragged::Ragged(const std::vector<Tensor>& rows) : Ragged(joined_rows(rows)) {}

Ragged Ragged::from_offsets(const Tensor& values, const Tensor& offsets, Content content) {
  check_ragged_values(values, content);
  if (!is_integer(offsets.dtype()))
    fail<DTypeError>("Ragged: expected integers as offsets but got {}", name(offsets.dtype()));
  if (offsets.rank() != 1 || offsets.numel() == 0) {
    fail<ShapeError>("Ragged: expected an offset for each row and one more, but got shape {}",
                     to_string(offsets.shape()));
  }
  Tensor own = offsets.to(Device()).to(DType::int64).contiguous();
  // The offsets are copied because their owner may move them, and only the values follow such a move.
  if (own.storage()->owner() != nullptr) own = own.clone();
  std::int64_t previous = 0;
  for (const std::int64_t& offset : own.values<const std::int64_t>()) {
    if (offset < previous || offset > values.size(0)) {
      fail<ArgumentError>("Ragged: offsets[{}] is {}; expected {} to {}",
                          &offset - own.values<const std::int64_t>().data(), offset, previous,
                          values.size(0));
    }
    previous = offset;
  }
  return {values.contiguous().with_format(Format::unspecified), own, content, 0};
}

Ragged Ragged::from_strings(std::span<const std::string_view> strings, Content content) {
  const Tensor offsets =
      running_totals(std::ssize(strings), [&](auto row) { return std::ssize(strings[row]); });
  const Tensor values = Tensor::empty({offsets.values<const std::int64_t>().back()}, DType::uint8);
  auto* next = reinterpret_cast<char*>(values.data());
  for (const std::string_view text : strings) next = std::ranges::copy(text, next).out;
  return {values, offsets, content, 0};
}

Ragged Ragged::from_strings(const std::vector<std::string>& strings, Content content) {
  return from_strings(std::vector<std::string_view>(strings.begin(), strings.end()), content);
}

// Offsets may be shared, so each use checks them.
Range Ragged::range_of(std::int64_t index) const {
  const auto* offsets = reinterpret_cast<const std::int64_t*>(offsets_.data());
  const std::int64_t begin = offsets[index], end = offsets[index + 1];
  if (begin < 0 || end < begin || end > values_.shape()[0])
    fail<ArgumentError>("Ragged: the offsets of row {} have been changed to {} and {}", index, begin, end);
  return {begin, end - begin};
}

Tensor Ragged::values() const {
  if (size() == 0) return values_.slice(0, {0, 0});
  const Range last = range_of(size() - 1);
  return values_.slice(0, {range_of(0).start, last.start + last.count});
}

Tensor Ragged::offsets() const {
  return running_totals(size(), [&](std::int64_t row) { return range_of(row).count; });
}

Tensor Ragged::lengths() const {
  Tensor lengths = Tensor::empty({size()}, DType::int64);
  std::int64_t row = 0;
  for (std::int64_t& length : lengths.values<std::int64_t>()) length = range_of(row++).count;
  return lengths;
}

Tensor Ragged::row(std::int64_t index) const {
  index = resolve_index(index, size());
  if (content_ != Content::files) {
    const Range range = range_of(index);
    return values_.slice(0, {range.start, range.start + range.count});
  }
  Tensor contents;
  read_whole_file(std::string(text(index)), [&](std::int64_t nbytes) {
    return (contents = Tensor::empty({nbytes}, DType::uint8)).data();
  });
  return contents;
}

std::span<const std::byte> Ragged::bytes(std::int64_t index) const {
  if (index < 0 || index >= size()) index = resolve_index(index, size());
  const Range range = range_of(index);
  return {values_.data() + range.start * item_bytes_, static_cast<std::size_t>(range.count * item_bytes_)};
}

std::string_view Ragged::text(std::int64_t index) const {
  const std::span<const std::byte> memory = bytes(index);
  return {reinterpret_cast<const char*>(memory.data()), memory.size()};
}

std::vector<std::string_view> Ragged::texts(std::int64_t index) const {
  std::vector<std::string_view> strings;
  for (std::string_view rest = text(index); !rest.empty(); rest.remove_prefix(strings.back().size() + 1)) {
    const std::size_t end = rest.find(kEndOfText);
    if (end == std::string_view::npos)
      fail<ArgumentError>("Ragged: the last string of row {} has no end", index);
    strings.push_back(rest.substr(0, end));
  }
  return strings;
}

Ragged Ragged::slice(const Slice& rows) const {
  const Range range = resolve_slice(rows, size());
  if (range.step == 1)
    return {values_, offsets_.slice(0, {range.start, range.start + range.count + 1}), content_, kind_};
  std::vector<std::int64_t> indices(range.count);
  for (std::int64_t i = 0; i < range.count; ++i) indices[i] = range.start + i * range.step;
  return gather(indices);
}

Ragged Ragged::gather(std::span<const std::int64_t> rows) const {
  RaggedRows chosen{this};
  chosen.rows.reserve(rows.size());
  for (const std::int64_t index : rows) chosen.rows.push_back({this, index});
  return chosen.gathered();
}

Ragged Ragged::with_values(const Tensor& values) const {
  const Tensor own = offsets();
  const std::int64_t count = own.values<const std::int64_t>().back();
  if (!values.shape().starts_with({count}))
    fail<ShapeError>("Ragged: expected {} values but got shape {}", count, to_string(values.shape()));
  return from_offsets(values, own, content_).with_kind(kind_);
}

Ragged Ragged::loaded() const {
  if (content_ != Content::files) return *this;
  std::vector<Tensor> files;
  files.reserve(size());
  for (std::int64_t index = 0; index < size(); ++index) files.push_back(row(index));
  const Ragged read = files.empty() ? *this : Ragged(files);
  return {read.values_, read.offsets_, Content::bytes, kind_};
}

Ragged Ragged::with_kind(std::uint8_t kind) const { return {values_, offsets_, content_, kind}; }

RaggedRows RaggedRows::all_of(const Ragged& column) {
  RaggedRows all{&column};
  all.rows.reserve(column.size());
  for (std::int64_t index = 0; index < column.size(); ++index) all.rows.push_back({&column, index});
  return all;
}

std::vector<std::span<const std::byte>> RaggedRows::spans() const {
  std::vector<std::span<const std::byte>> memory(rows.size());
  std::ranges::transform(rows, memory.begin(), [](const Row& row) { return row.column->bytes(row.index); });
  return memory;
}

Ragged RaggedRows::gathered() const {
  const std::vector<std::span<const std::byte>> memory = spans();
  const Shape item = model->item_shape();
  const std::int64_t item_bytes = element_count(item) * item_size(model->dtype());
  const Tensor offsets =
      running_totals(size(), [&](auto row) { return std::ssize(memory[row]) / item_bytes; });
  const Tensor values =
      Tensor::empty(Shape{offsets.values<const std::int64_t>().back()}.followed_by(item), model->dtype());
  std::byte* next = values.data();
  for (const std::span<const std::byte> row : memory) next = std::copy(row.begin(), row.end(), next);
  return Ragged::from_offsets(values, offsets, model->content()).with_kind(model->kind());
}

void check_alike(const Ragged& wanted, const Ragged& given) {
  if (given.content() != wanted.content() || given.dtype() != wanted.dtype())
    fail<DTypeError>("expected rows like those of {} but got {}", describe(wanted), describe(given));
  if (given.item_shape() != wanted.item_shape())
    fail<ShapeError>("expected rows like those of {} but got {}", describe(wanted), describe(given));
}

Ragged cat(std::span<const Ragged> parts) {
  if (parts.empty()) fail<ShapeError>("cat: there is no Ragged to join");
  const auto holds_files = [](const Ragged& part) { return part.content() == Ragged::Content::files; };
  const bool keeps_paths = std::ranges::all_of(parts, holds_files);
  const Ragged::Content content =
      holds_files(parts[0]) && !keeps_paths ? Ragged::Content::bytes : parts[0].content();
  std::vector<Tensor> values;
  std::vector<Tensor> lengths;
  for (const Ragged& given : parts) {
    const Ragged part = keeps_paths ? given : given.loaded();
    if (part.content() != content || part.item_shape() != parts[0].item_shape()) check_alike(parts[0], part);
    values.push_back(part.values());
    lengths.push_back(part.lengths());
  }
  const Tensor joined = cat(lengths);
  const std::span<const std::int64_t> each = joined.values<const std::int64_t>();
  return Ragged::from_offsets(cat(values),
                              running_totals(std::ssize(each), [&](auto row) { return each[row]; }), content)
      .with_kind(parts[0].kind());
}

bool equal(const Ragged& a, const Ragged& b) {
  return a.content() == b.content() && equal(a.lengths(), b.lengths()) && equal(a.values(), b.values());
}

std::string describe(const Ragged& ragged) {
  if (ragged.content() != Ragged::Content::arrays)
    return fmt::format("Ragged(shape=[{}], content={})", ragged.size(), name(ragged.content()));
  const Shape item = ragged.item_shape();
  return fmt::format("Ragged(shape=[{}, *{}{}, dtype={})", ragged.size(), item.empty() ? "" : ", ",
                     to_string(item).substr(1), name(ragged.dtype()));
}

}  // namespace batchtree
