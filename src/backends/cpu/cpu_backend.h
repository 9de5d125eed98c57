#pragma once

#include "batchtree/core/backend.h"

namespace batchtree::cpu {

const Backend& backend();

}  // namespace batchtree::cpu
