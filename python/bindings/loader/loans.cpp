#include "bindings/loader/loans.h"

#include <unordered_map>
#include <utility>

#include "bindings/arrays/torch_arrays.h"

namespace batchtree::python {
namespace {

void* address_of(nb::handle storage) { return PyLong_AsVoidPtr(ask(torch().data_ptr, storage).ptr()); }

class MemoryLoan;

// By storage, since a second loan would borrow only the first one's alias. The GIL guards it.
std::unordered_map<PyObject*, std::weak_ptr<MemoryLoan>>& open_loans() {
  static auto* const loans = new std::unordered_map<PyObject*, std::weak_ptr<MemoryLoan>>();
  return *loans;
}

/// The user's storage swaps its memory for an alias of it. The alias holds the storage that now has the
/// memory, so the user's is safe even if the loan is never given back.
class MemoryLoan {
 public:
  explicit MemoryLoan(nb::handle storage) : storage_(nb::borrow(storage)), data_(address_of(storage)) {
    const std::int64_t nbytes = to_int64(ask(torch().nbytes, storage));
    const Tensor alias(std::make_shared<Storage>(data_, nbytes, holder_), DType::uint8, {nbytes}, {1});
    other_ = ask(torch().untyped_storage, give_to_torch(alias));
  }
  MemoryLoan(const MemoryLoan&) = delete;
  MemoryLoan& operator=(const MemoryLoan&) = delete;

  /// False if another thread has moved the storage meanwhile.
  bool take() {
    if (address_of(storage_) != data_) return false;
    call_out(torch().swap_data_ptr, storage_, other_);
    *holder_ = hold(other_);
    return true;
  }

  ~MemoryLoan() {
    if (!*holder_) return;
    open_loans().erase(storage_.ptr());
    const nb::error_scope raised_before;
    try {
      if (address_of(storage_) != data_) return;
      call_out(torch().swap_data_ptr, storage_, other_);
      holder_->reset();
    } catch (...) {
      // The storage then stays an alias, which is safe.
      return;
    }
  }

 private:
  nb::object storage_, other_;
  void* data_;
  std::shared_ptr<std::shared_ptr<void>> holder_ = std::make_shared<std::shared_ptr<void>>();
};

}  // namespace

std::shared_ptr<void> borrow_memory(nb::handle storage) {
  if (torch().swap_data_ptr.is_none()) return nullptr;
  for (;;) {
    if (const auto found = open_loans().find(storage.ptr()); found != open_loans().end())
      return found->second.lock();
    if (address_of(storage) == nullptr || is_true(ask(torch().is_shared, storage))) return nullptr;
    auto loan = std::make_shared<MemoryLoan>(storage);
    // Making the alias may have let another thread run.
    if (open_loans().contains(storage.ptr()) || !loan->take()) continue;
    open_loans()[storage.ptr()] = loan;
    return loan;
  }
}

}  // namespace batchtree::python
