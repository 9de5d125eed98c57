#include "loader/sieve.h"

#include <algorithm>
#include <utility>

#include "batchtree/core/error.h"

namespace batchtree {
namespace {

void warn_of_skipped(const std::string& fault) { warn("DataLoader: skipped a row: " + fault); }

}  // namespace

Sieve::Sieve(const Turn& turn, std::int64_t rows, std::vector<std::string> faults)
    : rows_(rows), is_void_(turn.is_void()), gaps_(turn.gaps), faults_(std::move(faults)) {
  std::ranges::for_each(turn.faults, warn_of_skipped);
}

bool Sieve::is_empty() const {
  return is_void_ || (!faults_.empty() && std::ranges::none_of(faults_, &std::string::empty));
}

std::optional<Rows> Sieve::sift() {
  if (std::ranges::all_of(faults_, &std::string::empty)) return std::nullopt;
  std::vector<std::int64_t> sound, kept, gaps = gaps_;
  for (std::int64_t row = 0; row < rows_; ++row) {
    if (faults_[row].empty()) {
      sound.push_back(row);
      kept.push_back(kept_.empty() ? row : kept_[row]);
    } else {
      gaps.push_back(place_among(gaps_, row));
      warn_of_skipped(faults_[row]);
    }
  }
  std::ranges::sort(gaps);
  gaps_ = std::move(gaps);
  kept_ = std::move(kept);
  faults_.assign(sound.size(), "");
  is_void_ = sound.empty();
  return Rows(sound, std::exchange(rows_, std::ssize(sound)));
}

}  // namespace batchtree
