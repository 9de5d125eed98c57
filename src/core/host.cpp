#include "core/host.h"

namespace batchtree {
namespace {

void (*host_unlocker)(const std::function<void()>&) = nullptr;

}  // namespace

void outside_host(const std::function<void()>& wait) {
  host_unlocker != nullptr ? host_unlocker(wait) : wait();
}

void set_host_unlocker(void (*unlocked)(const std::function<void()>& wait)) { host_unlocker = unlocked; }

}  // namespace batchtree
