#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/io/tars.h"
#include "io/tar/tar_index.h"

namespace batchtree::io {

struct NamedTar {
  /// Error messages use this name.
  std::string name;
  TarIndex index;
};

/// A row, and some bytes of its tar that have its members.
struct TarRow {
  std::int64_t tar;
  std::int64_t row;
  std::string_view content;
  /// Where `content` begins in the tar.
  std::int64_t start = 0;
};

/// The fields that some tars have together, and how members become their rows.
class TarRows {
 public:
  /// Throws `MissingKeyError` for a column that no tar has, and `FileFormatError` for arrays that disagree.
  TarRows(std::vector<NamedTar> tars, const TarOptions& options);

  std::span<const NamedTar> tars() const { return tars_; }
  /// Returns the warnings that the caller should give.
  std::vector<std::string> warnings() const;

  /// Cuts the rows of a tar into pieces of about `bytes`, of which no two share a byte.
  std::vector<TarPiece> pieces(std::int64_t tar, std::int64_t bytes) const;

  /// Copies the members of `rows` into a leaf for each field.
  std::vector<Leaf> read_leaves(std::span<const TarRow> rows) const;
  TensorDict read(std::span<const TarRow> rows) const;
  /// `content` is the piece's bytes, or all of the file if that is gzipped.
  TensorDict read_piece(std::int64_t tar, const TarPiece& piece, const Bytes& content) const;

 private:
  struct Column {
    std::string name;
    MemberKind kind = MemberKind::text;
    /// For each tar, the fields to take a row's member from. The column of stems has no sources.
    std::vector<std::vector<std::size_t>> sources{};
    ArrayRows arrays{};
    std::int64_t missing = 0;
    std::string first_missing{};
  };

  Column column_for(const std::string& asked) const;
  /// Returns null if the row has no member for the column.
  const TarField* field_of(const Column& column, std::int64_t tar, std::int64_t row) const;
  Leaf read_column(const Column& column, std::span<const TarRow> rows) const;

  std::vector<NamedTar> tars_;
  std::vector<Column> columns_;
};

/// The decompressed content of a file that has this index. Refuses one that has changed in size.
Bytes plain_tar(const Bytes& content, const TarIndex& index);

}  // namespace batchtree::io
