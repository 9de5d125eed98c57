#pragma once

#include "batchtree/core/error.h"
#include "batchtree/dict/spec.h"
#include "batchtree/dict/tensor_dict.h"
#include "batchtree/io/datasets.h"
#include "batchtree/loader/data_loader.h"
#include "batchtree/tensor/arithmetic.h"
#include "batchtree/tensor/backends.h"
#include "batchtree/tensor/indexing.h"
#include "batchtree/tensor/tensor.h"
#include "batchtree/transforms/ops.h"
