#include "loader/gather.h"

#include <algorithm>
#include <utility>

#include "dict/key_messages.h"
#include "dict/time_kinds.h"
#include "tensor/dispatch.h"

namespace batchtree {

Gather::Gather(Source source, std::span<const Transform> transforms, const Destination& destination,
               std::span<const std::size_t> positions)
    : source_(std::move(source)), delivery_(source_, destination), ways_(transforms.size()) {
  for (std::size_t i = 0; i < transforms.size(); ++i) {
    finish_.add(source_.keys()[i], transforms[i], positions.empty() ? i : positions[i]);
    const Pipeline& pipeline = finish_.fields.back().pipeline;
    in_field(source_.keys()[i], [&] {
      if (pipeline.has_leading_ops() && time_name(source_.parts[0]->columns[i]))
        fail<DTypeError>("ops take numbers, not times; put a function first that makes numbers of them");
      const std::optional<RowLayout> layout = source_.layout(i);
      if (delivery_.take(i, pipeline)) {
        ways_[i].is_delivered = true;
      } else if (source_.parts[0]->ragged(i) != nullptr || (layout && pipeline.leads_by_row())) {
        ways_[i].by_row = pipeline.leading_ops_by_row();
      } else if (layout) {
        ways_[i].fused = pipeline.compile_leading_ops(*layout);
        ways_[i].copies_frames =
            source_.is_scattered() && source_.frames_of(i) > 0 && !pipeline.has_leading_ops();
      }
    });
  }
  for (std::size_t i = 0; source_.frames && i < transforms.size(); ++i) add_pad_mask(i);
}

void Gather::add_pad_mask(std::size_t field) {
  const std::optional<Key>& key = source_.frames->fields[field].mask;
  if (!key) return;
  for (const Finish::Field& other : finish_.fields) {
    if (std::ranges::find(other.mask_keys, *key) != other.mask_keys.end())
      fail<ArgumentError>("PadSequence: the mask's key {} is taken", to_string(*key));
  }
  std::vector<Key>& keys = finish_.fields[field].mask_keys;
  keys.insert(keys.begin(), *key);
  finish_.has_masks = true;
}

Leaf Gather::pad_mask(std::size_t field, const BatchRows& rows) const {
  const Leaf& column = source_.parts[0]->columns[field];
  const Ragged* const ragged = ragged_in(column);
  return {rows.padding(field), {.kind = ragged != nullptr ? ragged->kind() : column.origin().kind}};
}

std::string Gather::explain(std::string_view where) const {
  std::string text =
      source_.has_chunks ? "chunks\n  read into a cache, and ahead if there are threads\n" : "";
  for (std::size_t i = 0; i < ways_.size(); ++i) {
    const Way& way = ways_[i];
    const Pipeline& pipeline = finish_.fields[i].pipeline;
    text += fmt::format("field {}\n", to_string(source_.keys()[i]));
    if (way.is_delivered) {
      text += delivery_.explain(i, pipeline, where);
    } else if (way.is_guest()) {
      text += "  gathered by its own framework, on the iterating thread\n" + pipeline.explain(where);
    } else {
      if (way.fused && !source_.is_direct) text += fmt::format("  read and stacked, {}\n", where);
      text += pipeline.explain(where, "gather", way.fused ? &way.fused->planned() : nullptr);
    }
  }
  return text;
}

Reader::Demand Gather::demand(int num_threads) const {
  constexpr std::int64_t kBatchesPerThread = 3;
  // The sum is in floating point because it could overflow. Allocation refuses such a size later.
  Demand demand{.row_bytes = delivery_.row_bytes(), .varies = delivery_.varies()};
  for (const Way& way : ways_) {
    if (way.fused) demand.row_bytes += static_cast<double>(way.fused->output_row_bytes());
    demand.varies = demand.varies || way.by_row;
  }
  // Batches that are made row by row take long, so a few spare ones keep the threads busy.
  if (num_threads > 0)
    demand.window = demand.varies ? num_threads + 4 : kBatchesPerThread * (num_threads + 1);
  return demand;
}

// A guest's place among the leaves holds the index of its rows.
void Gather::read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const {
  const BatchRows rows = readable_(turn.rows, place);
  row_prefetch_.prefetch(rows.first_rows());
  if (!made.spare) made.buffers.reserve(ways_.size());
  const auto new_buffer = [&](std::int64_t row_bytes) {
    made.buffers.push_back(place.pool.take_for_good(element_count({std::ssize(turn.rows), row_bytes})));
    return static_cast<std::byte*>(made.buffers.back().get());
  };
  if (!delivery_.is_empty()) made.consignment = delivery_.pack(rows, place);
  for (std::size_t i = 0; i < ways_.size(); ++i) {
    const Way& way = ways_[i];
    if (source_.frames && source_.frames->fields[i].mask) masks_of(made, i).push_back(pad_mask(i, rows));
    in_field(source_.keys()[i], [&] {
      if (way.comes_as_buffer()) {
        std::byte* const out =
            made.reuses(i) ? made.spare->memory[i] : new_buffer(way.fused->output_row_bytes());
        if (way.copies_frames) {
          rows.copy_frames(i, out);
        } else {
          rows.run(i, way.fused->kernel(), place.draws, out, row_prefetch_.covers(i, std::ssize(turn.rows)));
        }
      } else if (way.fused) {
        made.leaves.push_back(source_.parts[0]->columns[i].derived(rows.gather(i, *way.fused, place)));
      } else if (way.by_row) {
        const std::vector<std::int64_t> parts = rows.parts();
        Workplace with_parts = place;
        with_parts.parts = parts;
        made.leaves.push_back(
            way.by_row->run(rows.list(i), with_parts, masks_of(made, i), source_.frames_of(i)));
      } else {
        made.leaves.push_back(way.is_delivered ? Leaf() : rows.guest_index(i));
      }
    });
  }
}

std::vector<Leaf> Gather::receive(const Turn& /*turn*/, std::int64_t rows, const Workplace& place,
                                  Prefetcher::Batch& made) const {
  std::vector<Leaf> fields;
  fields.reserve(ways_.size());
  auto buffer = made.buffers.begin();
  auto leaf = made.leaves.begin();
  for (std::size_t i = 0; i < ways_.size(); ++i) {
    const Way& way = ways_[i];
    if (made.reuses(i)) {
      fields.push_back(made.spare->leaves[i]);
    } else if (way.comes_as_buffer()) {
      auto loan = place.pool.on_loan(std::move(*buffer++), rows * way.fused->output_row_bytes());
      fields.push_back(source_.parts[0]->columns[i].derived(way.fused->output_over(std::move(loan), rows)));
    } else if (way.is_guest()) {
      fields.push_back(in_field(source_.keys()[i],
                                [&] { return gather_guest(i, leaf++->tensor(), place, masks_of(made, i)); }));
    } else {
      fields.push_back(std::move(*leaf++));
    }
  }
  if (made.consignment) delivery_.receive(*std::exchange(made.consignment, {}), rows, fields);
  return fields;
}

Leaf Gather::gather_guest(std::size_t field, const Tensor& index, const Workplace& place,
                          std::vector<Leaf>& masks) const {
  const Part& part = *source_.parts[0];
  const Leaf& column = part.columns[field];
  // Windows have an axis more than the column's format names.
  const std::optional<Tensor> on_gpu = gpu_arrays().view(column);
  const Format format = on_gpu ? in_windows(layout_anywhere(*on_gpu, true), source_.frames_of(field)).format
                               : Format::unspecified;
  const Leaf plain =
      column.guest() != nullptr ? column : column.derived(column.tensor().with_format(Format::unspecified));
  return finish_.fields[field].pipeline.lead(plain.gather(Rows(index, part.length)), format, place, masks);
}

}  // namespace batchtree
