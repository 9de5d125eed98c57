// Asking torch about each thing that can happen to a tensor takes as long as making a new one. So the bytes
// of the Python objects, and of torch's own records of the tensor, its storage and its version, are compared
// with a copy. They hold the counts of references, the class, the layout, the address, and the place of any
// gradient or hook.
#include "bindings/loader/untouched.h"

#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include "bindings/arrays/leaves.h"
#include "bindings/arrays/torch_arrays.h"

namespace batchtree::python {
namespace {

constexpr std::size_t kWord = sizeof(void*);
constexpr std::size_t kMostObjectBytes = 12 * kWord;
constexpr std::size_t kMostTensorBytes = 32 * kWord;
// Each of torch's records begins with its table of methods and its counts. A storage's address follows, or a
// version's number.
constexpr std::size_t kStorageBytes = 4 * kWord;
constexpr std::size_t kVersionBytes = 2 * kWord + sizeof(std::uint32_t);
// torch keeps the sizes of more axes than this outside the record.
constexpr int kMostAxes = 5;

/// What has been found out about the record of a tensor in the installed torch.
struct RecordLayout {
  std::size_t nbytes = 0;
  /// Where it has the address of its version's record.
  std::size_t version_offset = 0;
};

const std::byte* record_of(nb::handle object) {
  return static_cast<const std::byte*>(PyLong_AsVoidPtr(nb::getattr(object, "_cdata").ptr()));
}

const void* word_at(const std::byte* place) {
  const void* word = nullptr;
  std::memcpy(static_cast<void*>(&word), place, kWord);
  return word;
}

template <std::size_t kMostBytes>
class Snapshot {
 public:
  explicit Snapshot(const void* place, std::size_t nbytes = kMostBytes) : place_(place), nbytes_(nbytes) {
    std::memcpy(copy_.data(), place, nbytes);
  }

  bool holds() const { return std::memcmp(copy_.data(), place_, nbytes_) == 0; }

 private:
  const void* place_;
  std::size_t nbytes_;
  std::array<std::byte, kMostBytes> copy_{};
};

class ObjectSnapshot {
 public:
  explicit ObjectSnapshot(nb::handle object)
      : object_(object.ptr()), bytes_(object_, Py_TYPE(object_)->tp_basicsize) {}

  /// It also needs the object to have no weak references and no attributes.
  bool holds() const {
    if (!bytes_.holds() || *PyObject_GET_WEAKREFS_LISTPTR(object_) != nullptr) return false;
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(object_, nullptr));
    if (!attributes) throw nb::python_error();
    return PyDict_GET_SIZE(attributes.ptr()) == 0;
  }

 private:
  PyObject* object_;
  Snapshot<kMostObjectBytes> bytes_;
};

class Check {
 public:
  /// `leaf` has its tensor, and nothing else refers to either.
  Check(const Leaf& leaf, const RecordLayout& layout)
      : counts_(counts_of(leaf)),
        tensor_(owner_tensor(leaf.tensor())),
        storage_(owner_storage(leaf.tensor())),
        tensor_record_(record_of(owner_tensor(leaf.tensor())), layout.nbytes),
        storage_record_(record_of(owner_storage(leaf.tensor()))),
        version_record_(word_at(record_of(owner_tensor(leaf.tensor())) + layout.version_offset)) {}

  bool operator()(const Leaf& leaf) const {
    // The order matters. A record is known to exist only once what points to it is found unchanged.
    const bool is_untouched = counts_of(leaf) == counts_ && tensor_.holds() && storage_.holds() &&
                              tensor_record_.holds() && storage_record_.holds() && version_record_.holds();
    // One of torch's threads may have been the last to read the memory.
    std::atomic_thread_fence(std::memory_order_acquire);
    return is_untouched;
  }

 private:
  using Counts = std::array<long, 3>;

  static Counts counts_of(const Leaf& leaf) {
    const std::shared_ptr<Storage>& storage = leaf.tensor().storage();
    return {leaf.origin().object.use_count(), storage.use_count(), storage->memory().use_count()};
  }

  Counts counts_;
  ObjectSnapshot tensor_, storage_;
  Snapshot<kMostTensorBytes> tensor_record_;
  Snapshot<kStorageBytes> storage_record_;
  Snapshot<kVersionBytes> version_record_;
};

Leaf probe() {
  Leaf leaf(Tensor::zeros({2, 2}, DType::float32), {.kind = static_cast<std::uint8_t>(Kind::torch)});
  object_of(leaf);
  return leaf;
}

// The record ends with the flags, of which one says that the values are negated. No word beyond it is read.
std::size_t find_record_bytes() {
  const nb::object tensor = give_object(probe());
  const nb::object set_negated = torch().module.attr("_C").attr("_set_neg");
  for (std::size_t offset = 0; offset < kMostTensorBytes; offset += kWord) {
    const Snapshot<kWord> word(record_of(tensor) + offset);
    call_out(set_negated, tensor, nb::bool_(offset / kWord % 2 == 0));
    if (!word.holds()) return offset + kWord;
  }
  return 0;
}

// It is the word that a tensor shares with one that has only its version, and not with a stranger.
std::size_t find_version_offset(nb::handle changes) {
  // The sizes come after these, and their unused words may hold anything.
  constexpr std::size_t kPointers = 7;
  const nb::object tensor = give_object(probe()), stranger = give_object(probe());
  const nb::object sharer = call_out(nb::getattr(changes, "share_only_the_version"), tensor);
  for (std::size_t offset = 2 * kWord; offset < kPointers * kWord; offset += kWord) {
    const void* const word = word_at(record_of(tensor) + offset);
    if (word != nullptr && word == word_at(record_of(sharer) + offset) &&
        word != word_at(record_of(stranger) + offset))
      return offset;
  }
  return 0;
}

// Its size is 0 unless the check is seen to notice each kind of change.
RecordLayout proven_layout(nb::handle changes) {
  for (const char* name : {"Tensor", "UntypedStorage"}) {
    if (nb::cast<std::size_t>(torch().module.attr(name).attr("__basicsize__")) > kMostObjectBytes) return {};
  }
  const RecordLayout layout{find_record_bytes(), find_version_offset(changes)};
  if (layout.nbytes == 0 || layout.version_offset == 0) return {};
  for (const nb::handle change : changes.attr("CHANGES")) {
    const Leaf leaf = probe();
    const Check is_untouched(leaf, layout);
    if (!is_untouched(leaf)) return {};
    const nb::object kept = call_out(change, held(leaf.origin().object));
    if (is_untouched(leaf)) return {};
  }
  return layout;
}

// No guarded static, because the trial lets other threads in, which would then wait while holding the GIL.
std::optional<RecordLayout> known_layout;

const RecordLayout& record_layout() {
  if (!known_layout) {
    const nb::object changes = nb::module_::import_("batchtree._loader.tensor_changes");
    const nb::object trial = nb::cpp_function([changes] { known_layout = proven_layout(changes); });
    call_out(nb::getattr(changes, "run_unobserved"), trial);
    if (!known_layout) known_layout.emplace();
  }
  return *known_layout;
}

// A mode could hold the tensor while its counts are first noted.
bool is_observed() { return is_tracing() || to_int64(call_out(torch().function_mode_count)) > 0; }

}  // namespace

IsUntouched keep_torch_tensor(Leaf& leaf) {
  if (leaf.tensor().rank() > kMostAxes || !is_last_use(leaf.tensor()) || is_observed()) return {};
  const RecordLayout layout = record_layout();
  if (layout.nbytes == 0) return {};
  leaf.origin().kind = static_cast<std::uint8_t>(Kind::torch);
  object_of(leaf);
  return Check(leaf, layout);
}

void list_own_references(const Leaf& kept, std::vector<nb::handle>& references) {
  if (kept.origin().object.use_count() == 1) references.push_back(held(kept.origin().object));
  if (kept.tensor().storage().use_count() == 1) references.push_back(owner_tensor(kept.tensor()));
}

}  // namespace batchtree::python
