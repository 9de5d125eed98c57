// Asking torch about each thing that can happen to a tensor takes as long as making a new one. So the bytes
// of the Python objects, and of torch's own records of the tensor and its storage, are compared with a copy.
// They hold the counts of references, the class, the layout, the address, and the place of any gradient or
// hook.
#include "bindings/loader/untouched.h"

#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#include "bindings/arrays/leaves.h"
#include "bindings/arrays/torch_arrays.h"

namespace batchtree::python {
namespace {

using Word = std::uint64_t;

constexpr std::size_t kMostObjectWords = 12;
constexpr std::size_t kMostTensorWords = 32;
// A storage's record begins with its table of methods, its counts and its address.
constexpr std::size_t kStorageWords = 4;
// torch keeps the sizes of more axes than this outside the record.
constexpr int kMostAxes = 5;

const std::byte* record_of(nb::handle object) {
  return static_cast<const std::byte*>(PyLong_AsVoidPtr(nb::getattr(object, "_cdata").ptr()));
}

/// What Python and torch hold about a tensor or a storage at one moment.
template <std::size_t kMostRecordWords>
class Snapshot {
 public:
  Snapshot(nb::handle object, std::size_t record_words)
      : object_(object.ptr()),
        record_(record_of(object)),
        object_bytes_(Py_TYPE(object_)->tp_basicsize),
        record_bytes_(record_words * sizeof(Word)) {
    std::memcpy(object_copy_.data(), object_, object_bytes_);
    std::memcpy(record_copy_.data(), record_, record_bytes_);
  }

  // The object is compared first. It has the address of the record, which `swap_tensors` may have replaced.
  bool holds() const {
    if (std::memcmp(object_copy_.data(), static_cast<const void*>(object_), object_bytes_) != 0 ||
        std::memcmp(record_copy_.data(), record_, record_bytes_) != 0 ||
        *PyObject_GET_WEAKREFS_LISTPTR(object_) != nullptr)
      return false;
    const nb::object attributes = nb::steal(PyObject_GenericGetDict(object_, nullptr));
    if (!attributes) throw nb::python_error();
    return PyDict_GET_SIZE(attributes.ptr()) == 0;
  }

 private:
  PyObject* object_;
  const std::byte* record_;
  std::size_t object_bytes_, record_bytes_;
  std::array<Word, kMostObjectWords> object_copy_{};
  std::array<Word, kMostRecordWords> record_copy_{};
};

class Check {
 public:
  /// `leaf` has its tensor, and nothing else refers to either.
  Check(const Leaf& leaf, std::size_t tensor_words)
      : counts_(counts_of(leaf)),
        tensor_(owner_tensor(leaf.tensor()), tensor_words),
        storage_(owner_storage(leaf.tensor()), kStorageWords) {}

  bool operator()(const Leaf& leaf) const {
    if (counts_of(leaf) != counts_ || !tensor_.holds() || !storage_.holds()) return false;
    // One of torch's threads may have been the last to read the memory.
    std::atomic_thread_fence(std::memory_order_acquire);
    return to_int64(read(torch().version, held(leaf.origin().object))) == 0;
  }

 private:
  using Counts = std::array<long, 3>;

  static Counts counts_of(const Leaf& leaf) {
    const std::shared_ptr<Storage>& storage = leaf.tensor().storage();
    return {leaf.origin().object.use_count(), storage.use_count(), storage->memory().use_count()};
  }

  Counts counts_;
  Snapshot<kMostTensorWords> tensor_;
  Snapshot<kStorageWords> storage_;
};

Leaf probe() {
  Leaf leaf(Tensor::zeros({2, 2}, DType::float32), {.kind = static_cast<std::uint8_t>(Kind::torch)});
  object_of(leaf);
  return leaf;
}

// The record ends with the flags, of which one says that the values are negated. No word beyond it is read.
std::size_t words_up_to_flags() {
  const Leaf leaf = probe();
  const nb::handle tensor = held(leaf.origin().object);
  const nb::object set_negated = torch().module.attr("_C").attr("_set_neg");
  for (std::size_t word = 0; word < kMostTensorWords; ++word) {
    Word before = 0;
    const std::byte* const place = record_of(tensor) + word * sizeof(Word);
    std::memcpy(&before, place, sizeof(Word));
    call_out(set_negated, tensor, nb::bool_(word % 2 == 0));
    if (std::memcmp(&before, place, sizeof(Word)) != 0) return word + 1;
  }
  return 0;
}

// It is 0 unless the check is seen to notice each kind of change, on the torch that is installed.
std::size_t proven_tensor_words() {
  for (const char* name : {"Tensor", "UntypedStorage"}) {
    const auto nbytes = nb::cast<std::size_t>(torch().module.attr(name).attr("__basicsize__"));
    if (nbytes > kMostObjectWords * sizeof(Word)) return 0;
  }
  const std::size_t words = words_up_to_flags();
  if (words == 0) return 0;
  for (const nb::handle change : nb::module_::import_("batchtree._loader.tensor_changes").attr("CHANGES")) {
    const Leaf leaf = probe();
    const Check is_untouched(leaf, words);
    if (!is_untouched(leaf)) return 0;
    const nb::object kept = call_out(change, held(leaf.origin().object));
    if (is_untouched(leaf)) return 0;
  }
  return words;
}

// No guarded static, because torch may let another thread in, which would then wait while holding the GIL.
std::optional<std::size_t> known_tensor_words;

}  // namespace

IsUntouched keep_torch_tensor(Leaf& leaf) {
  if (leaf.tensor().rank() > kMostAxes || !is_last_use(leaf.tensor()) || is_tracing()) return {};
  if (!known_tensor_words) {
    const DefaultAutogradMode mode;
    known_tensor_words = proven_tensor_words();
  }
  if (*known_tensor_words == 0) return {};
  leaf.origin().kind = static_cast<std::uint8_t>(Kind::torch);
  object_of(leaf);
  return Check(leaf, *known_tensor_words);
}

}  // namespace batchtree::python
