#include "loader/packed_rows.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "loader/batch_rows.h"
#include "loader/packing.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

constexpr std::int64_t kMaxPackedLength = std::int64_t{1} << 31;
constexpr auto kAddedFields = std::to_array<const char*>({"position_ids", "segment_ids"});

/// One of the source's fields that is packed.
struct TokenField {
  std::size_t number;
  Key key;
  /// The model has no rows, and gives the dtype, the item shape and the kind.
  Ragged model;
  /// The pad value, as a tensor of one element.
  Tensor pad;
  std::int64_t token_bytes = element_count(model.item_shape()) * item_size(model.dtype());
};

Tensor pad_as(DType dtype, const transforms::Number& pad) {
  const double wanted = std::visit([](auto value) { return static_cast<double>(value); }, pad.value);
  const Tensor element =
      std::visit([&](auto value) { return Tensor::from_values({value}).to(dtype); }, pad.value);
  // A pad that does not fit is refused, since a cast would wrap it and -100 would no longer mark what a loss
  // ignores.
  if ((is_integer(dtype) || dtype == DType::boolean) &&
      element.to(DType::float64).values<const double>()[0] != wanted) {
    fail<ArgumentError>("{} cannot hold the pad {}", name(dtype), wanted);
  }
  return element;
}

std::vector<TokenField> token_fields(const Source& source, const PackOptions& options,
                                     const std::optional<Key>& lone_key) {
  std::vector<TokenField> fields;
  bool has_text = false;
  for (std::size_t i = 0; i < source.keys().size(); ++i) {
    const Ragged* ragged = source.parts[0]->ragged(i);
    has_text = has_text || (ragged != nullptr && ragged->content() == Ragged::Content::text);
    if (ragged == nullptr || ragged->content() != Ragged::Content::arrays) continue;
    if (source.has_windows()) fail<ArgumentError>("expected documents but the rows are windows");
    const Key key = lone_key.value_or(source.keys()[i]);
    if (std::ranges::find(kAddedFields, key.parts()[0]) != kAddedFields.end())
      fail<ArgumentError>("it makes {:?} itself, so leave that field out of the data", key.parts()[0]);
    const auto own = std::ranges::find(options.field_pads, key, &std::pair<Key, transforms::Number>::first);
    const transforms::Number& pad = own == options.field_pads.end() ? options.pad : own->second;
    fields.push_back({i, key, ragged->gather({}),
                      with_context("field " + to_string(key), [&] { return pad_as(ragged->dtype(), pad); })});
  }
  if (fields.empty()) {
    fail<DTypeError>("expected a Ragged field of numbers but found none; {}",
                     has_text ? "tokenize the text first"
                              : "put the documents in a Ragged, or cut a flat array with Windows");
  }
  for (const auto& [key, pad] : options.field_pads) {
    if (std::ranges::find(fields, key, &TokenField::key) == fields.end())
      fail<MissingKeyError>("a pad is given for {}, which is no Ragged field of numbers", to_string(key));
  }
  return fields;
}

/// Returns the memory of each document in a field, which is valid while `rows` lives.
std::vector<std::span<const std::byte>> documents_in(const BatchRows& rows, const TokenField& field) {
  return std::get<RaggedRows>(rows.list(field.number)).spans();
}

/// Returns the number of tokens before each document, followed by the total.
std::vector<std::int64_t> token_starts(const Source& source, std::span<const TokenField> fields,
                                       std::optional<std::int64_t> longest) {
  constexpr std::int64_t kDocumentsAtOnce = 1024;
  std::vector<std::int64_t> starts;
  starts.reserve(element_count({source.length + 1}));
  starts.push_back(0);
  for (std::int64_t first = 0; first < source.length; first += kDocumentsAtOnce) {
    std::vector<std::int64_t> numbers(std::min(kDocumentsAtOnce, source.length - first));
    std::iota(numbers.begin(), numbers.end(), first);
    const BatchRows rows(source, std::move(numbers));
    for (const std::span<const std::byte> document : documents_in(rows, fields[0])) {
      const std::int64_t count = std::ssize(document) / fields[0].token_bytes;
      if (longest && count > *longest) {
        fail<LengthError>("document {} has {} tokens, more than a row's {}; shorten it, or allow splitting",
                          starts.size() - 1, count, *longest);
      }
      starts.push_back(element_count({starts.back() + count}));
    }
    for (const TokenField& field : fields.subspan(1)) {
      std::int64_t number = first;
      for (const std::span<const std::byte> document : documents_in(rows, field)) {
        const std::int64_t count = starts[number + 1] - starts[number];
        if (std::ssize(document) != count * field.token_bytes) {
          fail<LengthError>("document {} has length {} in field {} but {} in field {}", number, count,
                            to_string(fields[0].key), std::ssize(document) / field.token_bytes,
                            to_string(field.key));
        }
        ++number;
      }
    }
  }
  return starts;
}

/// Fills `nbytes` with copies of one element.
void fill_with(const Tensor& element, std::byte* out, std::int64_t nbytes) {
  if (nbytes == 0) return;
  std::copy_n(element.data(), element.nbytes(), out);
  for (std::int64_t done = element.nbytes(); done < nbytes; done *= 2)
    std::copy_n(out, std::min(done, nbytes - done), out + done);
}

class PackedRows final : public Dataset {
 public:
  PackedRows(std::shared_ptr<const Source> source, std::vector<TokenField> fields,
             std::shared_ptr<const Packing> packing)
      : source_(std::move(source)), fields_(std::move(fields)), packing_(std::move(packing)) {
    constexpr std::int64_t kMostIdleBytes = std::int64_t{64} << 20;
    pool_.keep_at_most(kMostIdleBytes);
  }

  std::int64_t length() const override { return packing_->size(); }

  std::vector<FieldInfo> fields() const override {
    std::vector<FieldInfo> infos;
    const Shape row{packing_->length()};
    infos.reserve(fields_.size() + kAddedFields.size());
    for (const TokenField& field : fields_)
      infos.push_back({field.key, field.model.dtype(), row.followed_by(field.model.item_shape())});
    for (const char* name : kAddedFields) infos.push_back({name, DType::int64, row});
    return infos;
  }

  std::vector<Tensor> item(std::int64_t index) const override {
    std::vector<Tensor> tensors = read_batch({&index, 1});
    for (Tensor& tensor : tensors) tensor = tensor.row(0);
    return tensors;
  }

  std::vector<Tensor> read_batch(std::span<const std::int64_t> indices) const override {
    Pieces pieces;
    for (const std::int64_t index : indices) {
      packing_->add_pieces(resolve_index(index, length()), pieces.all);
      pieces.row_ends.push_back(pieces.all.size());
    }
    std::vector<std::int64_t> documents(pieces.all.size());
    std::ranges::transform(pieces.all, documents.begin(), &Packing::Piece::document);
    const BatchRows rows(*source_, std::move(documents));
    std::vector<Tensor> batch;
    batch.reserve(fields_.size() + kAddedFields.size());
    for (const TokenField& field : fields_) batch.push_back(tokens(field, pieces, documents_in(rows, field)));
    batch.push_back(ids(pieces, [](std::span<std::int64_t> out, std::int64_t /*segment*/) {
      std::iota(out.begin(), out.end(), 0);
    }));
    batch.push_back(ids(
        pieces, [](std::span<std::int64_t> out, std::int64_t segment) { std::ranges::fill(out, segment); }));
    return batch;
  }

 private:
  struct Pieces {
    std::vector<Packing::Piece> all;
    std::vector<std::size_t> row_ends;
  };

  Shape leading(const Pieces& pieces) const { return {std::ssize(pieces.row_ends), packing_->length()}; }

  Tensor tokens(const TokenField& field, const Pieces& pieces,
                std::span<const std::span<const std::byte>> documents) const {
    const Tensor batch =
        pooled_tensor(pool_, leading(pieces).followed_by(field.model.item_shape()), field.model.dtype());
    std::byte* next = batch.data();
    std::size_t i = 0;
    for (const std::size_t end : pieces.row_ends) {
      std::byte* const row_end = next + packing_->length() * field.token_bytes;
      for (; i < end; ++i) {
        const auto [document, first, count] = pieces.all[i];
        if (std::ssize(documents[i]) != packing_->length_of(document) * field.token_bytes) {
          fail<LengthError>("Packed: field {}: document {} has changed its length since it was packed",
                            to_string(field.key), document);
        }
        next = std::copy_n(documents[i].data() + first * field.token_bytes, count * field.token_bytes, next);
      }
      fill_with(field.pad, next, row_end - next);
      next = row_end;
    }
    return batch;
  }

  /// `write(out, segment)` fills the place of one piece.
  template <class Write>
  Tensor ids(const Pieces& pieces, const Write& write) const {
    const Tensor batch = pooled_tensor(pool_, leading(pieces), DType::int64);
    std::span<std::int64_t> rest = batch.values<std::int64_t>();
    std::size_t i = 0;
    for (const std::size_t end : pieces.row_ends) {
      std::span<std::int64_t> row = rest.first(packing_->length());
      rest = rest.subspan(row.size());
      for (std::int64_t segment = 1; i < end; ++i, ++segment) {
        write(row.first(pieces.all[i].count), segment);
        row = row.subspan(pieces.all[i].count);
      }
      std::ranges::fill(row, 0);
    }
    return batch;
  }

  std::shared_ptr<const Source> source_;
  std::vector<TokenField> fields_;
  std::shared_ptr<const Packing> packing_;
  BufferPool pool_{backend_for({})};
};

Source packed_source(const std::shared_ptr<const Source>& documents, const std::vector<TokenField>& fields,
                     const std::shared_ptr<const Packing>& packing) {
  if (documents->length != packing->documents()) {
    fail<LengthError>("the data had {} documents when it was packed, and now has {}", packing->documents(),
                      documents->length);
  }
  Part part(std::make_shared<const PackedRows>(documents, fields, packing));
  part.under = documents;
  part.rows_together = packing->rows_together();
  for (std::size_t i = 0; i < part.columns.size(); ++i)
    part.columns[i].origin().kind = fields[i < fields.size() ? i : 0].model.kind();
  Source source(std::move(part));
  source.choice = RandomKey(documents->choice).at(documents->fingerprint()).at(packing->hash()).bits();
  source.holds_mixture_back = documents->inside_view().holds_mixture_back;
  return source;
}

}  // namespace

DataView packed_as(const DataView& data, std::int64_t length, const PackOptions& options,
                   const std::optional<Key>& lone_key) {
  const auto packing = with_context("Packed", [&] {
    if (length < 1 || length > kMaxPackedLength)
      fail<ArgumentError>("expected a length from 1 to 2^31 but got {}", length);
    const Source source(data);
    return std::make_shared<const Packing>(token_starts(source, token_fields(source, options, lone_key),
                                                        options.split ? std::nullopt : std::optional(length)),
                                           length, options.split);
  });
  return Source::view([=] {
    return with_context("Packed", [&] {
      const auto documents = std::make_shared<const Source>(data);
      return packed_source(documents, token_fields(*documents, options, lone_key), packing);
    });
  });
}

DataView packed(const DataView& data, std::int64_t length, const PackOptions& options) {
  return packed_as(data, length, options, std::nullopt);
}

}  // namespace batchtree
