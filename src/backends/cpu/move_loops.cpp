#include "backends/cpu/move_loops.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/move_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A call to memcpy costs more than a short copy, so each class of sizes has its own inline mover.

template <int kBytes>
struct Exactly {
  static constexpr bool kFitsLine = true;
  static HWY_INLINE void move(const std::byte* from, std::byte* to, std::int64_t /*nbytes*/ = kBytes) {
    if constexpr (kBytes > 32) {
      for (int at = 0; at < kBytes; at += 32) Exactly<32>::move(from + at, to + at);
    } else if constexpr (kBytes >= 16 && kBytes <= HWY_MAX_BYTES && HWY_TARGET != HWY_SCALAR) {
      const hn::CappedTag<std::uint8_t, kBytes> d;
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(from)), d,
                 reinterpret_cast<std::uint8_t*>(to));
    } else {
      std::memcpy(to, from, kBytes);
    }
  }
};

// It moves from kHead to kHead + kTail bytes, as two moves that may overlap.
template <int kHead, int kTail = kHead>
struct HeadAndTail {
  static constexpr bool kFitsLine = kHead + kTail <= kCacheLine;
  static HWY_INLINE void move(const std::byte* from, std::byte* to, std::int64_t nbytes) {
    Exactly<kHead>::move(from, to);
    Exactly<kTail>::move(from + nbytes - kTail, to + nbytes - kTail);
  }
};

struct InBlocks {
  static constexpr bool kFitsLine = false;
  static HWY_INLINE void move(const std::byte* from, std::byte* to, std::int64_t nbytes) {
    for (std::int64_t at = 0; at < nbytes - 32; at += 32) Exactly<32>::move(from + at, to + at);
    Exactly<32>::move(from + nbytes - 32, to + nbytes - 32);
  }
};

struct ByLibrary {
  static constexpr bool kFitsLine = false;
  static HWY_INLINE void move(const std::byte* from, std::byte* to, std::int64_t nbytes) {
    std::memcpy(to, from, nbytes);
  }
};

template <template <class> class Loop>
HWY_INLINE auto for_size(std::int64_t nbytes) {
  if (nbytes > 1024 || nbytes == 0) return &Loop<ByLibrary>::run;
  if (nbytes > 128) return &Loop<InBlocks>::run;
  if (nbytes > 80) return &Loop<HeadAndTail<64>>::run;
  if (nbytes > 64) return &Loop<HeadAndTail<64, 16>>::run;
  if (nbytes >= 32) return &Loop<HeadAndTail<32>>::run;
  if (nbytes >= 16) return &Loop<HeadAndTail<16>>::run;
  if (nbytes > 8) return &Loop<HeadAndTail<8>>::run;
  if (nbytes == 8) return &Loop<Exactly<8>>::run;
  if (nbytes > 4) return &Loop<HeadAndTail<4>>::run;
  if (nbytes == 4) return &Loop<Exactly<4>>::run;
  if (nbytes > 1) return &Loop<HeadAndTail<2>>::run;
  return &Loop<Exactly<1>>::run;
}

template <class Mover>
struct Gather {
  static void run(const RowSource& rows, std::int64_t first, std::int64_t count, std::int64_t row_bytes,
                  std::byte* out) {
    // Past its first lines, the processor's own prefetcher follows a long row.
    const std::int64_t wanted = std::min<std::int64_t>(row_bytes, 1024);
    // Local copies, because stores of bytes could alias the caller's.
    const std::byte* const data = rows.data + rows.offset;
    const std::int64_t* const indices = rows.indices.data();
    const std::int64_t stride = rows.stride;
    // Every request waits for its page to be looked up, so the last byte is asked for only if it can lie in a
    // line of its own.
    const std::uintptr_t unit = std::bit_ceil(static_cast<std::uintptr_t>(std::min(wanted, kCacheLine)));
    const bool straddles = ((reinterpret_cast<std::uintptr_t>(data) | stride) & (unit - 1)) != 0;
    const auto ask = [wanted, straddles](const std::byte* row) {
      __builtin_prefetch(row);
      for (std::int64_t at = kCacheLine; !Mover::kFitsLine && at < wanted; at += kCacheLine)
        __builtin_prefetch(row + at);
      if (straddles) __builtin_prefetch(row + wanted - 1);
      keep_prefetches();
    };
    const std::int64_t ahead = std::min(row_bytes <= 128   ? std::int64_t{32}
                                        : row_bytes <= 512 ? 8
                                                           : 3,
                                        rows.size());
    for (std::int64_t i = 0; first == 0 && !rows.is_prefetched && i < ahead; ++i)
      ask(data + indices[i] * stride);
    const std::int64_t end = first + count;
    const std::int64_t last_ask = rows.is_prefetched ? 0 : std::min(end, rows.size() - ahead);
    std::int64_t i = first;
    for (; i < last_ask; ++i, out += row_bytes) {
      ask(data + indices[i + ahead] * stride);
      Mover::move(data + indices[i] * stride, out, row_bytes);
    }
    for (; i < end; ++i, out += row_bytes) Mover::move(data + indices[i] * stride, out, row_bytes);
  }
};

template <class Mover>
struct Copy {
  static void run(const Lines& lines) {
    auto [from, from_stride, to, to_stride, count, nbytes] = lines;
    for (std::int64_t i = 0; i < count; ++i) Mover::move(from + i * from_stride, to + i * to_stride, nbytes);
  }
};

void copy_lines(const Lines& lines) { for_size<Copy>(lines.nbytes)(lines); }

#if HWY_TARGET != HWY_SCALAR
// For lines of at least 16 bytes and pixels of at most 16.
void mirror_with_shuffles(const Lines& lines, const MirrorTables& tables) {
  const hn::FixedTag<std::uint8_t, 16> d;
  const auto body = hn::LoadU(d, tables.body.data());
  const auto last_pixels = hn::LoadU(d, tables.last_pixels.data());
  const auto last_partial_pixel = hn::LoadU(d, tables.last_partial_pixel.data());
  const std::int64_t step = tables.whole_bytes;
  const std::int64_t partial_at = step == 16 ? 0 : step + tables.pixel_bytes - 16;
  const auto [from, from_stride, to, to_stride, count, nbytes] = lines;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto* in = reinterpret_cast<const std::uint8_t*>(from + i * from_stride);
    auto* out = reinterpret_cast<std::uint8_t*>(to + i * to_stride);
    // Each store ends in a partial pixel of junk, which the next one overwrites.
    for (std::int64_t at = 0; at < nbytes - 16; at += step) {
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(d, in + nbytes - 16 - at), body), d, out + at);
    }
    const auto last = hn::Or(hn::TableLookupBytesOr0(hn::LoadU(d, in), last_pixels),
                             hn::TableLookupBytesOr0(hn::LoadU(d, in + partial_at), last_partial_pixel));
    hn::StoreU(last, d, out + nbytes - 16);
  }
}
#endif

void mirror_lines(const Lines& lines, const MirrorTables& tables) {
  const std::int64_t pixel = tables.pixel_bytes;
#if HWY_TARGET != HWY_SCALAR
  if (lines.nbytes >= 16 && pixel <= 16) {
    mirror_with_shuffles(lines, tables);
    return;
  }
#endif
  const auto copy = for_size<Copy>(pixel);
  for (std::int64_t i = 0; i < lines.count; ++i) {
    copy({.from = lines.from + i * lines.from_stride + lines.nbytes - pixel,
          .from_stride = -pixel,
          .to = lines.to + i * lines.to_stride,
          .to_stride = pixel,
          .count = lines.nbytes / pixel,
          .nbytes = pixel});
  }
}

GatherLoop gather_loop(std::int64_t row_bytes) { return for_size<Gather>(row_bytes); }
CopyLoop copy_loop() { return copy_lines; }
MirrorLoop mirror_loop() { return mirror_lines; }

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(gather_loop);
HWY_EXPORT(copy_loop);
HWY_EXPORT(mirror_loop);

GatherLoop select_gather(std::int64_t row_bytes) { return HWY_DYNAMIC_DISPATCH(gather_loop)(row_bytes); }
CopyLoop select_copy() { return HWY_DYNAMIC_DISPATCH(copy_loop)(); }
MirrorLoop select_mirror() { return HWY_DYNAMIC_DISPATCH(mirror_loop)(); }

MirrorTables::MirrorTables(std::int64_t pixel_size)
    : pixel_bytes(pixel_size), whole_bytes(16 / pixel_size * pixel_size) {
  if (whole_bytes == 0) return;
  constexpr std::uint8_t kZero = 0x80;
  const std::int64_t spare = 16 - whole_bytes;
  last_pixels.fill(kZero);
  last_partial_pixel.fill(kZero);
  for (std::int64_t at = 0; at < whole_bytes; ++at) {
    const std::int64_t mirrored = whole_bytes - (at / pixel_size + 1) * pixel_size + at % pixel_size;
    body[at] = static_cast<std::uint8_t>(spare + mirrored);
    last_pixels[spare + at] = static_cast<std::uint8_t>(mirrored);
  }
  for (std::int64_t at = 0; at < spare; ++at)
    last_partial_pixel[at] = static_cast<std::uint8_t>(whole_bytes + at);
}

}  // namespace batchtree::cpu
#endif
