#pragma once

#include "core/backend.h"

namespace batchtree::cpu {

const Backend& backend();

}  // namespace batchtree::cpu
