#include "backends/cuda/shipment.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/fail.h"

namespace batchtree::cuda {

namespace {

/// Collects fields for one kernel, and launches it whenever its arguments are full.
template <class Batch>
class Launches {
 public:
  Launches(const Gpu& gpu, Stream stream) : gpu_(gpu), stream_(stream) {}

  template <class Field>
  void add(const Field& field) {
    if (!job_) job_.emplace(std::in_place_type<Batch>);
    auto& batch = std::get<Batch>(*job_);
    batch.fields[batch.count++] = field;
    if (batch.count == BatchJob::kMostFields) flush();
  }

  void flush() {
    if (job_) gpu_.driver().launch(gpu_.index(), stream_, *job_);
    job_.reset();
  }

 private:
  const Gpu& gpu_;
  Stream stream_;
  std::optional<Job> job_;
};

}  // namespace

std::int64_t reserve(std::int64_t& nbytes, std::int64_t count, std::int64_t each) {
  constexpr std::int64_t kAlignment = 64;
  const std::int64_t end = element_count({nbytes + element_count({count, each})});
  return std::exchange(nbytes, (end + kAlignment - 1) / kAlignment * kAlignment);
}

Shipment::Shipment(const Gpu& gpu, const std::vector<Item>& items) : gpu_(&gpu) {
  slots_.reserve(items.size());
  for (const Item& item : items) {
    const RowProgram& program = *item.program;
    slots_.push_back({item, reserve(nbytes_, 1, sizeof(Fault)),
                      reserve(nbytes_, 1, std::ssize(program.bytes())),
                      reserve(nbytes_, item.rows, program.box_bytes()),
                      reserve(nbytes_, item.rows, item.carries_rows ? program.source_bytes() : 8)});
  }
  pinned_ = gpu.parcel(Memory::pinned, nbytes_);
  for (const Slot& slot : slots_) {
    const RowProgram& program = *slot.item.program;
    std::memset(pinned_->data + slot.fault, 0, sizeof(Fault));
    std::ranges::copy(program.bytes(), pinned_->data + slot.program);
    program.draw_boxes(slot.item.draws, slot.item.rows, pinned_->data + slot.boxes);
  }
}

void Shipment::locate_rows(std::size_t item, const RowSource& rows) {
  auto* starts = reinterpret_cast<std::int64_t*>(pinned_->data + slots_[item].payload);
  std::int64_t bits = 0;
  for (std::int64_t row = 0; row < rows.size(); ++row) bits |= starts[row] = rows.start(row);
  slots_[item].start_bits = bits;
}

void Shipment::send() {
  parcel_ = gpu_->parcel(Memory::device, nbytes_);
  const Driver& driver = gpu_->driver();
  driver.copy(gpu_->index(), gpu_->copy_stream(), parcel_->data, pinned_->data, nbytes_);
  driver.record(gpu_->index(), gpu_->copy_stream(), pinned_->last_use);
  driver.record(gpu_->index(), gpu_->copy_stream(), parcel_->last_use);
}

template <class Work>
void Shipment::continue_on(Stream stream, const Work& work) const {
  const Driver& driver = gpu_->driver();
  driver.wait(gpu_->index(), stream, parcel_->last_use);
  try {
    work();
  } catch (...) {
    // Part of the work may have been queued.
    driver.record(gpu_->index(), stream, parcel_->last_use);
    throw;
  }
  driver.record(gpu_->index(), stream, parcel_->last_use);
}

RowsJob Shipment::job_for(const Slot& slot, const Address& address) const {
  std::byte* const there = parcel_->data;
  const Item& item = slot.item;
  return {.elements = item.rows * item.program->result_elements(),
          .program = there + slot.program,
          .source = item.carries_rows ? there + slot.payload : address.source,
          .starts = item.carries_rows ? nullptr : reinterpret_cast<const std::int64_t*>(there + slot.payload),
          .boxes = there + slot.boxes,
          .draws = item.draws,
          .out = address.out,
          .fault = reinterpret_cast<Fault*>(there + slot.fault)};
}

void Shipment::unpack(std::span<const Address> addresses) const {
  // Nearly always there is one stream, and no source on another.
  std::vector<Stream> streams, source_streams;
  const auto add = [](std::vector<Stream>& set, Stream stream) {
    if (std::ranges::find(set, stream) == set.end()) set.push_back(stream);
  };
  for (std::size_t i = 0; i < slots_.size(); ++i) {
    add(streams, addresses[i].stream);
    if (!slots_[i].item.carries_rows && addresses[i].source_stream != addresses[i].stream)
      add(source_streams, addresses[i].source_stream);
  }
  // A source's earlier writes come before the programs, and its later ones after them.
  for (const Stream stream : source_streams) continue_on(stream, [] {});
  for (const Stream stream : streams) {
    continue_on(stream, [&] {
      Launches<TiledBatchJob> by_tiles(*gpu_, stream);
      Launches<BatchJob> by_elements(*gpu_, stream);
      for (std::size_t i = 0; i < slots_.size(); ++i) {
        const Slot& slot = slots_[i];
        const RowsJob field = job_for(slot, addresses[i]);
        if (addresses[i].stream != stream || field.elements == 0) continue;
        const auto tiled = slot.item.program->tiles().job_for(field, slot.item.rows, slot.start_bits);
        tiled ? by_tiles.add(*tiled) : by_elements.add(field);
      }
      by_tiles.flush();
      by_elements.flush();
    });
  }
  for (const Stream stream : source_streams) continue_on(stream, [] {});
}

void Shipment::check(std::size_t item) const {
  const Slot& slot = slots_[item];
  if (!slot.item.program->may_fault()) return;
  const Driver& driver = gpu_->driver();
  // Waiting here and not in the stream leaves it free for the batches that follow.
  driver.finish_event(gpu_->index(), parcel_->last_use);
  continue_on(gpu_->copy_stream(), [&] {
    driver.copy(gpu_->index(), gpu_->copy_stream(), pinned_->data + slot.fault, parcel_->data + slot.fault,
                sizeof(Fault));
  });
  driver.finish_event(gpu_->index(), parcel_->last_use);
  const auto& [label, classes] = *reinterpret_cast<const Fault*>(pinned_->data + slot.fault);
  if (classes != 0) fail<ShapeError>("OneHot: expected classes from 0 to {} but got {}", classes - 1, label);
}

}  // namespace batchtree::cuda
