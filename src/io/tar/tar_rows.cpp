#include "io/tar/tar_rows.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "batchtree/dict/ragged.h"
#include "core/text.h"
#include "io/base/gzip.h"
#include "io/tar/member_values.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kStemField = "__key__";

std::vector<std::string> extensions_in(std::span<const NamedTar> tars) {
  std::vector<std::string> extensions;
  std::set<std::string_view> seen{kStemField};
  for (const NamedTar& tar : tars) {
    for (const TarField& field : tar.index.fields) {
      if (seen.insert(field.extension).second) extensions.push_back(field.extension);
    }
    if (std::ssize(extensions) > kMaxTarFields)
      reading(tar.name, [] { refuse("the tars up to it have more than {} extensions", kMaxTarFields); });
  }
  extensions.emplace_back(kStemField);
  return extensions;
}

std::vector<std::string> alternatives_in(std::string_view asked) {
  std::vector<std::string> alternatives;
  for (std::size_t at = 0, end = 0; at <= asked.size(); at = end + 1) {
    end = std::min(asked.find(';', at), asked.size());
    alternatives.push_back(to_lower(asked.substr(at, end - at)));
  }
  return alternatives;
}

}  // namespace

TarRows::TarRows(std::vector<NamedTar> tars, const TarOptions& options) : tars_(std::move(tars)) {
  const std::vector<std::string> present = extensions_in(tars_);
  const std::vector<std::string>& asked = options.columns.empty() ? present : options.columns;
  std::set<std::string> names;
  for (const std::string& each : asked) {
    const Column& column = columns_.emplace_back(column_for(each));
    if (each != kStemField && std::ranges::all_of(column.sources, &std::vector<std::size_t>::empty))
      fail<MissingKeyError>("the tars have no members {:?}; they have {}", each, present);
    if (!column.arrays.problem.empty()) {
      std::vector<std::string> others = asked;
      std::erase(others, each);
      refuse("field {:?}: {}; to leave it out, give columns={}", column.name, column.arrays.problem, others);
    }
    if (!names.insert(column.name).second ||
        (column.missing > 0 && !names.insert(column.name + "_null").second))
      fail<ArgumentError>("the tars would have the field {:?}, or its mark of nulls, twice", column.name);
  }
}

TarRows::Column TarRows::column_for(const std::string& asked) const {
  if (asked == kStemField) return {asked};
  const std::vector<std::string> alternatives = alternatives_in(asked);
  Column column{asked.substr(0, asked.find(';')), member_kind(alternatives[0])};
  if (std::ranges::any_of(alternatives, [&](const auto& each) { return member_kind(each) != column.kind; }))
    fail<ArgumentError>("the members of column {:?} are not of one kind", asked);
  for (std::int64_t tar = 0; tar < std::ssize(tars_); ++tar) {
    const auto& [name, index] = tars_[tar];
    std::vector<std::size_t>& sources = column.sources.emplace_back();
    for (const std::string& extension : alternatives) {
      const auto found = std::ranges::find(index.fields, extension, &TarField::extension);
      if (found == index.fields.end()) continue;
      sources.push_back(found - index.fields.begin());
      column.arrays.add(found->arrays, name);
    }
    for (std::int64_t row = 0; row < index.rows(); ++row) {
      if (field_of(column, tar, row) == nullptr && column.missing++ == 0)
        column.first_missing = fmt::format("{:?} of {:?}", index.stem(row), name);
    }
  }
  return column;
}

const TarField* TarRows::field_of(const Column& column, std::int64_t tar, std::int64_t row) const {
  for (const std::size_t source : column.sources[tar]) {
    const TarField& field = tars_[tar].index.fields[source];
    if (field.spans[row].start >= 0) return &field;
  }
  return nullptr;
}

std::vector<std::string> TarRows::warnings() const {
  constexpr std::size_t kMostShown = 8;
  std::vector<std::string> gaps, warnings;
  for (const Column& column : columns_) {
    if (column.missing > 0 && gaps.size() < kMostShown)
      gaps.push_back(
          fmt::format("{} lack {:?} (first {})", column.missing, column.name, column.first_missing));
  }
  if (!gaps.empty()) {
    warnings.push_back(fmt::format(
        "of the tars' rows, {}. A missing member is 0 or empty, and a field <name>_null marks it. "
        "A column such as \"jpg;png\" takes whichever a row has",
        fmt::join(gaps, ", ")));
  }
  std::int64_t strays = 0;
  for (const NamedTar& tar : tars_) strays += tar.index.stray_count;
  const auto first =
      std::ranges::find_if(tars_, [](const NamedTar& tar) { return tar.index.stray_count > 0; });
  if (first != tars_.end()) {
    warnings.push_back(
        fmt::format("the tars have links, or members that are like no other, which are left out: {} in all, "
                    "first {:?} of {:?}",
                    strays, first->index.first_stray, first->name));
  }
  return warnings;
}

std::vector<TarPiece> TarRows::pieces(std::int64_t tar, std::int64_t bytes) const {
  const TarIndex& index = tars_.at(tar).index;
  if (index.rows() == 0) return {};
  if (index.is_gzipped) return {{0, index.rows(), 0, index.size}};
  // The pieces are of even size, so that the last is not a sliver.
  const std::int64_t even = index.size / (index.size / std::max<std::int64_t>(bytes, 1) + 1);
  std::vector<TarPiece> pieces;
  for (std::int64_t row = 0; row < index.rows(); ++row) {
    // Every field counts, so that another choice of columns finds the same pieces in the cache.
    std::int64_t start = index.size, end = 0;
    for (const TarField& field : index.fields) {
      if (field.spans[row].start < 0) continue;
      start = std::min(start, field.spans[row].start - kTarBlock);
      end = std::max(end, field.spans[row].start + field.spans[row].size);
    }
    if (pieces.empty() || (start >= pieces.back().end && start / even > pieces.back().start / even))
      pieces.push_back({row, 0, start, end});
    ++pieces.back().rows;
    pieces.back().end = std::max(pieces.back().end, end);
  }
  return pieces;
}

Leaf TarRows::read_column(const Column& column, std::span<const TarRow> rows) const {
  std::vector<std::string_view> members(rows.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto& [tar, row, content, start] = rows[i];
    if (column.name == kStemField) {
      members[i] = tars_[tar].index.stem(row);
    } else if (const TarField* field = field_of(column, tar, row)) {
      members[i] = content.substr(field->spans[row].start - start, field->spans[row].size);
    }
  }
  if (column.name == kStemField) return Ragged::from_strings(members);
  std::size_t current = 0;
  try {
    return member_values(column.kind, column.arrays, members, current);
  } catch (const Error& error) {
    if (current >= rows.size()) throw;
    const NamedTar& tar = tars_[rows[current].tar];
    const std::string member = fmt::format("{}.{}", tar.index.stem(rows[current].row), column.name);
    return reading(tar.name, [&]() -> Leaf { refuse("its member {:?}: {}", member, error.what()); });
  }
}

std::vector<Leaf> TarRows::read_leaves(std::span<const TarRow> rows) const {
  std::vector<Leaf> leaves;
  for (const Column& column : columns_) {
    leaves.push_back(read_column(column, rows));
    if (column.missing == 0) continue;
    const Tensor nulls = Tensor::empty({std::ssize(rows)}, DType::boolean);
    std::ranges::transform(rows, nulls.values<bool>().begin(),
                           [&](const TarRow& row) { return field_of(column, row.tar, row.row) == nullptr; });
    leaves.emplace_back(nulls);
  }
  return leaves;
}

TensorDict TarRows::read(std::span<const TarRow> rows) const {
  const std::vector<Leaf> leaves = read_leaves(rows);
  auto leaf = leaves.begin();
  TensorDict dict(Shape{std::ssize(rows)});
  for (const Column& column : columns_) {
    dict.set(column.name, *leaf++);
    if (column.missing > 0) dict.set(column.name + "_null", *leaf++);
  }
  return dict;
}

TensorDict TarRows::read_piece(std::int64_t tar, const TarPiece& piece, const Bytes& content) const {
  const NamedTar& named = tars_.at(tar);
  const Bytes plain = reading(named.name, [&] {
    const Bytes bytes = named.index.is_gzipped ? plain_tar(content, named.index) : content;
    return bytes.part(0, piece.end - piece.start, "rows");
  });
  std::vector<TarRow> rows;
  rows.reserve(piece.rows);
  for (std::int64_t i = 0; i < piece.rows; ++i)
    rows.push_back({tar, piece.first_row + i, plain.text(), piece.start});
  return read(rows);
}

Bytes plain_tar(const Bytes& content, const TarIndex& index) {
  Bytes plain = index.is_gzipped ? gunzip(content, [&](const Bytes&) { return index.size; }) : content;
  if (plain.size != index.size) refuse("it has changed since it was indexed");
  return plain;
}

}  // namespace batchtree::io
