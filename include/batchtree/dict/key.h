#pragma once

#include <compare>
#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

namespace batchtree {

/// The path to an entry: `"obs"`, or `{"next", "obs"}` through nested dicts.
class Key {
 public:
  Key() = default;
  Key(const char* name) : parts_{name} {}
  Key(std::string name) : parts_{std::move(name)} {}
  Key(std::initializer_list<std::string> parts) : parts_(parts) {}
  explicit Key(std::vector<std::string> parts) : parts_(std::move(parts)) {}

  const std::vector<std::string>& parts() const noexcept { return parts_; }
  Key child(std::string name) const;
  /// Returns the key without its last part. The key must not be empty.
  Key parent() const { return Key(std::vector(parts_.begin(), parts_.end() - 1)); }

  auto operator<=>(const Key&) const = default;

 private:
  std::vector<std::string> parts_;
};

/// Formats the key as `"obs"` or `("next", "obs")`, with control characters escaped.
std::string to_string(const Key& key);

}  // namespace batchtree
