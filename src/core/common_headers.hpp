// What most of the library's files start with, parsed once. Each still includes what it uses.
#include "backend/backend.hpp"

#include <spool/tensor.hpp>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>
#include <numeric>
#include <unordered_set>
