#include <algorithm>
#include <cstdio>
#include <exception>
#include <optional>

#include "batchtree/dict/ragged.h"
#include "batchtree/dict/shapes.h"
#include "batchtree/io/sharded.h"
#include "dict/schema.h"
#include "io/base/document.h"
#include "io/base/strings.h"
#include "io/sharded/shard_folder.h"

namespace batchtree {
namespace {

namespace fs = std::filesystem;

// Each piece that is held costs some hundred bytes for each field, so this many small batches are joined into
// one.
constexpr std::size_t kMostLoosePieces = 256;
constexpr std::int64_t kFilesAtOnce = 16;

std::int64_t stored_size(const TensorDict& rows) {
  std::int64_t size = 0;
  for (const Leaf& leaf : rows.leaves()) {
    if (const Ragged* ragged = ragged_in(leaf)) {
      size += ragged->values().nbytes() + bytes_for(DType::int64, ragged->size());
      continue;
    }
    const Tensor& tensor = leaf.tensor();
    size += tensor.nbytes();
    if (tensor.dtype() == DType::string) size += io::join_strings(tensor).bytes.numel();
  }
  return size;
}

/// How many rows from `first` on take at most `room`. Ragged rows may be of any size, so no average will do.
std::int64_t rows_within(const TensorDict& batch, std::int64_t first, std::int64_t room) {
  const auto fit = [&](std::int64_t count) {
    return count <= batch.length() - first && stored_size(batch.slice({first, first + count})) <= room;
  };
  std::int64_t count = 0, step = 1;
  for (; fit(count + step); step *= 2) count += step;
  for (step /= 2; step > 0; step /= 2) count += fit(count + step) ? step : 0;
  return count;
}

/// A copy that shares nothing with `rows`, not even the text of other rows.
TensorDict own_copy(const TensorDict& rows) {
  return rows.map_leaves(0, {}, [](const Leaf& leaf) -> Leaf {
    if (ragged_in(leaf) != nullptr) return leaf.clone();
    const Tensor& tensor = leaf.tensor();
    return leaf.derived(
        Tensor::empty(tensor.shape(), tensor.dtype()).copy_(tensor).with_format(tensor.axes_format()));
  });
}

/// A string for each row becomes ragged, since that can be mapped and a tensor of strings cannot.
Leaf for_shard(const Leaf& leaf) {
  Leaf plain = io::storable(leaf);
  if (plain.guest() != nullptr || plain.dtype() != DType::string || plain.shape().size() != 1) return plain;
  return Ragged::from_strings(plain.tensor().strings());
}

bool lists_files(const Leaf& leaf) {
  return ragged_in(leaf) != nullptr && ragged_in(leaf)->content() == Ragged::Content::files;
}

TensorDict with_files_read(const TensorDict& rows) {
  return rows.map_leaves(
      0, {}, [](const Leaf& leaf) { return lists_files(leaf) ? ragged_in(leaf)->loaded() : leaf; });
}

}  // namespace

class DatasetWriter::State {
 public:
  State(const fs::path& folder, const WriterOptions& options)
      : files_(folder, options.metadata), path_(folder), shard_bytes_(options.shard_bytes) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    // There is no warning while an exception is on its way, or in a forked child, which has only a copy of
    // the writer.
    if (is_ending || !model_ || std::uncaught_exceptions() > 0 || !files_.is_in_its_process()) return;
    const std::string message = fmt::format(
        "DatasetWriter: the writer of {:?} was never closed, so its rows are discarded; call close()",
        path_.string());
    try {
      warn(message);
    } catch (...) {
      // The handler turns warnings into errors, which cannot leave a destructor.
      std::fprintf(stderr, "%s\n", message.c_str());
    }
  }

  /// Whether the writer has been told to close or to abort.
  bool is_ending = false;

  TensorDict checked(const TensorDict& batch) const {
    check_process();
    const TensorDict plain = batch.map_leaves(0, {}, for_shard);
    return arranged_like(model_.value_or(plain), plain);
  }

  void append(const TensorDict& batch) {
    if (!model_) model_ = own_copy(with_files_read(batch.slice({0, 0})));
    if (std::ranges::none_of(batch.leaves(), lists_files)) return add_rows(batch);
    for (std::int64_t row = 0; row < batch.length(); row += kFilesAtOnce)
      add_rows(with_files_read(batch.slice({row, row + kFilesAtOnce})));
  }

  void commit() {
    check_process();
    // A dataset without rows still has its fields.
    if (!files_.has_shards() && pieces_.empty()) pieces_.push_back(model_.value_or(TensorDict(Shape{0})));
    if (!pieces_.empty()) write_shard();
    io::writing(path_, [&] { files_.commit(); });
  }

 private:
  void check_process() const {
    if (!files_.is_in_its_process()) fail<ArgumentError>("it belongs to the process that made it");
  }

  void add_rows(const TensorDict& batch) {
    if (const std::int64_t size = stored_size(batch); size < shard_bytes_ - held_bytes_)
      return hold(batch, size);
    for (std::int64_t row = 0; row < batch.length();) {
      // A row that is larger than a shard has one to itself.
      const std::int64_t count = std::max<std::int64_t>(rows_within(batch, row, shard_bytes_ - held_bytes_),
                                                        pieces_.empty() ? 1 : 0);
      const TensorDict piece = batch.slice({row, row + count});
      row += count;
      if (row == batch.length() && stored_size(piece) < shard_bytes_ - held_bytes_)
        return hold(piece, stored_size(piece));
      pieces_.push_back(piece);
      write_shard();
    }
  }

  void hold(const TensorDict& piece, std::int64_t size) {
    if (piece.length() == 0) return;
    held_bytes_ += size;
    pieces_.push_back(own_copy(piece));
    if (pieces_.size() < joined_pieces_ + kMostLoosePieces) return;
    pieces_[joined_pieces_] = cat(std::span(pieces_).subspan(joined_pieces_));
    pieces_.resize(++joined_pieces_);
  }

  void write_shard() {
    const TensorDict rows =
        arranged_like(model_.value_or(pieces_[0]), pieces_.size() == 1 ? pieces_[0] : cat(pieces_));
    pieces_.clear();
    joined_pieces_ = held_bytes_ = 0;
    io::writing(path_, [&] { files_.add_shard(rows); });
  }

  io::ShardFolder files_;
  fs::path path_;
  std::int64_t shard_bytes_;
  /// The first batch, without its rows.
  std::optional<TensorDict> model_;
  /// The rows of the next shard. The first `joined_pieces_` are each made of many.
  std::vector<TensorDict> pieces_;
  std::size_t joined_pieces_ = 0;
  std::int64_t held_bytes_ = 0;
};

DatasetWriter::DatasetWriter(const fs::path& folder, const WriterOptions& options) {
  if (options.shard_bytes < 1)
    fail<ArgumentError>("DatasetWriter: expected a positive shard_bytes but got {}", options.shard_bytes);
  // Text that JSON cannot hold is refused now, rather than after the rows are written.
  with_context("DatasetWriter: metadata", [&] { io::manifest_text({.metadata = options.metadata}); });
  state_ = with_context("DatasetWriter", [&] {
    return io::writing(folder, [&] { return std::make_unique<State>(folder, options); });
  });
}

DatasetWriter::DatasetWriter(DatasetWriter&&) noexcept = default;
DatasetWriter& DatasetWriter::operator=(DatasetWriter&&) noexcept = default;
DatasetWriter::~DatasetWriter() = default;

void DatasetWriter::append(const TensorDict& batch) {
  with_context("DatasetWriter", [&] {
    if (!state_) fail<ArgumentError>("it is closed");
    const TensorDict rows = state_->checked(batch);
    try {
      state_->append(rows);
    } catch (...) {
      has_failed_ = true;
      abort();
      throw;
    }
  });
}

void DatasetWriter::close() {
  with_context("DatasetWriter", [&] {
    if (has_failed_) fail<ArgumentError>("an earlier write failed, so the folder is left as it was");
    if (const std::unique_ptr<State> state = std::move(state_)) {
      has_failed_ = state->is_ending = true;
      state->commit();
      has_failed_ = false;
    }
  });
}

void DatasetWriter::abort() noexcept {
  if (state_) state_->is_ending = true;
  state_.reset();
}

}  // namespace batchtree
