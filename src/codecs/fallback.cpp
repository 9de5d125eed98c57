#include "codecs/fallback.h"

#include <utility>

#include "core/fail.h"

namespace batchtree::codecs {
namespace {

FallbackResult (*fallback_decoder)(Bytes, const FallbackRequest&) = nullptr;

}  // namespace

void set_fallback_decoder(FallbackResult (*decoder)(Bytes file, const FallbackRequest& request)) {
  fallback_decoder = decoder;
}

FallbackResult try_fallback(Bytes file, const FallbackRequest& request) {
  return fallback_decoder == nullptr || file.empty() ? std::string() : fallback_decoder(file, request);
}

Tensor fall_back(Bytes file, const FallbackRequest& request, const FileFormatError& refusal) {
  if (dynamic_cast<const LimitError*>(&refusal) != nullptr) throw;
  FallbackResult result = try_fallback(file, request);
  if (auto* const pixels = std::get_if<Tensor>(&result)) return std::move(*pixels);
  if (std::get<std::string>(result).empty()) throw;
  fail<FileFormatError>("{}; {}", refusal.what(), std::get<std::string>(result));
}

}  // namespace batchtree::codecs
