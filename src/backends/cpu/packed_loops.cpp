#include "backends/cpu/packed_loops.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/packed_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {

// A signed value fills its slot in two's complement, so 3-bit values are stored as 4-bit ones.
template <int kPerByte, bool kSigned>
class Packing {
 public:
  static PackedLoops loops() { return {unpack, pack}; }

 private:
  static constexpr int kBits = 8 / kPerByte;
  static constexpr std::uint8_t kMask = (1 << kBits) - 1;
  static constexpr std::uint8_t kSign = kSigned ? 1 << (kBits - 1) : 0;

  static HWY_INLINE std::uint8_t slot_of(std::uint8_t byte, int slot) {
    return static_cast<std::uint8_t>(((byte >> (slot * kBits) & kMask) ^ kSign) - kSign);
  }

  // Splits a line into the elements before the first whole byte and the whole bytes, which the compiler
  // vectorises.
  struct Split {
    explicit Split(const PackedLine& line)
        : head(line.step == 1 ? std::min(line.count, -line.first & (kPerByte - 1)) : line.count),
          bytes((line.count - head) / kPerByte),
          start(reinterpret_cast<std::uint8_t*>(line.data) + (line.first + head) / kPerByte) {}

    std::int64_t head, bytes;
    std::uint8_t* start;
  };

  static void unpack(const PackedLine& line, std::byte* values) {
    const Split split(line);
    const std::uint8_t* HWY_RESTRICT whole = split.start;
    auto* HWY_RESTRICT out = reinterpret_cast<std::uint8_t*>(values) + split.head;
    for (std::int64_t i = 0; i < split.bytes; ++i) {
      for (int slot = 0; slot < kPerByte; ++slot) out[i * kPerByte + slot] = slot_of(whole[i], slot);
    }
    unpack_each(line, 0, split.head, values);
    unpack_each(line, split.head + split.bytes * kPerByte, line.count, values);
  }

  static void pack(const PackedLine& line, const std::byte* values) {
    const Split split(line);
    std::uint8_t* HWY_RESTRICT whole = split.start;
    const auto* HWY_RESTRICT in = reinterpret_cast<const std::uint8_t*>(values) + split.head;
    for (std::int64_t i = 0; i < split.bytes; ++i) {
      std::uint8_t byte = 0;
      for (int slot = 0; slot < kPerByte; ++slot) byte |= (in[i * kPerByte + slot] & kMask) << (slot * kBits);
      whole[i] = byte;
    }
    pack_each(line, 0, split.head, values);
    pack_each(line, split.head + split.bytes * kPerByte, line.count, values);
  }

  static void unpack_each(const PackedLine& line, std::int64_t begin, std::int64_t end, std::byte* values) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto at = static_cast<std::uint64_t>(line.first + i * line.step);
      values[i] = std::byte{slot_of(static_cast<std::uint8_t>(line.data[at / kPerByte]), at % kPerByte)};
    }
  }

  static void pack_each(const PackedLine& line, std::int64_t begin, std::int64_t end,
                        const std::byte* values) {
    for (std::int64_t i = begin; i < end; ++i) {
      const auto at = static_cast<std::uint64_t>(line.first + i * line.step);
      const auto shift = at % kPerByte * kBits;
      std::byte& byte = line.data[at / kPerByte];
      byte = (byte & ~(std::byte{kMask} << shift)) | (values[i] & std::byte{kMask}) << shift;
    }
  }
};

PackedLoops packed_loops(DType dtype) {
  const bool is_signed = is_signed_integer(dtype);
  switch (info(dtype).per_byte) {
    case 2: return is_signed ? Packing<2, true>::loops() : Packing<2, false>::loops();
    case 4: return is_signed ? Packing<4, true>::loops() : Packing<4, false>::loops();
    default: return Packing<8, false>::loops();
  }
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(packed_loops);

PackedLoops select_packed_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(packed_loops)(dtype); }

}  // namespace batchtree::cpu
#endif
