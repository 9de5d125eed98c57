#include "io/tar/mapped_tars.h"

#include <algorithm>

#include "batchtree/io/sharded.h"
#include "io/base/gzip.h"

namespace batchtree {
namespace io {

MappedTars::MappedTars(std::shared_ptr<const TarRows> rows, const std::vector<fs::path>& paths,
                       const TensorDict& model)
    : rows_(std::move(rows)), model_(model) {
  if (std::ssize(paths) > kMaxShards)
    fail<ArgumentError>("there are {} tars, and the limit is {}", paths.size(), kMaxShards);
  for (const NamedTar& tar : rows_->tars()) {
    const fs::path& path = paths.at(contents_.size());
    contents_.push_back(
        reading(tar.name, [&] { return plain_tar(file_bytes(path, Access::read_only), tar.index); }));
    starts_.push_back(starts_.back() + tar.index.rows());
  }
}

std::vector<Leaf> MappedTars::read_leaves(std::span<const std::int64_t> rows) const {
  std::vector<TarRow> located;
  located.reserve(rows.size());
  for (const std::int64_t asked : rows) {
    const std::int64_t row = resolve_index(asked, length());
    const std::int64_t tar = std::ranges::upper_bound(starts_, row) - starts_.begin() - 1;
    located.push_back({tar, row - starts_[tar], contents_[tar].text()});
  }
  return rows_->read_leaves(located);
}

Document read_tar(const Bytes& content, const fs::path& path) {
  const Bytes plain = is_gzip(content) ? gunzip_all(content) : content;
  const TarRows rows({{path.string(), index_tar(plain)}}, {});
  return {.dict = rows.read_piece(0, {0, rows.tars()[0].index.rows(), 0, plain.size}, plain),
          .warnings = rows.warnings()};
}

}  // namespace io

DataView open_tars(const std::vector<std::filesystem::path>& paths, const TarOptions& options) {
  if (paths.empty()) fail<ArgumentError>("open_tars: there are no paths");
  std::vector<io::NamedTar> tars;
  tars.reserve(paths.size());
  for (const std::filesystem::path& path : paths)
    tars.push_back({path.string(), io::reading(path, [&] { return io::index_tar_file(path); })});
  const auto rows = std::make_shared<const io::TarRows>(std::move(tars), options);
  for (const std::string& warning : rows->warnings()) warn(warning);
  return std::make_shared<const io::MappedTars>(rows, paths, rows->read({}));
}

}  // namespace batchtree
