#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cuda/gpu.h"
#include "backends/cuda/row_program.h"

namespace batchtree::cuda {

/// Reserves `count` items of `each` bytes at the end of a buffer of `nbytes`, and returns their offset, which
/// is aligned for any access.
std::int64_t reserve(std::int64_t& nbytes, std::int64_t count, std::int64_t each);

/// The fields of a batch on their way to a device: one copy, and one launch of each kernel that they need.
/// One thread may fill it, and others send and unpack it later. It may be dropped at any point.
class Shipment {
 public:
  struct Item {
    /// The program must last until the shipment has been unpacked and checked.
    const RowProgram* program;
    std::int64_t rows;
    Draws draws{};
    /// Whether the rows travel in the parcel. Otherwise they are on the device, and only their starts do.
    bool carries_rows = false;
  };

  /// Where an item goes, and the stream that is to use it there.
  struct Address {
    std::byte* out;
    Stream stream = kDefaultStream;
    /// For rows on the device: what their starts count from, and the stream that reads and writes them.
    const std::byte* source = nullptr;
    Stream source_stream = kDefaultStream;
  };

  Shipment(const Gpu& gpu, const std::vector<Item>& items);

  std::int64_t nbytes() const { return nbytes_; }

  /// Returns where to write the rows of an item that carries them, contiguous and unpacked.
  std::byte* rows(std::size_t item) const { return pinned_->data + slots_[item].payload; }
  /// Records the row starts of an item whose rows are already on the device. `rows.data` is not read.
  void locate_rows(std::size_t item, const RowSource& rows);

  /// Takes memory on the device, for which it may have to wait, and queues the copy.
  void send();

  /// Queues the programs, each on its address's stream and after the copy. There is an address for each item.
  void unpack(std::span<const Address> addresses) const;

  /// After `unpack`, throws `ShapeError` for a value that the item's program refused. If there could be one,
  /// it waits for the program.
  void check(std::size_t item) const;

 private:
  /// An item, and the offsets of its parts in the parcel.
  struct Slot {
    Item item;
    std::int64_t fault, program, boxes, payload;
    /// The bitwise OR of the item's row starts, which shows their alignment.
    std::int64_t start_bits = 0;
  };

  RowsJob job_for(const Slot& slot, const Address& address) const;
  /// Makes `stream` wait for the parcel's last use, and what `work` queues there its new last use.
  template <class Work>
  void continue_on(Stream stream, const Work& work) const;

  const Gpu* gpu_;
  std::vector<Slot> slots_;
  std::int64_t nbytes_ = 0;
  std::shared_ptr<const Parcel> pinned_, parcel_;
};

}  // namespace batchtree::cuda
