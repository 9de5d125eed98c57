// A pass whose order, reader or finish may be Python's, and the iterator over it.
#include "loader/pass.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <utility>

#include "bindings/arrays/times.h"
#include "bindings/base/bindings.h"
#include "bindings/base/errors.h"
#include "bindings/dict/ragged.h"
#include "bindings/dict/records.h"
#include "bindings/loader/data_view.h"
#include "bindings/loader/readers.h"
#include "bindings/loader/steps.h"
#include "bindings/loader/untouched.h"
#include "bindings/loader/watch.h"
#include "dict/key_messages.h"
#include "dict/time_kinds.h"
#include "tensor/dispatch.h"

namespace batchtree::python {
namespace {

/// Shows the garbage collector the objects of `T::references()`, since a callable may refer back to its
/// iterator.
template <class T>
const PyType_Slot* traversing_slots() {
  constexpr traverseproc kTraverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    for (const nb::handle reference : nb::inst_ptr<T>(self)->references()) Py_VISIT(reference.ptr());
    return 0;
  };
  static const std::array<PyType_Slot, 2> slots{
      {{Py_tp_traverse, reinterpret_cast<void*>(kTraverse)}, {0, nullptr}}};
  return slots.data();
}

/// Stands in a turn for a Python exception, which is kept where the garbage collector can see it.
struct KeptError : std::exception {};

/// The order is an `Epoch`, or a function of `Feed::turn`'s arguments. That returns None, a turn, or the
/// exception that the loop is to get in the batch's place. A turn's payload is its rows for a `Gather`.
/// Otherwise it is a `Finish`, the values of its fields, and whatever else `present` needs; and
/// perhaps the turn's `collated_rows`, `gaps` and `faults`. The `Finish` is None if no rows are left.
class PyPass final : Pass::Driver, Feed {
 public:
  /// `present(batch, first)` takes the batch as a `structure`, and gives it as the loop is to get it.
  PyPass(nb::object order, nb::object reader, nb::object steps, nb::object structure, nb::object present,
         std::shared_ptr<Progress> progress, int num_threads, const BufferPool& pool, bool skips)
      : order_(std::move(order)),
        reader_(std::move(reader)),
        steps_(std::move(steps)),
        structure_(std::move(structure)),
        present_(std::move(present)),
        gather_(&nb::cast<const PyGather&>(reader_)),
        framework_(gather_->framework),
        watch_(gather_->gather.source()) {
    using Order = std::variant<Epoch, Feed*>;
    pass_.emplace(nb::isinstance<Epoch>(order_) ? Order(nb::cast<const Epoch&>(order_))
                                                : Order(static_cast<Feed*>(this)),
                  gather_->gather, std::move(progress), num_threads, pool,
                  skips ? OnError::skip : OnError::raise);
    if (pass_->works_ahead()) watch_->borrow();
  }

  /// `present(rest, values, first, kept)` takes the fields that have steps, and then their masks. `kept`
  /// lists the rows that those still have, unless they have them all.
  PyPass(nb::object feed, bool reads_ahead, nb::handle framework, nb::object present,
         std::shared_ptr<Progress> progress, int num_threads, const BufferPool& pool, bool skips)
      : order_(std::move(feed)),
        present_(std::move(present)),
        framework_(to_framework(framework)),
        collated_(reads_ahead) {
    pass_.emplace(static_cast<Feed*>(this), collated_, std::move(progress), num_threads, pool,
                  skips ? OnError::skip : OnError::raise);
  }

  /// Returns null at the end.
  nb::object next() {
    try {
      pass_->next(*this);
    } catch (const KeptError&) {
      throw PythonError(std::exchange(error_, {}));
    }
    // Some loops stop at the length, and keep the iterator.
    if (watch_ && pass_->is_over()) watch_->give_back();
    return std::exchange(presented_, {});
  }

  bool has_given_any() const { return pass_->taken() > 0; }
  std::vector<nb::handle> references() const {
    std::vector<nb::handle> all{order_, reader_, steps_, structure_, present_, error_};
    if (!pass_) return all;
    for (const Leaf* leaf : pass_->recycler().lent()) list_own_references(*leaf, all);
    return all;
  }

 private:
  std::optional<Turn> turn(std::int64_t number, std::int64_t oldest) override {
    const nb::object given = call_out(order_, nb::int_(number), nb::int_(oldest));
    if (given.is_none()) return std::nullopt;
    if (PyExceptionInstance_Check(given.ptr())) {
      error_ = given;
      return Turn{.error = std::make_exception_ptr(KeptError())};
    }
    const nb::object payload = given[0];
    const nb::object note = given[4];
    Turn turn{nb::cast<std::int64_t>(given[1]), nb::cast<std::int64_t>(given[2]), nb::cast<bool>(given[3]),
              note.is_none() ? nullptr : hold(note)};
    try {
      if (gather_ != nullptr) {
        turn.rows =
            with_context("sampler", [&] { return calling_python([&] { return to_row_list(payload); }); });
        return turn;
      }
      if (nb::len(payload) > 3) {
        turn.collated_rows = nb::cast<std::int64_t>(payload[3]);
        turn.gaps = nb::cast<std::vector<std::int64_t>>(payload[4]);
        turn.faults = nb::cast<std::vector<std::string>>(payload[5]);
      }
      if (!nb::object(payload[0]).is_none()) {
        const auto& finish = nb::cast<const PyFinish&>(payload[0]);
        turn.finish = finish.finish;
        turn.fields = finish.leaves_of(nb::cast<nb::list>(payload[1]));
        turn.rest = hold(nb::object(payload[2]));
      }
    } catch (...) {
      if (is_interrupt()) throw;
      turn.error = std::current_exception();
    }
    return turn;
  }

  void wait(Prefetcher& ahead) override {
    while (!ahead.ready()) {
      without_gil([&] { return ahead.wait_briefly(); });
      try {
        // Ctrl-C may have come to Python code that this thread ran for a later batch.
        if (const std::exception_ptr error = ahead.take_own_error()) std::rethrow_exception(error);
      } catch (...) {
        if (is_interrupt()) {
          ahead.spoil();
          throw;
        }
      }
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  }

  Leaf gather(const Leaf& leaf, const Rows& rows) const override {
    if (kind_of(leaf) != Kind::sequence) return leaf.gather(rows);
    return calling_python([&] {
      if (const PyDict* fields = fields_of(leaf))
        return sequence_leaf(wrap(give_object(leaf).type(), {fields->dict.gather(rows)}));
      const nb::tuple all(give_object(leaf));
      if (std::cmp_not_equal(all.size(), rows.axis_size()))
        fail<ShapeError>("expected an item for each of {} rows but got {}", rows.axis_size(), all.size());
      nb::list some;
      for (const std::int64_t row : rows.indices()) some.append(all[row]);
      return sequence_leaf(some);
    });
  }

  IsUntouched keep(Leaf& leaf) const override {
    if (kind_of(leaf) >= Kind::sequence || framework_.value_or(kind_of(leaf)) != Kind::torch) return {};
    return calling_python([&] { return keep_torch_tensor(leaf); });
  }

  bool is_interrupt() const override {
    try {
      throw;
    } catch (const nb::python_error& error) {
      return !error.matches(PyExc_Exception);
    } catch (const PythonError& error) {
      return !nb::isinstance(error.exception(), PyExc_Exception);
    } catch (...) {
      return false;
    }
  }

  bool has_data_changed() override {
    return watch_ &&
           (watch_->wants_rows() ? watch_->has_changed_under(pass_->next_rows()) : watch_->has_changed());
  }
  void follow_data() override { watch_->follow(); }

  void present(Pass::Batch& batch) override {
    for (Leaf& leaf : batch.fields) {
      if (is_time_kind(leaf.origin().kind)) leaf = as_times(leaf);
    }
    for (std::size_t i = 0; framework_ && i < batch.fields.size(); ++i) {
      Leaf& leaf = batch.fields[i];
      if (leaf.guest() == nullptr && kind_of(leaf) == framework_) continue;
      leaf = in_field(batch.finish.fields[i].key, [&] { return in_framework(std::move(leaf)); });
    }
    for (std::vector<Leaf>& masks : batch.masks) {
      for (Leaf& mask : masks) {
        // A mask is of its field's kind, unless that is a kind of strings or times.
        if (kind_of(mask) >= Kind::sequence) mask.origin().kind = static_cast<std::uint8_t>(Kind::numpy);
        mask = converted(std::move(mask), framework_);
      }
    }
    if (gather_ == nullptr) {
      const nb::handle rest = held(batch.turn.rest);
      nb::list kept;
      for (const std::int64_t row : batch.kept) kept.append(row);
      presented_ = present_.is_none()
                       ? nb::borrow(rest)
                       : call_out(present_, rest, listed(batch), nb::int_(batch.turn.first), kept);
      return;
    }
    nb::object made = structured(batch);
    presented_ = present_.is_none() ? std::move(made) : call_out(present_, made, nb::int_(batch.turn.first));
  }

  Leaf in_framework(Leaf leaf) const {
    const PyDict* fields = fields_of(leaf);
    if (fields == nullptr) return converted(std::move(leaf), framework_);
    const auto convert = [&](const Leaf& each) { return converted(each, framework_); };
    return sequence_leaf(wrap(give_object(leaf).type(), {fields->dict.map_leaves(0, {}, convert)}));
  }

  static nb::list listed(const Pass::Batch& batch) {
    nb::list values;
    for (const Leaf& leaf : batch.fields) values.append(step_object(leaf));
    for (const std::vector<Leaf>& masks : batch.masks) {
      for (const Leaf& mask : masks) values.append(give_object(mask));
    }
    return values;
  }

  // `object` stands for a bare array.
  nb::object structured(Pass::Batch& batch) const {
    auto* const type = reinterpret_cast<PyTypeObject*>(structure_.ptr());
    if (type == &PyList_Type) return listed(batch);
    if (type == &PyBaseObject_Type) return step_object(batch.fields[0]);
    if (PyType_IsSubtype(type, &PyTuple_Type) == 0) return as_dict(batch);
    nb::object sample = nb::steal(PyTuple_Type.tp_new(type, nb::make_tuple(listed(batch)).ptr(), nullptr));
    if (!sample) throw nb::python_error();
    return sample;
  }

  nb::object as_dict(Pass::Batch& batch) const {
    std::vector<std::pair<Key, TensorDict>> returned;
    for (std::size_t i = 0; i < batch.fields.size(); ++i) {
      if (const PyDict* fields = fields_of(batch.fields[i])) {
        returned.emplace_back(batch.finish.fields[i].key, fields->dict.copy());
        // An empty tensor holds the dict's place until the batch has been put together.
        batch.fields[i] = Tensor::empty(gather_->gather.source().batch_shape(batch.rows), DType::boolean);
      }
      if (holds_strings(batch.fields[i])) batch.fields[i] = listed_strings(batch.fields[i]);
      if (kind_of(batch.fields[i]) != Kind::sequence) continue;
      fail<DTypeError>("field {}: a step returned a list, which a TensorDict cannot hold",
                       to_string(batch.finish.fields[i].key));
    }
    TensorDict dict = gather_->gather.source().assemble(std::move(batch.fields), batch.rows);
    for (const auto& [key, fields] : returned) dict.set(key, fields);
    batch.add_masks_to(dict);
    if (gather_->destination.device && gather_->gather.delivers())
      label_with(*gather_->destination.device, dict);
    const nb::object wrapped = wrap(structure_, {dict, framework_});
    return python::present({as_py_dict(wrapped), wrapped}, dict);
  }

  nb::object order_, reader_, steps_, structure_, present_, error_, presented_;
  const PyGather* gather_ = nullptr;
  std::optional<Kind> framework_;
  Collated collated_{false};
  // These are declared in this order so that the threads have stopped when the memory is given back.
  std::optional<Watch> watch_;
  std::optional<Pass> pass_;
};

/// The base of a loader's iterator. No Python code runs between a batch's being counted and its reaching the
/// loop, so no interrupt can come there.
class Batches {
 public:
  Batches() = default;
  Batches(const Batches&) = delete;
  Batches& operator=(const Batches&) = delete;
  // The garbage collector may run inside Python code on one of the pass's threads, which cannot wait for
  // itself.
  ~Batches() {
    if (!pass_ || !PoolThread::is_current()) return;
    const auto drop = [](void* pass) {
      Py_DECREF(static_cast<PyObject*>(pass));
      return 0;
    };
    Py_AddPendingCall(drop, pass_.release().ptr());
  }

  static nb::object next(const nb::pointer_and_handle<Batches>& self) {
    if (std::exchange(self.p->is_busy_, true))
      fail<ArgumentError>("the iterator is already making a batch, on another thread or further up this one");
    const std::unique_ptr<bool, void (*)(bool*)> finally(&self.p->is_busy_,
                                                         [](bool* is_busy) { *is_busy = false; });
    try {
      if (nb::object batch = calling_python([&] { return self.p->next_or_null(self.h); })) return batch;
    } catch (const PythonError& error) {
      if (!nb::isinstance(error.exception(), PyExc_StopIteration)) throw;
      // It would end the epoch early without a word.
      const nb::object replacement =
          nb::handle(PyExc_RuntimeError)(nb::str("a dataset or a transform raised StopIteration: {}{}")
                                             .format(error.what(), error.exception()));
      replacement.attr("__cause__") = error.exception();
      throw PythonError(replacement);
    }
    throw nb::stop_iteration();
  }

  std::array<nb::handle, 1> references() const { return {pass_}; }

 private:
  // `_begin` gives the first pass, and if that is empty, another or None.
  nb::object next_or_null(nb::handle self) {
    while (!has_ended_) {
      if (!pass_) {
        nb::object begun = call_out(nb::getattr(self, "_begin"));
        has_ended_ = begun.is_none();
        if (has_ended_) break;
        current_ = &nb::cast<PyPass&>(begun);
        pass_ = std::move(begun);
      }
      if (nb::object batch = current_->next()) return batch;
      has_ended_ = current_->has_given_any();
      const nb::object dropped = std::exchange(pass_, {});
    }
    return {};
  }

  nb::object pass_;
  PyPass* current_ = nullptr;
  bool is_busy_ = false;
  bool has_ended_ = false;
};

}  // namespace

void bind_pass(nb::module_& module) {
  nb::class_<PyPass>(module, "Pass", nb::type_slots(traversing_slots<PyPass>()))
      .def(nb::init<nb::object, nb::object, nb::object, nb::object, nb::object, std::shared_ptr<Progress>,
                    int, const BufferPool&, bool>(),
           "order"_a, "reader"_a, "steps"_a, "structure"_a, "present"_a.none(), "progress"_a, "num_threads"_a,
           "pool"_a, "skips"_a = false)
      .def(nb::init<nb::object, bool, nb::handle, nb::object, std::shared_ptr<Progress>, int,
                    const BufferPool&, bool>(),
           "feed"_a, "reads_ahead"_a, "framework"_a.none(), "present"_a.none(), "progress"_a, "num_threads"_a,
           "pool"_a, "skips"_a = false)
      .def("next", [](PyPass& self) {
        const nb::object batch = self.next();
        return batch ? batch : nb::none();
      });

  nb::class_<Batches>(module, "Batches", nb::type_slots(traversing_slots<Batches>()))
      .def(nb::init<>())
      .def("__next__", &Batches::next, nb::sig("def __next__(self) -> typing.Any"));
}

}  // namespace batchtree::python
