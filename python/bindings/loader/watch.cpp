#include "bindings/loader/watch.h"

#include <algorithm>

#include "bindings/arrays/leaves.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/loader/loans.h"
#include "dict/key_messages.h"

namespace batchtree::python {

Watch::Watch(const Source& source) : source_(source) {
  for (const auto& part : source.parts) add_columns(source, *part, parts_.emplace_back());
  if (has_changed()) follow();
}

void Watch::add_columns(const Source& source, const Part& part, std::vector<Column>& columns) {
  if (part.under) {
    for (const auto& inner : part.under->parts) add_columns(*part.under, *inner, columns);
    return;
  }
  for (std::size_t i = 0; i < part.columns.size(); ++i) {
    const Ragged* ragged = part.ragged(i);
    if (ragged == nullptr && part.columns[i].guest() != nullptr) continue;
    const Tensor& memory = ragged != nullptr ? ragged->buffer() : part.columns[i].tensor();
    // Writes to a tensor that the engine made are counted only once torch has seen it.
    if (!source.fixed_addresses && ragged == nullptr && part.dataset == nullptr && !has_torch_owner(memory) &&
        goes_to_torch(part.columns[i]) && memory.storage()->writable()) {
      give_object(part.columns[i]);
    }
    if (!source.fixed_addresses || has_torch_owner(memory)) columns.push_back({&memory, &part.keys[i]});
  }
}

Watch::Mark Watch::Column::mark_now() {
  if (!has_torch_owner(*memory)) return {};
  const nb::handle storage = owner_storage(*memory);
  Mark now{PyLong_AsVoidPtr(ask(torch().data_ptr, storage).ptr()),
           is_borrowed ? mark.nbytes : to_int64(ask(torch().nbytes, storage))};
  try {
    if (has_version) now.version = to_int64(read(torch().version, owner_tensor(*memory)));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError)) throw;
    has_version = false;
  }
  return now;
}

void Watch::borrow() {
  for (std::vector<Column>& part : parts_) {
    for (Column& column : part) {
      if (!has_torch_owner(*column.memory)) continue;
      std::shared_ptr<void> loan = borrow_memory(owner_storage(*column.memory));
      column.is_borrowed = loan != nullptr;
      if (loan) loans_.push_back(std::move(loan));
    }
  }
}

bool Watch::wants_rows() const {
  constexpr std::size_t kFewParts = 16;
  return parts_.size() > kFewParts;
}

void Watch::look_at(std::vector<Column>& part) {
  for (Column& column : part) {
    if (column.mark_now() != column.mark) changed_.push_back(&column);
  }
}

bool Watch::has_changed() {
  changed_.clear();
  for (std::vector<Column>& part : parts_) look_at(part);
  return !changed_.empty();
}

bool Watch::has_changed_under(std::span<const std::int64_t> rows) {
  std::vector<std::int64_t> read_parts;
  std::vector<Place> places(source_.places_per_row());
  for (const std::int64_t row : rows) {
    try {
      source_.locate(row, places.data());
    } catch (const OutOfRangeError&) {
      // The batch itself will say so.
      continue;
    }
    for (const Place& place : places) read_parts.push_back(place.part);
  }
  std::ranges::sort(read_parts);
  read_parts.erase(std::ranges::unique(read_parts).begin(), read_parts.end());
  changed_.clear();
  for (const std::int64_t part : read_parts) look_at(parts_[part]);
  return !changed_.empty();
}

void Watch::follow() {
  for (Column* column : changed_) {
    const Mark now = column->mark_now();
    in_field(*column->key, [&] { follow_owner(*column->memory); });
    column->mark = now;
  }
}

}  // namespace batchtree::python
