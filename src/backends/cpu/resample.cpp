#include "backends/cpu/resample.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/memory.h"
#include "backends/cpu/transpose_loops.h"

namespace batchtree::cpu {
namespace {

// This many lines are resized at a time, so that the intermediate results stay in cache.
constexpr std::int64_t kStripLines = 32;

// Only whole lines are ever blended, which suits vectors whatever the scale and the channels. Columns become
// lines by a transpose, and the transpose back also parts the channels.
class Resampler {
 public:
  Resampler(const Resampling& job, const AxisTaps& down, const AxisTaps& across, const BufferPool& pool)
      : job_(job),
        down_(down),
        across_(across),
        size_(item_size(job.dtype)),
        in_line_((across.end() - across.begin()) * job.channels),
        width_(std::ssize(across.taps())),
        lines_(job.across_first ? down.end() - down.begin() : std::ssize(down.taps())),
        transpose_(select_transpose(size_)),
        weigh_lines_(down.only_picks() ? nullptr : select_blend(job.dtype)) {
    const auto bytes_for = [&](std::int64_t elements) {
      return (elements * size_ + kCacheLine - 1) / kCacheLine * kCacheLine;
    };
    const std::int64_t turned = bytes_for(kStripLines * in_line_);
    const std::int64_t blended = bytes_for(kStripLines * width_ * job.channels);
    const std::int64_t between = job.across_first ? bytes_for(lines_ * width_ * job.channels) : turned;
    scratch_ = pool.take(
        static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(turned + blended + between))));
    turned_ = static_cast<std::byte*>(scratch_.get());
    blended_ = turned_ + turned;
    between_ = blended_ + blended;
  }

  void across_then_down() const {
    const std::int64_t plane = lines_ * width_;
    for_each_strip([&](std::int64_t y, std::int64_t lines) {
      change_width(job_.from + y * job_.from_line * size_, job_.from_line, lines,
                   between_ + y * width_ * size_, width_, plane);
    });
    for (std::int64_t channel = 0; channel < job_.channels; ++channel) {
      blend({between_ + channel * plane * size_, width_, down_.begin(),
             job_.to + channel * job_.to_plane * size_, job_.to_line, width_, down_.taps()});
    }
  }

  void down_then_across() const {
    for_each_strip([&](std::int64_t y, std::int64_t lines) {
      blend({job_.from, job_.from_line, down_.begin(), between_, in_line_, in_line_,
             down_.taps().subspan(y, lines)});
      change_width(between_, in_line_, lines, job_.to + y * job_.to_line * size_, job_.to_line,
                   job_.to_plane);
    });
  }

 private:
  // A short last strip starts early, by as little as gives whole vectors.
  template <class Work>
  void for_each_strip(const Work& work) const {
    const std::int64_t least = size_ * job_.channels == 1 ? kStripLines : kStripLines / 2;
    for (std::int64_t y = 0; y < lines_; y += kStripLines) {
      const std::int64_t lines = std::min(lines_ - y <= least ? least : kStripLines, lines_);
      work(std::min(y, lines_ - lines), lines);
    }
  }

  void blend(const Blend& lines) const {
    if (weigh_lines_ != nullptr) {
      weigh_lines_(lines);
      return;
    }
    std::byte* to = lines.to;
    for (const Tap& tap : lines.taps) {
      std::memcpy(to, lines.from + (tap.first - lines.origin) * lines.from_stride * size_,
                  lines.width * size_);
      to += lines.to_stride * size_;
    }
  }

  void change_width(const std::byte* from, std::int64_t from_line, std::int64_t lines, std::byte* to,
                    std::int64_t to_line, std::int64_t to_plane) const {
    const std::int64_t column = job_.channels * lines;
    transpose_({from, from_line, turned_, lines, lines, in_line_});
    blend({turned_, column, across_.begin(), blended_, column, column, across_.taps()});
    for (std::int64_t channel = 0; channel < job_.channels; ++channel) {
      transpose_({blended_ + channel * lines * size_, column, to + channel * to_plane * size_, to_line,
                  width_, lines});
    }
  }

  const Resampling& job_;
  const AxisTaps& down_;
  const AxisTaps& across_;
  std::int64_t size_, in_line_, width_;
  /// How many lines have their width changed.
  std::int64_t lines_;
  TransposeLoop transpose_;
  BlendLoop weigh_lines_;
  std::shared_ptr<void> scratch_;
  /// These hold a strip's columns before and after blending, and the image between its two changes of size.
  std::byte *turned_ = nullptr, *blended_ = nullptr, *between_ = nullptr;
};

}  // namespace

void resample(const Resampling& job, const AxisTaps& down, const AxisTaps& across,
              const BufferPool& scratch) {
  const Resampler resampler(job, down, across, scratch);
  job.across_first ? resampler.across_then_down() : resampler.down_then_across();
}

}  // namespace batchtree::cpu
