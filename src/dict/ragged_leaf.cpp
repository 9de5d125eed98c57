// A `Ragged` as a leaf of a dict.
#include <algorithm>
#include <utility>

#include "batchtree/dict/ragged.h"
#include "core/fail.h"
#include "dict/ragged_rows.h"

namespace batchtree {
namespace {

// The `Leaf::Origin::kind` values for windows of strings, in four contents, lie between those of times and
// that of a `Ragged`.
constexpr int kKindsOfRows = 8;
constexpr int kFirstWindowsKind = Ragged::kLeafKind - 4 * kKindsOfRows;

class RaggedGuest final : public Guest {
 public:
  RaggedGuest(Ragged ragged, bool is_one_row) : rows(std::move(ragged)), is_one_row_(is_one_row) {}

  static Leaf leaf(const Ragged& ragged, bool is_one_row = false) {
    return {std::make_shared<RaggedGuest>(ragged, is_one_row), {.kind = Ragged::kLeafKind}};
  }

  Shape shape() const override { return is_one_row_ ? Shape{} : Shape{rows.size()}; }
  std::optional<DType> dtype() const override {
    const bool is_text = rows.content() == Ragged::Content::text || rows.content() == Ragged::Content::texts;
    return is_text ? DType::string : rows.dtype();
  }
  std::string description() const override { return (is_one_row_ ? "the row of " : "") + describe(rows); }
  Tensor to_tensor() const override {
    fail<DTypeError>("expected a dense array but got {}; PadSequence makes one of it", description());
  }

  bool is_array() const override { return rows.content() == Ragged::Content::arrays; }
  Leaf fitted(const Shape& batch_shape) const override {
    return is_one_row_ && batch_shape.size() == 1 ? expand(batch_shape) : same();
  }
  Leaf carried() const override { return same(); }

  Leaf index(const Selection& selection) const override {
    const Shape& from = selection.view().from();
    if (!shape().starts_with(from)) refuse_shape(from);
    if (from.empty()) return reshape(selection.shape().followed_by(shape()), true);
    if (selection.shape().size() > 1) refuse_shape(selection.shape());
    // A slice or an integer takes no time for the rows that it skips.
    const std::vector<Index> view = selection.view().as_index();
    if (selection.is_basic() && view.empty()) return same();
    if (selection.is_basic() && view.size() == 1) {
      const auto* slice = std::get_if<Slice>(&view.front());
      return slice != nullptr ? Leaf(rows.slice(*slice)) : row(std::get<std::int64_t>(view.front()));
    }
    const Tensor chosen =
        std::get<Tensor>((view.empty() ? selection.picks() : selection.coordinates()).front());
    const std::span<const std::int64_t> indices = chosen.values<const std::int64_t>();
    return chosen.rank() == 0 ? row(indices.front()) : Leaf(rows.gather(indices));
  }
  Leaf reshape(const Shape& wanted, bool /*may_copy*/) const override {
    if (wanted.size() > 1 || element_count(wanted) != rows.size()) refuse_shape(wanted);
    return wanted.empty() ? row(0) : leaf(rows);
  }
  Leaf permute(const Dims& /*order*/) const override { return same(); }
  Leaf expand(const Shape& wanted) const override {
    if (wanted == shape()) return same();
    if (wanted.size() != 1 || rows.size() != 1) refuse_shape(wanted);
    return rows.gather(std::vector<std::int64_t>(wanted[0]));
  }
  std::vector<Leaf> split(int /*axis*/, std::span<const std::int64_t> sizes) const override {
    std::vector<Leaf> parts;
    parts.reserve(sizes.size());
    std::int64_t end = 0;
    for (const std::int64_t size : sizes) {
      end += size;
      parts.push_back(rows.slice({end - size, end}));
    }
    return parts;
  }
  std::vector<Leaf> unbind(int /*axis*/) const override {
    std::vector<Leaf> parts;
    parts.reserve(rows.size());
    for (std::int64_t index = 0; index < rows.size(); ++index) parts.push_back(row(index));
    return parts;
  }

  Leaf clone() const override { return leaf(rows.with_values(rows.values().clone()), is_one_row_); }
  Leaf contiguous() const override { return same(); }
  // Under another shape no lengths are known, so the rows are empty.
  Leaf zeros(const Shape& wanted) const override {
    if (is_array() && wanted == shape())
      return rows.with_values(Tensor::zeros(rows.values().shape(), rows.dtype()));
    if (wanted.size() > 1) refuse_shape(wanted);
    const Tensor offsets = Tensor::zeros({element_count(wanted) + 1}, DType::int64);
    const Tensor none = Tensor::empty(Shape{0}.followed_by(rows.item_shape()), rows.dtype());
    return Leaf(Ragged::from_offsets(none, offsets, rows.content()).with_kind(rows.kind())).reshape(wanted);
  }
  Leaf to(DType dtype) const override {
    return is_array() && dtype != rows.dtype() ? leaf(rows.with_values(rows.values().to(dtype))) : same();
  }
  Leaf to(const Device& device) const override {
    if (device.is_cpu() || !is_array()) return same();
    fail<ArgumentError>("{} cannot move to {}; pad it first, with PadSequence", description(),
                        to_string(device));
  }
  Leaf view(DType /*dtype*/) const override { refuse("be viewed as another dtype"); }
  Leaf reduce(std::string_view name, const ReduceOptions& options, double correction) const override {
    if (!options.axes.empty() || options.keepdim) refuse("be reduced along an axis");
    return {batchtree::reduce(name, rows.values(), {}, correction), {.kind = rows.kind()}};
  }

  Leaf join(std::span<const Leaf> parts, int axis, bool stacks) const override {
    if (axis != 0 || stacks != is_one_row_) refuse("have a second batch axis");
    std::vector<Ragged> joined;
    joined.reserve(parts.size());
    for (const Leaf& part : parts) {
      if (ragged_in(part) == nullptr || part.shape().size() != shape().size())
        refuse("be joined with a field that is not ragged");
      joined.push_back(*ragged_in(part));
    }
    return cat(joined);
  }

  Leaf compute(const Pointwise& function, std::span<const Leaf> operands) const override {
    if (!is_array()) refuse("take part in arithmetic");
    std::vector<Operand> flat;
    flat.reserve(operands.size());
    for (const Leaf& operand : operands) {
      const Ragged* other = ragged_in(operand);
      const bool fits = other == nullptr ? operand.shape().empty()
                                         : operand.is_array() && other->item_shape() == rows.item_shape() &&
                                               equal(other->lengths(), rows.lengths());
      if (!fits)
        fail<ShapeError>("{} goes only with a number or with rows of the same shapes", description());
      flat.push_back(other == nullptr ? operand.to_operand() : Operand(other->values()));
    }
    return rows.with_values(function.compute(flat));
  }

  void check_write(const Leaf& /*target*/, const Leaf& /*value*/) const override { refuse_write(); }
  std::optional<Leaf> assign(const Leaf& /*target*/, const Selection& /*selection*/,
                             const Leaf& /*value*/) const override {
    refuse_write();
  }
  std::optional<Leaf> update(const Pointwise& /*function*/,
                             std::span<const Leaf> /*operands*/) const override {
    refuse_write();
  }

  const Ragged rows;

 private:
  Leaf same() const { return leaf(rows, is_one_row_); }
  Leaf row(std::int64_t index) const {
    return is_array() ? Leaf(rows.row(index), {.kind = rows.kind()})
                      : leaf(rows.slice({index, index + 1}), true);
  }

  [[noreturn]] void refuse(std::string_view what) const {
    fail<DTypeError>("{} cannot {}", description(), what);
  }
  [[noreturn]] void refuse_write() const { refuse("take part in a write in place; set a new field instead"); }
  [[noreturn]] void refuse_shape(const Shape& wanted) const {
    fail<ShapeError>("{} has one batch axis and cannot take the batch shape {}", description(),
                     to_string(wanted));
  }

  bool is_one_row_;
};

}  // namespace

Ragged::operator Leaf() const { return RaggedGuest::leaf(*this); }

const Ragged* ragged_in(const Leaf& leaf) noexcept {
  if (leaf.origin().kind != Ragged::kLeafKind || leaf.guest() == nullptr) return nullptr;
  return &static_cast<const RaggedGuest*>(leaf.guest())->rows;
}

Tensor strings_of(const Ragged& rows) {
  std::vector<std::string> strings;
  strings.reserve(rows.size());
  for (std::int64_t row = 0; row < rows.size(); ++row) strings.emplace_back(rows.text(row));
  return Tensor::from_values(strings);
}

Leaf string_windows(const Ragged& frames, std::int64_t length) {
  const int content = static_cast<int>(frames.content()) - static_cast<int>(Ragged::Content::text);
  const int kind = kFirstWindowsKind + content * kKindsOfRows + frames.kind() % kKindsOfRows;
  return {strings_of(frames).reshape({frames.size() / length, length}),
          {.kind = static_cast<std::uint8_t>(kind)}};
}

bool is_string_windows(const Leaf& leaf) noexcept {
  return leaf.origin().kind >= kFirstWindowsKind && leaf.origin().kind != Ragged::kLeafKind;
}

Ragged frames_in(const Leaf& windows) {
  const int code = windows.origin().kind - kFirstWindowsKind;
  const int content = static_cast<int>(Ragged::Content::text) + code / kKindsOfRows;
  return Ragged::from_strings(windows.tensor().strings(), static_cast<Ragged::Content>(content))
      .with_kind(static_cast<std::uint8_t>(code % kKindsOfRows));
}

Ragged ragged_at(const TensorDict& dict, const Key& key) {
  const auto* leaf = std::get_if<Leaf>(&dict.get(key));
  if (leaf == nullptr || ragged_in(*leaf) == nullptr) fail<DTypeError>("{} is not ragged", to_string(key));
  return *ragged_in(*leaf);
}

}  // namespace batchtree
