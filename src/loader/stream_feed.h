#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batchtree/loader/stream.h"
#include "loader/dealer.h"

namespace batchtree {

/// A hash of the fields' keys, dtypes and shapes.
std::uint64_t fingerprint_of(std::span<const FieldInfo> fields);
/// Throws for fields that are not valid, and for transforms that name none of them.
std::shared_ptr<const Finish> stream_finish(std::span<const FieldInfo> fields,
                                            std::span<const FieldTransform> transforms);

/// One epoch of a stream, as turns for `Collated`. Their notes are the cursor's states, as strings.
class StreamFeed final : public Feed {
 public:
  StreamFeed(std::shared_ptr<const Stream> stream, std::span<const FieldTransform> transforms,
             const Batching& batching, const Progress& start);

  std::optional<Turn> turn(std::int64_t number, std::int64_t oldest) override;

 private:
  using Item = std::vector<Tensor>;

  std::optional<Item> next_item();
  std::vector<Item> read(std::int64_t count);

  std::shared_ptr<const Stream> stream_;
  std::vector<FieldInfo> fields_;
  std::shared_ptr<const Finish> finish_;
  std::unique_ptr<Stream::Cursor> cursor_;
  Dealer<Item> dealer_;
  std::int64_t items_read_ = 0;
  bool has_ended_ = false;
};

}  // namespace batchtree
