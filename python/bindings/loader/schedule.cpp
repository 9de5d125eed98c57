// How far a loader has come.
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include "loader/schedule.h"

#include "bindings/base/bindings.h"

namespace batchtree::python {
namespace {

void bind_state_and_stats(nb::module_& module) {
  nb::class_<LoaderState>(module, "LoaderState")
      .def(
          "__init__",
          [](LoaderState* self, std::optional<std::uint64_t> seed, std::int64_t epoch, std::string order,
             std::int64_t rows, std::uint64_t fingerprint, std::uint64_t subset, std::int64_t ranks) {
            new (self) LoaderState{.seed = seed,
                                   .epoch = epoch,
                                   .order = std::move(order),
                                   .rows = rows,
                                   .fingerprint = fingerprint,
                                   .subset = subset};
            if (ranks > 0) self->stints = {{0, ranks}};
          },
          "seed"_a = nb::none(), "epoch"_a = 0, "order"_a = "", "rows"_a = 0, "fingerprint"_a = 0,
          "subset"_a = 0, "ranks"_a = 0)
      .def_ro("seed", &LoaderState::seed)
      .def_ro("epoch", &LoaderState::epoch)
      .def_ro("position", &LoaderState::position)
      .def_ro("order", &LoaderState::order)
      .def_ro("rows", &LoaderState::rows)
      .def_ro("fingerprint", &LoaderState::fingerprint)
      .def("to_json", [](const LoaderState& self) { return to_json(self); })
      .def_static(
          "from_json", [](const std::string& text) { return loader_state_from_json(text); }, "text"_a);

  nb::class_<LoaderStats>(module, "LoaderStats")
      .def_ro("batches", &LoaderStats::batches)
      .def_ro("skipped", &LoaderStats::skipped)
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

  nb::class_<Progress>(module, "Progress")
      .def(nb::init<LoaderState>(), "start"_a)
      .def("state", &Progress::state, nb::rv_policy::copy)
      .def("batch_seed", &Progress::batch_seed, "position"_a)
      .def("separate_draws", &Progress::separate_draws, "rank"_a)
      .def("ran_batch_transform", &Progress::ran_batch_transform)
      .def("finish", &Progress::finish);

  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<>())
      .def("copy", [](const Schedule& self) { return self; })
      .def("next_epoch", &Schedule::next_epoch)
      .def(
          "set_epoch", [](Schedule& self, nb::handle epoch) { self.set_epoch(to_int64(epoch)); }, "epoch"_a)
      .def("begin_pass", &Schedule::begin_pass, "now"_a)
      .def("state", &Schedule::state, "now"_a)
      .def(
          "note",
          [](const Schedule& self) { return self.note() ? nb::borrow(held(self.note())) : nb::dict(); },
          nb::sig("def note(self) -> dict[str, typing.Any]"))
      .def(
          "load",
          [](Schedule& self, const LoaderState& state, const LoaderState& now, const nb::dict& note,
             std::optional<std::int64_t> positions,
             bool needs_seed) { self.load(state, now, {positions, needs_seed}, hold(note)); },
          "state"_a, "now"_a, "note"_a, "positions"_a = nb::none(), "needs_seed"_a = false)
      .def("has_loaded_state", &Schedule::has_loaded_state)
      .def("pending", &Schedule::pending)
      .def("stats", &Schedule::stats);
}

}  // namespace batchtree::python
