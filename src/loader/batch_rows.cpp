#include "loader/batch_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "loader/chunk_rows.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// Windows of `each` of the `frames`, with each window in one piece, for a kernel.
class WholeWindows {
 public:
  WholeWindows(const Tensor& column, const RowSource& frames, std::int64_t each)
      : starts_(frames.size() / each) {
    const Shape shape = column.shape().from(1);
    if (!is_ordinary(column.dtype()) || !is_contiguous(shape, column.strides().from(1))) {
      copies_ = gather_rows(column, frames, 1, {std::ssize(starts_), each}).contiguous();
      std::iota(starts_.begin(), starts_.end(), 0);
      rows_ = rows_of(copies_, starts_);
      return;
    }
    // Most windows lie in one piece already, and only the others are copied.
    const std::int64_t nbytes = element_count(shape) * item_size(column.dtype());
    std::vector<std::int64_t> broken, their_frames;
    for (std::int64_t window = 0; window < std::ssize(starts_); ++window) {
      const std::int64_t first = window * each;
      starts_[window] = frames.start(first);
      std::int64_t whole = 1;
      while (whole < each && frames.start(first + whole) == starts_[window] + whole * nbytes) ++whole;
      if (whole == each) continue;
      broken.push_back(window);
      their_frames.insert(their_frames.end(), frames.indices.begin() + first,
                          frames.indices.begin() + first + each);
    }
    copies_ = gather_rows(column, {frames.data, frames.stride, their_frames, frames.offset}, 1,
                          {std::ssize(their_frames)});
    std::int64_t start =
        reinterpret_cast<std::intptr_t>(copies_.data()) - reinterpret_cast<std::intptr_t>(frames.data);
    for (const std::int64_t window : broken) starts_[window] = std::exchange(start, start + each * nbytes);
    rows_ = {frames.data, 1, starts_};
  }
  WholeWindows(const WholeWindows&) = delete;
  WholeWindows& operator=(const WholeWindows&) = delete;

  const RowSource& rows() const { return rows_; }
  /// Returns the tensor that holds the copied windows' strings, if there are any.
  const Tensor& copies() const { return copies_; }

 private:
  std::vector<std::int64_t> starts_;
  Tensor copies_;
  RowSource rows_{};
};

}  // namespace

BatchRows::BatchRows(const Source& source, std::vector<std::int64_t> rows)
    : source_(source), rows_(std::move(rows)) {
  const std::int64_t count = std::ssize(rows_);
  const std::int64_t each = source.places_per_row();
  if (has_places()) {
    asked_ = rows_;
    places_.resize(element_count({count, each}));
    for (std::int64_t i = 0; i < count; ++i) source.locate(rows_[i], &places_[i * each]);
    if (source.has_chunks) {
      parts_ = parts();
      chunks_ = hold_chunks(source, places_);
      if (source.is_direct && chunks_.size() > 1) shared_ = SharedStarts(chunks_, places_);
    }
    for (std::int64_t i = 0; i < count; ++i) rows_[i] = places_[i * each].row;
  } else {
    const std::int64_t length = source.length;
    for (std::int64_t& row : rows_) {
      if (row < 0 || row >= length) row = resolve_index(row, length);
    }
  }
  if (source.is_direct) return;
  if (holders().size() == 1) {
    for (const Leaf& field : read_[0] = holders()[0]->read(every_row()))
      copies_.push_back(field.guest() == nullptr ? field.tensor() : Tensor());
  } else {
    read_from_parts();
  }
}

std::vector<std::int64_t> BatchRows::every_row() const {
  if (!source_.has_windows()) return rows_;
  const std::int64_t each = source_.is_run ? source_.window : 1;
  std::vector<std::int64_t> rows(element_count({std::ssize(places_), each}));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = places_[i / each].row + i % each;
  return rows;
}

std::vector<std::int64_t> BatchRows::places_for(std::size_t field) const {
  if (!source_.frames) {
    std::vector<std::int64_t> all(has_places() ? places_.size() : rows_.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }
  const std::vector<std::int64_t>& own = source_.frames->fields[field].places;
  std::vector<std::int64_t> numbers(element_count({std::ssize(rows_), std::ssize(own)}));
  auto next = numbers.begin();
  for (std::int64_t first = 0; first < std::ssize(places_); first += source_.places_per_row()) {
    for (const std::int64_t place : own) *next++ = first + place;
  }
  return numbers;
}

void BatchRows::read_from_parts() {
  // The first part is always read, so that there is something to join.
  std::map<std::int64_t, std::vector<std::int64_t>> members;
  if (places_.empty()) members[0];
  for (std::int64_t i = 0; i < std::ssize(places_); ++i) members[places_[i].part].push_back(i);

  std::vector<std::vector<Tensor>> pieces(source_.keys().size());
  std::vector<std::int64_t> in_pieces(places_.size());
  in_read_.resize(places_.size());
  std::int64_t read = 0;
  for (auto& [number, rows] : members) {
    const std::int64_t before = read;
    for (std::int64_t& member : rows) {
      in_read_[member] = read - before;
      in_pieces[member] = read++;
      member = places_[member].row;
    }
    const Part& part = *holders()[number];
    const std::vector<Leaf>& fields = read_[number] = part.read(rows);
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      if (part.ragged(i) != nullptr) continue;
      pieces[i].push_back(part.dataset ? fields[i].tensor().clone() : fields[i].tensor());
    }
  }
  copies_.reserve(pieces.size());
  for (const std::vector<Tensor>& field : pieces)
    copies_.push_back(!field.empty() && field.front().defined() ? cat(field).gather(in_pieces) : Tensor());
}

template <class Use>
auto BatchRows::with_frames(std::size_t field, const Use& use) const {
  const bool is_in_one = source_.is_direct && holders().size() == 1;
  if (is_in_one && !source_.is_scattered()) {
    const Tensor& column = holders()[0]->columns[field].tensor();
    return use(column, rows_of(column, rows_));
  }
  if (shared_.has(field) && !source_.frames) {
    const Tensor& column = chunks_[0]->columns[field].tensor();
    return use(column, RowSource{column.data(), 1, shared_.starts()});
  }
  std::vector<std::int64_t> starts = places_for(field);
  if (!source_.is_direct) return use(copies_[field], rows_of(copies_[field], starts));
  const Tensor& first = holders()[0]->columns[field].tensor();
  if (is_in_one) {
    for (std::int64_t& start : starts) start = places_[start].row;
    return use(first, rows_of(first, starts));
  }
  // The rows of every part, as distances in bytes from the first part's.
  const std::byte* const base = first.data();
  const auto find_starts = [&](const auto& addresses_in) {
    for (std::int64_t& start : starts) {
      const Place& place = places_[start];
      start = addresses_in(place.part).of(place.row) - reinterpret_cast<std::intptr_t>(base);
    }
  };
  if (source_.fixed_addresses) {
    find_starts(
        [parts = (*source_.fixed_addresses)[field].data()](std::int64_t part) { return parts[part]; });
  } else if (source_.has_chunks) {
    std::vector<RowAddresses> addresses;
    addresses.reserve(chunks_.size());
    for (const auto& chunk : chunks_) addresses.emplace_back(chunk->columns[field].tensor());
    find_starts([parts = addresses.data()](std::int64_t part) { return parts[part]; });
  } else {
    find_starts(
        [&](std::int64_t part) { return RowAddresses(source_.parts[part]->columns[field].tensor()); });
  }
  return use(first, RowSource{base, 1, starts});
}

template <class Use>
auto BatchRows::with_rows(std::size_t field, const Use& use) const {
  if (!source_.is_scattered() || source_.frames_of(field) == 0) return with_frames(field, use);
  return with_frames(field, [&](const Tensor& column, const RowSource& frames) {
    const WholeWindows windows(column, frames, source_.frames_of(field));
    return use(windows.copies(), windows.rows());
  });
}

Tensor BatchRows::gather(std::size_t field, const FusedOps& ops, const Workplace& place) const {
  return with_rows(field,
                   [&](const Tensor& tensor, const RowSource& rows) { return ops.run(tensor, rows, place); });
}

void BatchRows::run(std::size_t field, const Kernel& kernel, Draws draws, std::byte* out,
                    bool is_prefetched) const {
  with_rows(field, [&](const Tensor&, RowSource rows) {
    rows.is_prefetched = is_prefetched;
    kernel.run(rows, draws, out);
  });
}

void BatchRows::copy_frames(std::size_t field, std::byte* out) const {
  with_frames(field, [&](const Tensor& column, const RowSource& frames) {
    const plan::Plan copy{column.dtype(), column.shape().from(1), column.strides().from(1)};
    kernels_for({}).compile(copy)->run(frames, {}, out);
  });
}

Tensor BatchRows::padding(std::size_t field) const {
  const Tensor mask = Tensor::empty({std::ssize(rows_), source_.frames_of(field)}, DType::boolean);
  std::byte* out = mask.data();
  for (const std::int64_t number : places_for(field)) *out++ = static_cast<std::byte>(places_[number].is_pad);
  return mask;
}

Leaf BatchRows::copy(std::size_t field) const {
  const Part& first = *source_.parts[0];
  if (first.ragged(field) != nullptr) return std::get<RaggedRows>(list(field)).gathered();
  const Tensor& model = first.columns[field].tensor();
  const Tensor copied = with_rows(field, [&](const Tensor& tensor, const RowSource& rows) {
    return gather_rows(tensor, rows, 1, {std::ssize(rows_)});
  });
  return first.columns[field].derived(copied.with_format(model.axes_format()));
}

RowList BatchRows::list(std::size_t field) const {
  const Part& first = *source_.parts[0];
  const std::int64_t count = std::ssize(rows_);
  std::vector<std::int64_t> numbers = places_for(field);
  if (const Ragged* model = first.ragged(field)) {
    RaggedRows rows{.model = model, .numbers = has_places() && !source_.mixing ? asked_ : rows_};
    rows.rows.reserve(numbers.size());
    std::vector<const Ragged*> in_chunks;
    in_chunks.reserve(chunks_.size());
    for (const auto& chunk : chunks_) in_chunks.push_back(chunk->dataset ? nullptr : chunk->ragged(field));
    for (const std::int64_t i : numbers) {
      const Place place = place_at(i);
      if (source_.has_chunks && in_chunks[place.part] != nullptr) {
        rows.rows.push_back({in_chunks[place.part], place.row});
      } else if (source_.is_direct || !holders()[place.part]->dataset) {
        rows.rows.push_back({place.part == 0 ? model : source_.parts[place.part]->ragged(field), place.row});
      } else {
        rows.rows.push_back({ragged_in(read_.at(place.part)[field]), in_read_.empty() ? i : in_read_[i]});
      }
    }
    return rows;
  }
  DenseRows rows{*source_.layout(field), count, {}, first.columns[field].origin().kind};
  if (const std::int64_t each = source_.frames_of(field); each > 0 && source_.is_scattered()) {
    const Tensor windows = with_frames(field, [&](const Tensor& column, const RowSource& frames) {
      return gather_rows(column, frames, 1, {count, each});
    });
    rows.at = [windows](std::int64_t i) { return windows.row(i); };
    return rows;
  }
  rows.at = [this, field, numbers = std::move(numbers)](std::int64_t i) {
    if (!source_.is_direct) return copies_[field].row(numbers[i]);
    const Place place = place_at(numbers[i]);
    const Tensor& column = holders()[place.part]->columns[field].tensor();
    return source_.is_run ? column.slice(0, {place.row, place.row + source_.window}) : column.row(place.row);
  };
  return rows;
}

std::vector<std::int64_t> BatchRows::parts() const {
  if (!chunks_.empty()) return parts_;
  std::vector<std::int64_t> parts(source_.parts.size() > 1 ? rows_.size() : 0);
  for (std::int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = place_at(i * source_.places_per_row()).part;
  return parts;
}

Tensor BatchRows::guest_index(std::size_t field) const {
  std::vector<std::int64_t> rows = source_.frames ? places_for(field) : every_row();
  if (source_.frames) {
    for (std::int64_t& row : rows) row = places_[row].row;
  }
  const std::int64_t count = std::ssize(rows_), each = source_.frames_of(field);
  return Tensor::from_values(rows).reshape(each > 0 ? Shape{count, each} : Shape{count});
}

TensorDict copy_of_rows(const Source& source, std::vector<std::int64_t> rows) {
  const std::int64_t count = std::ssize(rows);
  const BatchRows batch(source, std::move(rows));
  std::vector<Leaf> fields;
  fields.reserve(source.keys().size());
  for (std::size_t i = 0; i < source.keys().size(); ++i) fields.push_back(batch.copy(i));
  return source.assemble(std::move(fields), count);
}

}  // namespace batchtree
