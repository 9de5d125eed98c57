// This file turns an index into bytes and back, for the disk cache.
#include <algorithm>
#include <cstring>

#include "io/base/json.h"
#include "io/tar/tar_index.h"

namespace batchtree::io {
namespace {

template <class Range>
Json as_binary(const Range& items) {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(items.data());
  return Json::binary({first, first + items.size() * sizeof(*items.data())});
}

template <class Range>
Range from_binary(const Json& binary) {
  using Item = typename Range::value_type;
  const std::vector<std::uint8_t>& bytes = binary.get_binary();
  Range items(bytes.size() / sizeof(Item), Item());
  std::copy_n(bytes.begin(), items.size() * sizeof(Item), reinterpret_cast<std::uint8_t*>(items.data()));
  return items;
}

}  // namespace

std::string tar_index_bytes(const TarIndex& index) {
  Json fields = Json::array();
  for (const auto& [extension, spans, arrays] : index.fields) {
    fields.push_back(Json::array({extension, as_binary(spans), arrays.dtype ? name(*arrays.dtype) : "",
                                  to_list(arrays.shape), arrays.is_ragged, arrays.problem}));
  }
  std::string bytes;
  Json::to_cbor(Json::array({index.size, index.is_gzipped, as_binary(index.stems), as_binary(index.stem_ends),
                             fields, index.stray_count, index.first_stray}),
                bytes);
  return bytes;
}

TarIndex parse_tar_index(std::string_view bytes) {
  const Json stored = Json::from_cbor(bytes);
  TarIndex index{.size = stored.at(0),
                 .is_gzipped = stored.at(1),
                 .stems = from_binary<std::string>(stored.at(2)),
                 .stem_ends = from_binary<std::vector<std::int64_t>>(stored.at(3)),
                 .stray_count = stored.at(5),
                 .first_stray = stored.at(6)};
  for (const Json& field : stored.at(4)) {
    const std::string dtype = field.at(2);
    const ArrayRows arrays{dtype.empty() ? std::nullopt : std::optional(parse_dtype(dtype)),
                           as_shape(field.at(3), "a shape"), field.at(4), field.at(5)};
    index.fields.push_back({field.at(0), from_binary<std::vector<TarSpan>>(field.at(1)), arrays});
  }
  return index;
}

}  // namespace batchtree::io
