#pragma once

#include <cstddef>
#include <iterator>
#include <utility>

#include "batchtree/dict/record.h"
#include "batchtree/loader/data_loader.h"

namespace batchtree {

/// A `DataLoader` over a struct of tensors, whose batches are structs of the same type.
template <Record Struct>
class RecordLoader : public DataLoader {
 public:
  class Iterator {
   public:
    using value_type = Struct;
    using difference_type = std::ptrdiff_t;

    Iterator(Struct model, DataLoader::Iterator batches)
        : model_(std::move(model)), batches_(std::move(batches)) {}

    Struct operator*() const { return with_members(model_, *batches_); }
    Iterator& operator++() {
      ++batches_;
      return *this;
    }
    void operator++(int) { ++batches_; }
    bool operator==(std::default_sentinel_t end) const noexcept { return batches_ == end; }

   private:
    Struct model_;
    DataLoader::Iterator batches_;
  };

  explicit RecordLoader(const Struct& data, LoaderOptions options = {})
      : DataLoader(to_dict(data), std::move(options)), model_(with_members(data, TensorDict())) {}

  Iterator begin() { return {model_, DataLoader::begin()}; }

 private:
  Struct model_;
};

}  // namespace batchtree
