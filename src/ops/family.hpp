#pragma once

// What a family of ops is written with: the two doors, the registry, and the other ops.

#include "dispatch/apply.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"
#include "ops/reduction.hpp"
#include "ops/registry.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/indexing.hpp>
#include <spool/nn/functional.hpp>
#include <spool/operators.hpp>
#include <spool/reductions.hpp>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>
