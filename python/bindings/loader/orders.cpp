// Orders, and how they are dealt out to ranks as turns.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "bindings/arrays/leaves.h"
#include "bindings/base/bindings.h"
#include "core/fail.h"
#include "loader/dealer.h"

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

/// The tuple has the layout of `batchtree._loader.orders.Turn`.
nb::tuple turn_tuple(nb::handle payload, const Turn& turn) {
  return nb::make_tuple(payload, turn.first, turn.end, turn.is_last,
                        turn.note ? held(turn.note) : nb::none());
}

nb::object turn_of_epoch(const Epoch& epoch, std::int64_t number) {
  if (number < 0 || number >= epoch.batch_count()) return nb::none();
  return turn_tuple(nb::cast(epoch.rows(number)),
                    {epoch.positions(number).first, epoch.position_after(number), epoch.is_last(number)});
}

/// Deals a Python sequence, and keeps each turn until it is forgotten. No Python code runs between two
/// changes of its state, so an interrupt at any moment loses nothing.
class PyDealer {
 public:
  PyDealer(const Batching& batching, std::int64_t position, std::optional<std::int64_t> total,
           std::int64_t replicas, bool are_batches)
      : dealer_(batching, {position, total, std::max<std::int64_t>(replicas, 1), are_batches}) {}

  /// This empties the list that `read` returns.
  nb::object turn(std::int64_t number, nb::handle read, nb::handle take_note) {
    const auto read_units = [&](std::int64_t count, std::int64_t position) {
      auto given = nb::cast<nb::list>(call_out(read, nb::int_(count), nb::int_(position)));
      std::vector<nb::object> units;
      units.reserve(given.size());
      for (const nb::handle unit : given) units.push_back(nb::borrow(unit));
      given.clear();
      return units;
    };
    while (number - first_ >= std::ssize(hands_)) {
      auto hand = dealer_.next(read_units, [&] { return hold(call_out(take_note)); });
      if (!hand) return nb::none();
      hands_.push_back(*std::move(hand));
    }
    // Each call makes a new list, since a collate_fn may change it.
    const Dealer<nb::object>::Hand& hand = hands_.at(number - first_);
    return turn_tuple(nb::cast(hand.units), hand.turn);
  }

  void forget_before(std::int64_t number) {
    for (; first_ < number && !hands_.empty(); ++first_) hands_.pop_front();
  }
  void end() { dealer_.end(); }

 private:
  Dealer<nb::object> dealer_;
  std::deque<Dealer<nb::object>::Hand> hands_;
  std::int64_t first_ = 0;
};

void bind_samplers(nb::module_& module) {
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
      .def_static("by_chunks", &samplers::by_chunks, "data"_a)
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
}

}  // namespace

void bind_orders(nb::module_& module) {
  bind_samplers(module);

  nb::class_<Batching>(module, "Batching")
      .def(
          "__init__",
          [](Batching* self, std::int64_t batch_size, bool drop_last, std::int64_t rank,
             std::int64_t world_size, nb::handle uneven) {
            new (self) Batching(batch_size, drop_last, {rank, world_size}, to_uneven(uneven));
          },
          "batch_size"_a, "drop_last"_a, "rank"_a, "world_size"_a, "uneven"_a.none())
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
            return self.rows(resolve_index(batch, self.batch_count()));
          },
          "batch"_a)
      .def("turn", &turn_of_epoch,
           nb::sig("def turn(self, number: int, /) -> tuple[typing.Any, int, int, bool, typing.Any] | None"));

  nb::class_<PyDealer>(module, "Dealer")
      .def(nb::init<const Batching&, std::int64_t, std::optional<std::int64_t>, std::int64_t, bool>(),
           "batching"_a, "position"_a, "total"_a.none(), "replicas"_a, "are_batches"_a)
      .def("turn", &PyDealer::turn,
           nb::sig("def turn(self, number: int, read: object, take_note: object, /) -> tuple[typing.Any, "
                   "int, int, bool, typing.Any] | None"))
      .def("forget_before", &PyDealer::forget_before, "number"_a)
      .def("end", &PyDealer::end);
}

}  // namespace batchtree::python
