#include "loader/source.h"

#include <utility>

#include "core/fail.h"
#include "dict/ragged_rows.h"
#include "dict/time_kinds.h"
#include "loader/mixing.h"
#include "tensor/dispatch.h"
#include "transforms/fused_ops.h"

namespace batchtree {
namespace {

// Whether one kernel can read the rows of either, given their addresses.
bool lie_alike(const Tensor& a, const Tensor& b, int first_axis) {
  return is_numeric(a.dtype()) && !is_packed(a.dtype()) &&
         a.strides().from(first_axis) == b.strides().from(first_axis);
}

}  // namespace

RowAddresses::RowAddresses(const Tensor& column)
    : first(reinterpret_cast<std::intptr_t>(column.data())),
      stride(column.strides()[0] * item_size(column.dtype())) {}

Source::Source(const DataView& view) : Source(view.open_()) {}

Source::Source(Part part) : parts{std::make_shared<const Part>(std::move(part))}, length(parts[0]->length) {}

std::int64_t Source::resolve(std::int64_t row) const {
  return mixing && mixing->is_drawn(row) ? row : resolve_index(row, length);
}

bool Source::rests_on_chunks() const {
  return has_chunks || std::ranges::any_of(parts, [](const auto& part) {
           return part->under && part->under->rests_on_chunks();
         });
}

Source Source::inside_view() const {
  Source source = *this;
  source.holds_mixture_back = holds_mixture_back || (mixing && mixing->leaves_rows_out());
  source.mixing = nullptr;
  source.mixed = nullptr;
  source.inner_ends = nullptr;
  return source;
}

void Source::locate(std::int64_t row, Place* places) const {
  if (row < 0 || row >= length) row = resolve(row);
  if (route) {
    route(row, places);
  } else {
    *places = {0, row};
  }
}

std::optional<RowLayout> Source::layout(std::size_t field) const {
  std::optional<RowLayout> layout = parts[0]->layout(field);
  if (!layout) return layout;
  if (is_direct && !is_scattered()) return layout_over(parts[0]->columns[field].tensor());
  if (is_direct && frames_of(field) == 0) return layout;
  layout = in_windows(*layout, frames_of(field));
  layout->strides = contiguous_strides(layout->shape, info(layout->dtype).per_byte);
  return layout;
}

RowLayout Source::layout_over(const Tensor& column) const {
  RowLayout layout = in_windows(layout_anywhere(column, true), window);
  layout.strides = column.strides().from(window > 0 ? 0 : 1);
  return layout;
}

void Source::append(const Source& other) {
  const Part& first = *parts[0];
  const Part& added = *other.parts[0];
  if (added.keys != first.keys || other.window != window) {
    fail<ShapeError>("expected the fields and the window length of the first view");
  }
  if (frames && other.frames ? *frames != *other.frames : frames != other.frames)
    fail<ShapeError>("expected the offsets and the padding of the first view");
  is_direct = is_direct && other.is_direct;
  has_chunks = has_chunks || other.has_chunks;
  for (std::size_t i = 0; i < first.keys.size(); ++i) {
    const std::optional<RowLayout> wanted = first.layout(i);
    const std::optional<RowLayout> given = added.layout(i);
    const std::string field = to_string(first.keys[i]);
    if (first.ragged(i) != nullptr || added.ragged(i) != nullptr) {
      if (first.ragged(i) == nullptr || added.ragged(i) == nullptr)
        fail<DTypeError>("field {} is ragged in only one view", field);
      with_context("field " + field, [&] { check_alike(*first.ragged(i), *added.ragged(i)); });
      continue;
    }
    if (!wanted || !given) fail<DTypeError>("field {} must stay with its framework or on its GPU", field);
    with_context("field " + field, [&] { check_same_time(first.columns[i], added.columns[i]); });
    if (given->dtype != wanted->dtype) {
      fail<DTypeError>("field {}: expected {} but got {}", field, name(wanted->dtype), name(given->dtype));
    }
    if (given->shape != wanted->shape) {
      fail<ShapeError>("field {}: expected rows of shape {} but got {}", field, to_string(wanted->shape),
                       to_string(given->shape));
    }
    if (given->format != wanted->format && given->format != Format::unspecified) {
      fail<ShapeError>("field {}: expected format {} but got {}", field, name(wanted->format),
                       name(given->format));
    }
    const auto alike_from = [&](int axis) {
      return lie_alike(first.columns[i].tensor(), added.columns[i].tensor(), axis);
    };
    is_direct = is_direct && alike_from(1);
    is_run = is_run && is_direct && alike_from(0);
  }
  is_run = is_run && other.is_run && is_direct;
  holds_mixture_back = holds_mixture_back || other.inside_view().holds_mixture_back;
  parts.insert(parts.end(), other.parts.begin(), other.parts.end());
  if (other.choice != 0) choice = RandomKey(choice).at(other.choice).bits();
  fixed_addresses = nullptr;
}

void Source::fix_addresses() {
  std::vector<std::vector<RowAddresses>> addresses(keys().size());
  for (std::size_t field = 0; is_direct && parts.size() > 1 && field < addresses.size(); ++field) {
    if (parts[0]->ragged(field) != nullptr) continue;
    for (const auto& part : parts) addresses[field].emplace_back(part->columns[field].tensor());
  }
  fixed_addresses = std::make_shared<const decltype(addresses)>(std::move(addresses));
}

Shape Source::batch_shape(std::int64_t rows) const { return window > 0 ? Shape{rows, window} : Shape{rows}; }

TensorDict Source::assemble(std::vector<Leaf> fields, std::int64_t rows) const {
  const Part& first = *parts[0];
  if (first.dataset && std::ssize(first.structure.names()) != std::ssize(first.keys)) {
    // Fields of one nested dict need not be listed together, so their order may not be the tree's.
    TensorDict batch(batch_shape(rows));
    for (std::size_t i = 0; i < fields.size(); ++i) batch.set(first.keys[i], std::move(fields[i]));
    return batch;
  }
  auto next = fields.begin();
  const TensorDict& structure = frames ? frames->structure : first.structure;
  return structure.map_leaves(1, batch_shape(rows), [&](const Leaf&) { return std::move(*next++); });
}

std::uint64_t Source::fingerprint() const {
  const Part& first = *parts[0];
  RandomKey hash(window);
  for (std::size_t i = 0; i < first.keys.size(); ++i) {
    const std::optional<RowLayout> rows = first.layout(i);
    const std::optional<DType> dtype = rows ? rows->dtype : first.columns[i].dtype();
    for (const std::string& part : first.keys[i].parts()) hash = hash.named(part);
    hash = hash.named(dtype ? name(*dtype) : "");
    for (const std::int64_t size : rows ? rows->shape : first.columns[i].shape().from(1))
      hash = hash.at(size);
  }
  // A few rows tell one split of a dataset from another.
  constexpr std::int64_t kProbes = 16;
  if (!route || length == 0) return hash.bits();
  std::vector<Place> places(places_per_row());
  for (std::int64_t probe = 0; probe < kProbes; ++probe) {
    try {
      locate(RandomKey(probe).below(length), places.data());
      hash = hash.at(places[0].part).at(places[0].row);
    } catch (const OutOfRangeError&) {
      hash = hash.at(0);
    }
  }
  return hash.bits();
}

}  // namespace batchtree
