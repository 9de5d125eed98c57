#include "loader/batch_rows.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "loader/chunk_rows.h"
#include "tensor/dispatch.h"

namespace batchtree {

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
  for (Tensor& copy : copies_) {
    if (source.window > 0 && copy.defined())
      copy = copy.reshape(source.batch_shape(count).followed_by(copy.shape().from(1))).contiguous();
  }
}

std::vector<std::int64_t> BatchRows::every_row() const {
  if (source_.window == 0) return rows_;
  const std::int64_t each = source_.is_run ? source_.window : 1;
  std::vector<std::int64_t> rows(element_count({std::ssize(places_), each}));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) rows[i] = places_[i / each].row + i % each;
  return rows;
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
auto BatchRows::with_rows(std::size_t field, const Use& use) const {
  if (source_.is_direct && holders().size() == 1) {
    const Tensor& column = holders()[0]->columns[field].tensor();
    return use(column, rows_of(column, rows_));
  }
  if (shared_.has(field)) {
    const Tensor& column = chunks_[0]->columns[field].tensor();
    return use(column, RowSource{column.data(), 1, shared_.starts()});
  }
  std::vector<std::int64_t> starts(rows_.size());
  if (!source_.is_direct) {
    std::iota(starts.begin(), starts.end(), 0);
    return use(copies_[field], rows_of(copies_[field], starts));
  }
  // The rows of every part, as distances in bytes from the first part's.
  const Tensor& first = holders()[0]->columns[field].tensor();
  const std::byte* const base = first.data();
  const auto find_starts = [&, each = source_.places_per_row()](const auto& addresses_in) {
    for (std::size_t i = 0; i < starts.size(); ++i) {
      const Place& place = places_[i * each];
      starts[i] = addresses_in(place.part).of(place.row) - reinterpret_cast<std::intptr_t>(base);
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

Tensor BatchRows::gather(std::size_t field, const FusedPass& pass, const Workplace& place) const {
  return with_rows(
      field, [&](const Tensor& tensor, const RowSource& rows) { return pass.run(tensor, rows, place); });
}

void BatchRows::run(std::size_t field, const Kernel& kernel, Draws draws, std::byte* out) const {
  with_rows(field, [&](const Tensor&, const RowSource& rows) { kernel.run(rows, draws, out); });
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

Place BatchRows::place_of(std::int64_t i) const {
  return has_places() ? places_[i * source_.places_per_row()] : Place{0, rows_[i]};
}

RowList BatchRows::list(std::size_t field) const {
  const Part& first = *source_.parts[0];
  const std::int64_t count = std::ssize(rows_);
  if (const Ragged* model = first.ragged(field)) {
    RaggedRows rows{.model = model, .numbers = has_places() && !source_.mixing ? asked_ : rows_};
    rows.rows.reserve(count);
    std::vector<const Ragged*> in_chunks;
    in_chunks.reserve(chunks_.size());
    for (const auto& chunk : chunks_) in_chunks.push_back(chunk->dataset ? nullptr : chunk->ragged(field));
    for (std::int64_t i = 0; i < count; ++i) {
      const Place place = place_of(i);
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
  const auto at = [this, field](std::int64_t i) {
    if (!source_.is_direct) return copies_[field].row(i);
    const auto [part, row] = place_of(i);
    const Tensor& column = holders()[part]->columns[field].tensor();
    return source_.window > 0 ? column.slice(0, {row, row + source_.window}) : column.row(row);
  };
  return DenseRows{*source_.layout(field), count, at, first.columns[field].origin().kind};
}

std::vector<std::int64_t> BatchRows::parts() const {
  if (!chunks_.empty()) return parts_;
  std::vector<std::int64_t> parts(source_.parts.size() > 1 ? rows_.size() : 0);
  for (std::int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = place_of(i).part;
  return parts;
}

Tensor BatchRows::guest_index() const {
  return Tensor::from_values(every_row()).reshape(source_.batch_shape(std::ssize(rows_)));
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
