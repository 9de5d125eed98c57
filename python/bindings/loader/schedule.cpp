// Orders, how they are dealt out, and how far a loader has come.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/arrays/leaves.h"
#include "bindings/base/bindings.h"
#include "core/fail.h"
#include "loader/batching.h"
#include "loader/schedule.h"

namespace batchtree::python {
namespace {

Uneven to_uneven(nb::handle name) {
  const std::string_view text = nb::isinstance<nb::str>(name) ? text_of(name) : "";
  if (text == "pad") return Uneven::pad;
  if (text == "drop") return Uneven::drop;
  if (text == "exact") return Uneven::exact;
  fail<ArgumentError>(R"(DataLoader: uneven must be "pad", "drop" or "exact", not {})",
                      text_of(nb::repr(name)));
}

void bind_orders(nb::module_& module) {
  nb::class_<Sampler>(module, "Sampler")
      .def_static("sequential", &samplers::sequential)
      .def_static("shuffled", &samplers::shuffled)
      .def_static(
          "blocks",
          [](std::int64_t block_rows, std::int64_t mixed_blocks) {
            return samplers::blocks({block_rows, mixed_blocks});
          },
          "block_rows"_a, "mixed_blocks"_a)
      .def_static(
          "block_rows", [](const DataView& data) { return samplers::block_options(data).block_rows; },
          "data"_a)
      .def_static("with_replacement", &samplers::with_replacement, "num_samples"_a)
      .def_static(
          "weighted",
          [](nb::handle weights, std::optional<std::int64_t> num_samples, bool replacement) {
            return samplers::weighted(to_leaf(weights).to_tensor(), {num_samples, replacement});
          },
          "weights"_a, "num_samples"_a.none(), "replacement"_a)
      .def_static(
          "by_length",
          [](nb::handle lengths, std::optional<std::int64_t> batch_size,
             std::optional<std::int64_t> max_tokens, bool shuffle) {
            return samplers::by_length(to_leaf(lengths).to_tensor(), {batch_size, max_tokens, shuffle});
          },
          "lengths"_a, "batch_size"_a.none(), "max_tokens"_a.none(), "shuffle"_a)
      .def("name", &Sampler::name)
      .def("count", &Sampler::count, "rows"_a);

  nb::class_<Batching>(module, "Batching")
      .def(
          "__init__",
          [](Batching* self, std::int64_t batch_size, bool drop_last, std::int64_t rank,
             std::int64_t world_size, nb::handle uneven) {
            new (self) Batching(batch_size, drop_last, {rank, world_size}, to_uneven(uneven));
          },
          "batch_size"_a, "drop_last"_a, "rank"_a, "world_size"_a, "uneven"_a.none())
      .def("step_size", &Batching::step_size)
      .def("share",
           [](const Batching& self, std::int64_t remaining) {
             const Share share = self.share(remaining);
             return std::pair(share.first, share.count);
           })
      .def("batch_count", &Batching::batch_count)
      .def("row_count", &Batching::row_count)
      .def("step_count", &Batching::step_count);

  nb::class_<Epoch>(module, "Epoch")
      .def(nb::init<const Batching&, const Sampler&, const LoaderState&>(), "batching"_a, "sampler"_a,
           "start"_a)
      .def("__len__", &Epoch::batch_count)
      .def(
          "__getitem__",
          [](const Epoch& self, std::int64_t batch) {
            batch = resolve_index(batch, self.batch_count());
            return nb::make_tuple(self.rows(batch), self.positions(batch).first, self.position_after(batch),
                                  self.is_last(batch));
          },
          nb::sig("def __getitem__(self, batch: int, /) -> tuple[list[int], int, int, bool]"),
          "A batch's rows, its first position, the position after it, and whether it is the last.");
}

void bind_state_and_stats(nb::module_& module) {
  nb::class_<LoaderState>(module, "LoaderState")
      .def(nb::init<int, std::optional<std::uint64_t>, std::int64_t, std::int64_t, std::string, std::int64_t,
                    std::uint64_t>(),
           "version"_a = LoaderState::kVersion, "seed"_a = nb::none(), "epoch"_a = 0, "position"_a = 0,
           "order"_a = "", "rows"_a = 0, "fingerprint"_a = 0)
      .def_ro("version", &LoaderState::version)
      .def_ro("seed", &LoaderState::seed)
      .def_ro("epoch", &LoaderState::epoch)
      .def_ro("position", &LoaderState::position)
      .def_ro("order", &LoaderState::order)
      .def_ro("rows", &LoaderState::rows)
      .def_ro("fingerprint", &LoaderState::fingerprint);

  nb::class_<LoaderStats>(module, "LoaderStats")
      .def_ro("batches", &LoaderStats::batches)
      .def_ro("loop_seconds", &LoaderStats::loop_seconds)
      .def_ro("wait_seconds", &LoaderStats::wait_seconds)
      .def_ro("read_seconds", &LoaderStats::read_seconds)
      .def_ro("step_seconds", &LoaderStats::step_seconds)
      .def_ro("batch_transform_seconds", &LoaderStats::batch_transform_seconds)
      .def_ro("prepare_seconds", &LoaderStats::prepare_seconds);
}

}  // namespace

void bind_schedule(nb::module_& module) {
  bind_state_and_stats(module);
  bind_orders(module);

  nb::class_<Progress>(module, "Progress")
      .def(nb::init<LoaderState>(), "start"_a)
      .def("state", &Progress::state, nb::rv_policy::copy)
      .def("batch_seed", &Progress::batch_seed, "position"_a)
      .def("separate_draws", &Progress::separate_draws, "rank"_a)
      .def("asked", &Progress::asked)
      .def("read", &Progress::read)
      .def("ran_steps", &Progress::ran_steps)
      .def("ran_batch_transform", &Progress::ran_batch_transform)
      .def("handed_over", &Progress::handed_over)
      .def("finish", &Progress::finish);

  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<>())
      .def("copy", [](const Schedule& self) { return self; })
      .def("next_epoch", &Schedule::next_epoch)
      .def(
          "set_epoch", [](Schedule& self, nb::handle epoch) { self.set_epoch(to_int64(epoch)); }, "epoch"_a)
      .def("begin_pass", &Schedule::begin_pass, "now"_a)
      .def("state", &Schedule::state, "now"_a)
      .def("load", &Schedule::load, "state"_a, "now"_a, "positions"_a.none())
      .def("pending", &Schedule::pending)
      .def("stats", &Schedule::stats);
}

}  // namespace batchtree::python
