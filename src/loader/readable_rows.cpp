#include "loader/readable_rows.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/fail.h"
#include "core/host.h"
#include "core/process.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

std::vector<std::int64_t> with_stand_ins(std::vector<std::int64_t> rows,
                                         std::span<const std::string> faults) {
  const auto sound = std::ranges::find_if(faults, &std::string::empty);
  if (sound == faults.end()) throw NoRowsLeft();
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (!faults[i].empty()) rows[i] = rows[sound - faults.begin()];
  }
  return rows;
}

}  // namespace

std::optional<ChunkId> ReadableRows::only_chunk(std::int64_t row) const {
  if (!source_.has_chunks) return std::nullopt;
  const std::vector<ChunkId> chunks = chunks_under(source_, {&row, 1});
  return chunks.size() == 1 ? std::optional(chunks[0]) : std::nullopt;
}

void ReadableRows::mark_broken(std::span<const std::int64_t> rows, std::span<std::string> faults) const {
  if (!source_.has_chunks) return;
  if (const std::scoped_lock lock(fork_safe_mutex()); broken_.empty()) return;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (const ChunkId& chunk : chunks_under(source_, rows.subspan(i, 1))) {
      const std::scoped_lock lock(fork_safe_mutex());
      if (const auto found = broken_.find(chunk); found != broken_.end()) faults[i] = found->second;
    }
  }
}

BatchRows ReadableRows::operator()(const std::vector<std::int64_t>& asked, const Workplace& place) {
  if (place.faults.empty()) return {source_, asked};
  mark_broken(asked, place.faults);
  std::vector<std::int64_t> rows = with_stand_ins(asked, place.faults);
  try {
    return {source_, std::move(rows)};
  } catch (const std::exception& error) {
    if (const auto* of_host = dynamic_cast<const HostFault*>(&error); of_host != nullptr && of_host->is_fatal)
      throw;
    // Which rows are at fault shows when each is read alone.
    for (std::int64_t i = 0; i < std::ssize(asked); ++i) {
      const std::int64_t row = source_.resolve(asked[i]);
      const std::optional<ChunkId> chunk = only_chunk(row);
      const auto read_alone = [&] { return BatchRows(source_, {row}); };
      mark_broken({&row, 1}, place.faults.subspan(i, 1));
      if (!chunk) {
        place.attempt(i, [&] { with_context(fmt::format("row {}", row), read_alone); });
      } else if (!place.attempt(i, read_alone)) {
        const std::scoped_lock lock(fork_safe_mutex());
        broken_.emplace(*chunk, place.faults[i]);
      }
    }
  }
  return {source_, with_stand_ins(asked, place.faults)};
}

}  // namespace batchtree
