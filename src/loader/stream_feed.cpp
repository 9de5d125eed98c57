#include "loader/stream_feed.h"

#include <utility>

#include "core/fail.h"
#include "loader/field_transforms.h"
#include "loader/items.h"

namespace batchtree {

std::uint64_t fingerprint_of(std::span<const FieldInfo> fields) {
  RandomKey hash;
  for (const FieldInfo& field : fields) {
    hash = hash.named(to_string(field.key)).named(name(field.dtype)).at(field.ragged ? 1 : 0);
    for (const std::int64_t size : field.shape) hash = hash.at(size);
  }
  return hash.bits();
}

std::shared_ptr<const Finish> stream_finish(std::span<const FieldInfo> fields,
                                            std::span<const FieldTransform> transforms) {
  with_context("Stream", [&] { check_fields(fields); });
  std::vector<Key> keys;
  for (const FieldInfo& field : fields) keys.push_back(field.key);
  const std::vector<Transform> by_field = transforms_by_field(keys, transforms);
  auto finish = std::make_shared<Finish>();
  for (std::size_t i = 0; i < fields.size(); ++i)
    finish->add(keys[i], by_field[i], i, true, batch_format(axis_letters(fields[i].format)));
  return finish;
}

StreamFeed::StreamFeed(std::shared_ptr<const Stream> stream, std::span<const FieldTransform> transforms,
                       const Batching& batching, const Progress& start)
    : stream_(std::move(stream)),
      fields_(stream_->fields()),
      finish_(stream_finish(fields_, transforms)),
      cursor_(stream_->open(order_key(start.state().seed.value_or(0), start.state().epoch))),
      dealer_(batching, {.position = start.state().position, .total = stream_->length()}) {
  if (!cursor_) fail<ArgumentError>("Stream: open gave no cursor");
  const std::int64_t position = start.state().position;
  if (start.note()) {
    with_context("Stream", [&] { cursor_->restore(*std::static_pointer_cast<std::string>(start.note())); });
    items_read_ = position;
  }
  while (items_read_ < position) {
    if (!next_item())
      fail<ArgumentError>("DataLoader: cannot resume at position {} of {}", position, items_read_);
  }
}

std::optional<StreamFeed::Item> StreamFeed::next_item() {
  if (has_ended_) return std::nullopt;
  return with_context([&] { return fmt::format("Stream: item {}", items_read_); },
                      [&] {
                        std::optional<Item> item = cursor_->next();
                        has_ended_ = !item;
                        if (item) check_against_fields(*item, fields_, {});
                        if (item) ++items_read_;
                        return item;
                      });
}

std::vector<StreamFeed::Item> StreamFeed::read(std::int64_t count) {
  std::vector<Item> items;
  while (std::ssize(items) < count) {
    std::optional<Item> item = next_item();
    if (!item) break;
    for (Tensor& tensor : *item) tensor = tensor.clone();
    items.push_back(*std::move(item));
  }
  return items;
}

std::optional<Turn> StreamFeed::turn(std::int64_t /*number*/, std::int64_t /*oldest*/) {
  const auto take_note = [&]() -> Note {
    std::optional<std::string> state = cursor_->state();
    return state ? std::make_shared<std::string>(*std::move(state)) : nullptr;
  };
  try {
    auto hand =
        dealer_.next([&](std::int64_t count, std::int64_t /*position*/) { return read(count); }, take_note);
    if (!hand) return std::nullopt;
    ItemStack stack(fields_, std::ssize(hand->units));
    for (const Item& item : hand->units) stack.add(item);
    hand->turn.fields = stack.leaves();
    hand->turn.finish = finish_;
    hand->turn.collated_rows = std::ssize(hand->units);
    return std::move(hand->turn);
  } catch (...) {
    dealer_.end();
    return Turn{.error = std::current_exception()};
  }
}

}  // namespace batchtree
