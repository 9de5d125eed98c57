#include <sys/file.h>

#include <algorithm>
#include <optional>

#include "batchtree/dict/ragged.h"
#include "batchtree/dict/shapes.h"
#include "batchtree/io/sharded.h"
#include "core/process.h"
#include "io/base/atomic_file.h"
#include "io/base/strings.h"
#include "io/safetensors/safetensors.h"
#include "io/sharded/manifest.h"
#include "io/sharded/schema.h"

namespace batchtree {
namespace {

namespace fs = std::filesystem;

// Each piece that is held takes some hundred bytes for each field, which small batches would multiply.
constexpr std::size_t kMostLoosePieces = 256;
constexpr std::int64_t kFilesAtOnce = 16;

std::string shard_name(const std::string& writer, std::size_t number) {
  return fmt::format("shard-{}-{:05}.safetensors", writer, number);
}

bool is_shard_name(const std::string& name) {
  const std::string model = shard_name(std::string(16, '0'), 0);
  return std::ranges::equal(name, model, [](unsigned char letter, unsigned char wanted) {
    return wanted == '0' ? std::isxdigit(letter) != 0 : letter == wanted;
  });
}

const fs::path& made(const fs::path& folder) {
  io::writing(folder, [&] { io::make_folders(folder); });
  return folder;
}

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

/// A copy that shares nothing with `rows`, not even the text of other rows.
TensorDict own_copy(const TensorDict& rows) {
  return rows.map_leaves(0, {}, [](const Leaf& leaf) -> Leaf {
    if (ragged_in(leaf) != nullptr) return leaf.clone();
    const Tensor& tensor = leaf.tensor();
    return Tensor::empty(tensor.shape(), tensor.dtype()).copy_(tensor).with_format(tensor.axes_format());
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
      : lock_(made(folder), O_RDONLY | O_DIRECTORY, "write"),
        folder_(fs::absolute(folder)),
        shard_bytes_(options.shard_bytes),
        manifest_{.metadata = options.metadata} {
    // Any other failure is a file system without such locks.
    if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      throw FileError(fmt::format("DatasetWriter: another writer has {:?}", folder.string()),
                      std::make_error_code(std::errc::device_or_resource_busy));
    }
    // One that cannot be read may be another program's, or a later release's, and is not to be replaced.
    if (fs::exists(folder_ / io::kManifestFile)) io::read_manifest(folder_);
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    // A forked child has a copy of the writer, and leaves the parent's files and lock alone.
    if (fork_generation() != fork_generation_) return;
    if (!is_committed_) {
      for (const io::ShardEntry& shard : manifest_.shards) unlink((folder_ / shard.file).c_str());
    }
    flock(lock_, LOCK_UN);
  }

  TensorDict checked(const TensorDict& batch) const {
    check_process();
    const TensorDict plain = batch.map_leaves(0, {}, for_shard);
    return io::arranged_like(model_.value_or(plain), plain);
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
    if (manifest_.shards.empty() && pieces_.empty()) pieces_.push_back(model_.value_or(TensorDict(Shape{0})));
    if (!pieces_.empty()) write_shard();
    io::AtomicFile manifest(folder_ / io::kManifestFile);
    manifest.write(io::manifest_text(manifest_));
    // From here the manifest may be the new one, even if an error follows.
    is_committed_ = true;
    manifest.commit();
    remove_leftovers();
  }

 private:
  void check_process() const {
    if (fork_generation() != fork_generation_) fail<ArgumentError>("it belongs to the process that made it");
  }

  void add_rows(const TensorDict& batch) {
    const std::int64_t rows = batch.length();
    const std::int64_t row_bytes =
        std::max<std::int64_t>(stored_size(batch) / std::max<std::int64_t>(rows, 1), 1);
    for (std::int64_t row = 0; row < rows;) {
      const std::int64_t room = std::max<std::int64_t>((shard_bytes_ - held_bytes_) / row_bytes, 1);
      const TensorDict piece = batch.slice({row, row + std::min(room, rows - row)});
      row += piece.length();
      held_bytes_ += stored_size(piece);
      if (piece.length() == room) {
        pieces_.push_back(piece);
        write_shard();
      } else {
        hold(piece);
      }
    }
  }

  void hold(const TensorDict& piece) {
    pieces_.push_back(own_copy(piece));
    if (pieces_.size() < joined_pieces_ + kMostLoosePieces) return;
    pieces_[joined_pieces_] = cat(std::span(pieces_).subspan(joined_pieces_));
    pieces_.resize(++joined_pieces_);
  }

  void write_shard() {
    if (std::ssize(manifest_.shards) == kMaxShards)
      fail<ArgumentError>("a dataset has at most {} shards; raise shard_bytes", kMaxShards);
    const TensorDict rows =
        io::arranged_like(model_.value_or(pieces_[0]), pieces_.size() == 1 ? pieces_[0] : cat(pieces_));
    pieces_.clear();
    joined_pieces_ = held_bytes_ = 0;
    io::ShardEntry& entry = manifest_.shards.emplace_back(
        io::ShardEntry{shard_name(name_, manifest_.shards.size()), rows.length()});
    io::AtomicFile file(folder_ / entry.file);
    io::write_safetensors({rows}, [&](std::string_view bytes) {
      file.write(bytes);
      entry.add(bytes);
    });
    file.commit();
  }

  /// The shards of the dataset that was here, and what writers that were killed have left.
  void remove_leftovers() const {
    std::error_code ignored;
    for (fs::directory_iterator entry(folder_, ignored), end; entry != end; entry.increment(ignored)) {
      const std::string name = entry->path().filename().string();
      if ((is_shard_name(name) && name.find(name_) == std::string::npos) || io::is_temporary(name))
        unlink(entry->path().c_str());
    }
  }

  Descriptor lock_;
  fs::path folder_;
  std::int64_t shard_bytes_;
  std::string name_ = io::unique_name();
  std::uint64_t fork_generation_ = fork_generation();

  io::Manifest manifest_;
  bool is_committed_ = false;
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
  state_ = io::writing(folder, [&] { return std::make_unique<State>(folder, options); });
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
      has_failed_ = true;
      state->commit();
      has_failed_ = false;
    }
  });
}

void DatasetWriter::abort() noexcept { state_.reset(); }

}  // namespace batchtree
