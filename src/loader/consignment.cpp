#include "loader/consignment.h"

#include <new>
#include <utility>

#include "core/host.h"

namespace batchtree {

Consignment::Consignment(const cuda::Gpu* gpu, const Courier* courier, std::vector<Item> items,
                         std::int64_t rows, Draws draws)
    : items_(std::move(items)), courier_(courier) {
  if (courier_ == nullptr) {
    std::vector<cuda::Shipment::Item> shipped;
    shipped.reserve(items_.size());
    for (const Item& item : items_) shipped.push_back({&item.ops->program(), rows, draws, item.carries_rows});
    nbytes_ = shipment_.emplace(*gpu, shipped).nbytes();
    return;
  }
  for (const Item& item : items_) {
    const PlannedOps& planned = item.ops->planned();
    contents_.push_back({cuda::reserve(nbytes_, rows, item.ops->program().source_bytes()),
                         Shape{rows}.followed_by(planned.row_shape), planned.dtype, planned.format});
  }
  crate_ = courier_->crate(nbytes_);
}

std::byte* Consignment::rows(std::size_t item) const {
  return shipment_ ? shipment_->rows(item) : crate_.data + contents_[item].offset;
}

void Consignment::send_if_small() {
  if (!shipment_ || nbytes_ > cuda::Parcel::kSmallBytes) return;
  try {
    shipment_->send();
    is_sent_ = true;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
    // There may be room by the time that the batch is asked for.
  }
}

void Consignment::send() {
  if (is_sent_) return;
  shipment_ ? outside_host([this] { shipment_->send(); }) : courier_->send(crate_);
  is_sent_ = true;
}

}  // namespace batchtree
