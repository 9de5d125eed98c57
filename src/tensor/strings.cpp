#include <unordered_map>

#include "batchtree/core/string_table.h"
#include "batchtree/tensor/tensor.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

std::span<std::int64_t> entries_in(const Storage& storage) {
  return {reinterpret_cast<std::int64_t*>(storage.data()), storage.nbytes() / sizeof(std::int64_t)};
}

std::string_view text_of(const StringTable* table, std::int64_t entry) {
  if (entry == 0) return "";
  if (table == nullptr || entry < 0 || entry >= table->size())
    fail<DTypeError>("the storage does not hold strings");
  return table->at(entry);
}

// Rewrites `entries` of `from` as entries added to `to`, each once.
void move_entries(std::span<std::int64_t> entries, const StringTable* from, StringTable& to) {
  std::unordered_map<std::int64_t, std::int64_t> moved{{0, 0}};
  for (std::int64_t& entry : entries) {
    const auto [place, is_new] = moved.try_emplace(entry);
    if (is_new) place->second = to.add(text_of(from, entry));
    entry = place->second;
  }
}

}  // namespace

Tensor Tensor::from_strings(const std::vector<std::string>& strings) {
  Tensor result = empty({std::ssize(strings)}, DType::string);
  const auto table = result.storage_->strings() = std::make_shared<StringTable>();
  std::ranges::transform(strings, entries_in(*result.storage_).begin(),
                         [&](std::string_view text) { return table->add(text); });
  return result;
}

std::vector<std::string> Tensor::strings() const {
  if (dtype_ != DType::string) fail<DTypeError>("strings: the tensor holds {}", name(dtype_));
  const Tensor own = clone();
  const StringTable* table = storage_->strings().get();
  std::vector<std::string> texts;
  texts.reserve(numel());
  for (const std::int64_t entry : entries_in(*own.storage_)) texts.emplace_back(text_of(table, entry));
  return texts;
}

Tensor with_strings_of(const Tensor& source, Tensor copy) {
  if (source.dtype() == DType::string) copy.storage()->strings() = source.storage()->strings();
  return copy;
}

Tensor in_table_of(const Tensor& target, const Tensor& source) {
  std::shared_ptr<StringTable>& table = target.storage()->strings();
  if (table == source.storage()->strings()) return source;
  Tensor renumbered = source.clone();
  const std::span<std::int64_t> entries = entries_in(*target.storage());
  // A table that others read is never changed, and one that is mostly overwritten text is dropped.
  if (table.use_count() != 1 || table->size() > 2 * std::ssize(entries) + 16) {
    auto own = std::make_shared<StringTable>();
    // The entries are rewritten in a copy, so that running out of memory leaves the target whole.
    std::vector<std::int64_t> kept(entries.begin(), entries.end());
    move_entries(kept, table.get(), *own);
    std::ranges::copy(kept, entries.begin());
    table = std::move(own);
  }
  move_entries(entries_in(*renumbered.storage()), source.storage()->strings().get(), *table);
  return renumbered;
}

}  // namespace batchtree
