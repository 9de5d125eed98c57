#include "batchtree/loader/chunks.h"
#include "core/fail.h"
#include "loader/batch_rows.h"
#include "loader/chunk_cache.h"

namespace batchtree {
namespace {

DataView view_of_chunks(std::shared_ptr<const Chunks> chunks, const ChunkOptions& options) {
  if (!chunks) fail<ArgumentError>("ChunkedDataset: the chunks are null");
  const auto cache = std::make_shared<ChunkCache>(std::move(chunks), options);
  Part part(cache->model());
  part.length = cache->rows().length();
  part.chunks = cache;
  Source source(std::move(part));
  source.has_chunks = true;
  for (const Leaf& column : source.parts[0]->columns) {
    // Strings and packed values cannot be found by their addresses alone.
    if (ragged_in(column) != nullptr) continue;
    const DType dtype = column.tensor().dtype();
    source.is_direct = source.is_direct && is_numeric(dtype) && !is_packed(dtype);
  }
  return Source::view([source = std::make_shared<const Source>(std::move(source))] { return *source; });
}

}  // namespace

ChunkedDataset::ChunkedDataset(std::shared_ptr<const Chunks> chunks, const ChunkOptions& options)
    : view_(view_of_chunks(std::move(chunks), options)) {}

TensorDict ChunkedDataset::gather(std::span<const std::int64_t> rows) const {
  return copy_of_rows(Source(view_), {rows.begin(), rows.end()});
}

}  // namespace batchtree
