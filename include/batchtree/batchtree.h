#pragma once

#include "batchtree/core/error.h"
#include "batchtree/dict/tensor_dict.h"
#include "batchtree/io/datasets.h"
#include "batchtree/loader/data_loader.h"
#include "batchtree/tensor/tensor.h"
#include "batchtree/transforms/ops.h"
