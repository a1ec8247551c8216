#pragma once

// All of Spool but distributed.hpp, dlpack.hpp and paddle.hpp.

#include <spool/autocast.hpp>
#include <spool/autograd.hpp>
#include <spool/capture.hpp>
#include <spool/checkpoint.hpp>
#include <spool/custom_function.hpp>
#include <spool/data.hpp>
#include <spool/debug.hpp>
#include <spool/derivatives.hpp>
#include <spool/device.hpp>
#include <spool/dtype.hpp>
#include <spool/elementwise.hpp>
#include <spool/error.hpp>
#include <spool/expr.hpp>
#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/indexing.hpp>
#include <spool/io.hpp>
#include <spool/linalg.hpp>
#include <spool/nn.hpp>
#include <spool/operators.hpp>
#include <spool/optim.hpp>
#include <spool/reductions.hpp>
#include <spool/registry.hpp>
#include <spool/special.hpp>
#include <spool/tensor.hpp>
#include <spool/vmap.hpp>
