#include "batchtree/core/error.h"

#include <fmt/format.h>

#include <cstdio>
#include <utility>

#include "core/held_warnings.h"

namespace batchtree {
namespace {

std::function<void(const std::string&)>& warning_handler() {
  static std::function<void(const std::string&)> handler = [](const std::string& message) {
    // `fmt::print` would throw if the log's disk is full.
    std::fputs(fmt::format("batchtree: warning: {}\n", message).c_str(), stderr);
  };
  return handler;
}

thread_local std::vector<std::string>* held_warnings = nullptr;

// Assigning to the standard base replaces the message and leaves the derived object as it is.
template <class StandardBase>
void prepend(StandardBase& error, std::string_view context) {
  error = StandardBase(fmt::format("{}: {}", context, error.what()));
}

}  // namespace

void rethrow_with_context(std::string_view context) {
  try {
    throw;
  } catch (std::runtime_error& error) {
    prepend(error, context);
    throw;
  } catch (std::logic_error& error) {
    prepend(error, context);
    throw;
  }
}

void set_warning_handler(std::function<void(const std::string&)> handler) {
  warning_handler() = std::move(handler);
}

void warn(const std::string& message) {
  if (held_warnings != nullptr) {
    held_warnings->push_back(message);
  } else if (warning_handler()) {
    warning_handler()(message);
  }
}

HeldWarnings::HeldWarnings(std::vector<std::string>& messages)
    : outer_(std::exchange(held_warnings, &messages)) {}
HeldWarnings::~HeldWarnings() { held_warnings = outer_; }

}  // namespace batchtree
