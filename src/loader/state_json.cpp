// A loader's state as JSON, which is the same text in C++ and in Python.
#include <charconv>
#include <limits>
#include <nlohmann/json.hpp>

#include "batchtree/loader/progress.h"
#include "core/fail.h"

namespace batchtree {
namespace {

// Many tools read numbers as doubles, which round the integers from here on.
constexpr std::uint64_t kFirstRounded = std::uint64_t{1} << 53;

std::string json_integer(std::integral auto value) {
  return std::cmp_less(value, kFirstRounded) ? fmt::format("{}", value) : fmt::format("\"{}\"", value);
}

std::string json_text(const std::string& text, std::string_view key) {
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail<ArgumentError>("to_json: the state's '{}' is not UTF-8", key);
  }
}

class StateReader {
 public:
  explicit StateReader(std::string_view text) : state_(nlohmann::json::parse(text, nullptr, false)) {}

  bool has(const char* key) const { return state_.contains(key); }
  bool is_null(const char* key) const { return at(key).is_null(); }

  std::string shown(const char* key) const {
    if (!has(key)) return "nothing";
    const nlohmann::json& value = state_[key];
    return value.is_structured() ? value.type_name() : value.dump(-1, ' ', true).substr(0, 40);
  }

  std::string text(const char* key) const {
    if (!at(key).is_string()) refuse(key);
    return at(key).get<std::string>();
  }

  std::uint64_t digits(const char* key, int base) const {
    const std::string written = text(key);
    const char* const end = written.data() + written.size();
    std::uint64_t value = 0;
    const auto [stop, error] = std::from_chars(written.data(), end, value, base);
    if (error != std::errc() || stop != end) refuse(key);
    return value;
  }

  std::uint64_t integer(const char* key) const {
    if (at(key).is_number_unsigned()) return at(key).get<std::uint64_t>();
    const std::uint64_t value = digits(key, 10);
    if (value < kFirstRounded) refuse(key);
    return value;
  }

  std::int64_t count(const char* key) const {
    if (std::cmp_greater(integer(key), std::numeric_limits<std::int64_t>::max())) refuse(key);
    return static_cast<std::int64_t>(integer(key));
  }

  std::vector<Stint> stints() const {
    std::vector<Stint> stints;
    if (!has("stints")) return stints;
    if (!at("stints").is_array()) refuse("stints");
    for (const nlohmann::json& pair : at("stints")) {
      if (!pair.is_array() || pair.size() != 2 || !pair[0].is_number_integer() ||
          !pair[1].is_number_integer())
        refuse("stints");
      stints.push_back({pair[0].get<std::int64_t>(), pair[1].get<std::int64_t>()});
    }
    return stints;
  }

 private:
  const nlohmann::json& at(const char* key) const {
    if (!has(key)) refuse(key);
    return state_[key];
  }

  [[noreturn]] void refuse(const char* key) const {
    fail<ArgumentError>("load_state_dict: the state's '{}' is missing or not valid: {}", key, shown(key));
  }

  nlohmann::json state_;
};

}  // namespace

std::string to_json(const LoaderState& state) {
  std::string text = fmt::format(
      R"({{"version": {}, "seed": {}, "epoch": {}, "position": {}, "order": {}, "rows": {}, "fingerprint": "{:016x}")",
      state.version, state.seed ? json_integer(*state.seed) : "null", json_integer(state.epoch),
      json_integer(state.position), json_text(state.order, "order"), json_integer(state.rows),
      state.fingerprint);
  if (state.subset != 0) text += fmt::format(R"(, "subset": "{:016x}")", state.subset);
  if (state.own_state) text += R"(, "own_state": )" + json_text(*state.own_state, "own_state");
  for (const Stint& stint : state.stints) {
    text += fmt::format("{}[{}, {}]", &stint == state.stints.data() ? R"(, "stints": [)" : ", ",
                        stint.position, stint.world_size);
  }
  return text + (state.stints.empty() ? "}" : "]}");
}

LoaderState loader_state_from_json(std::string_view text) {
  const StateReader state(text);
  if (!state.has("version"))
    fail<ArgumentError>(
        "load_state_dict: expected what state_dict() gave but got no JSON object with a version");
  if (state.shown("version") != fmt::to_string(LoaderState::kVersion)) {
    fail<FileFormatError>("load_state_dict: the state is of version {}, and this release reads version {}",
                          state.shown("version"), LoaderState::kVersion);
  }
  return {.seed = state.is_null("seed") ? std::nullopt : std::optional(state.integer("seed")),
          .epoch = state.count("epoch"),
          .position = state.count("position"),
          .order = state.text("order"),
          .rows = state.count("rows"),
          .fingerprint = state.digits("fingerprint", 16),
          .subset = state.has("subset") ? state.digits("subset", 16) : 0,
          .own_state = state.has("own_state") ? std::optional(state.text("own_state")) : std::nullopt,
          .stints = state.stints()};
}

}  // namespace batchtree
