#include "io/replay/replay_file.h"

#include <utility>

#include "batchtree/io/replay_files.h"
#include "io/base/atomic_file.h"
#include "io/base/json.h"
#include "io/base/mappings.h"
#include "io/safetensors/safetensors.h"

namespace batchtree::io {
namespace {

constexpr const char* kReplayKey = "replay_buffer";

Json settings_of(const ReplayState& state, const std::string& notes) {
  const ReplayOptions& options = state.options;
  Json ends = Json::array();
  for (const Key& key : options.ends) ends.push_back(Json::array_t(key.parts().begin(), key.parts().end()));
  return {{"version", kReplayVersion},
          {"capacity", state.capacity},
          {"envs", options.envs ? Json(*options.envs) : Json()},
          {"ends", std::move(ends)},
          {"alpha", options.alpha ? Json(*options.alpha) : Json()},
          {"seed", options.seed},
          {"added", state.added},
          {"samples", state.samples},
          {"highest", state.highest_mass},
          {"notes", notes}};
}

double as_real(const Json& value, std::string_view what) {
  if (!value.is_number()) refuse("{} is not a number", what);
  return value.get<double>();
}

ReplayOptions options_in(const Json& settings) {
  ReplayOptions options{.ends = {}};
  if (const Json& envs = member(settings, "envs"); !envs.is_null()) options.envs = as_count(envs, "envs");
  if (const Json& alpha = member(settings, "alpha"); !alpha.is_null())
    options.alpha = as_real(alpha, "alpha");
  for (const Json& key : as_list(member(settings, "ends"), "ends")) {
    std::vector<std::string> parts;
    for (const Json& part : as_list(key, "a key of ends")) parts.push_back(as_text(part, "a key of ends"));
    if (parts.empty()) refuse("a key of ends is empty");
    options.ends.emplace_back(std::move(parts));
  }
  const Json& seed = member(settings, "seed");
  if (!seed.is_number_unsigned()) refuse("the seed is not an integer of at least 0");
  options.seed = seed.get<std::uint64_t>();
  return options;
}

}  // namespace

void write_replay(const StepStore& store, const std::string& notes, const Sink& sink) {
  store.with_state([&](const ReplayState& state) {
    Document document;
    document.dict.set(kReplayKey, document.add_value(kReplayKey, to_text(settings_of(state, notes)), {}));
    document.dict.set("steps", state.steps);
    if (state.masses.defined()) document.dict.set("priorities", state.masses);
    write_safetensors(document, sink);
  });
}

void save_replay(const StepStore& store, const std::string& notes, const fs::path& path) {
  AtomicFile file(path);
  write_replay(store, notes, [&](std::string_view bytes) { file.write(bytes); });
  check_loads([&] { read_replay(file_bytes(file.temporary(), Access::streamed)); });
  file.commit();
}

ReplayFile read_replay(const Bytes& content) {
  if (!is_safetensors(content)) refuse("it is not a replay buffer, which is saved as safetensors");
  const Document document = read_safetensors(content);
  const Encoding* const stored = document.encoding_of(kReplayKey);
  if (stored == nullptr || stored->name != Encoding::kValue)
    refuse("it is not a replay buffer; to make one of its rows, load them and extend a buffer");
  const Json settings = parse_object(stored->value, "settings").value;
  check_version(member(settings, "version"), kReplayVersion);
  ReplayState state{as_count(member(settings, "capacity"), "the capacity"),
                    options_in(settings),
                    as_count(member(settings, "added"), "the number of steps"),
                    as_count(member(settings, "samples"), "the number of samples"),
                    as_real(member(settings, "highest"), "the highest priority"),
                    document.dict.dict_at("steps")};
  if (document.dict.contains("priorities")) state.masses = document.dict.at("priorities");
  return {std::move(state), as_text(member(settings, "notes"), "the notes")};
}

std::shared_ptr<StepStore> restore_replay(ReplayState state, StepMemory memory) {
  state.options.memory = std::move(memory);
  return std::make_shared<StepStore>(state, passed_over);
}

}  // namespace batchtree::io

namespace batchtree {

void save(const ReplayBuffer& buffer, const std::filesystem::path& path) {
  with_context("save", [&] { io::save_replay(buffer.store(), "", path); });
}

ReplayBuffer load_replay_buffer(const std::filesystem::path& path, StepMemory memory) {
  return ReplayBuffer(io::reading(path, [&] {
    return io::restore_replay(io::read_replay(io::file_bytes(path, io::Access::streamed)).state,
                              std::move(memory));
  }));
}

}  // namespace batchtree
