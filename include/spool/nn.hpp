#pragma once

#include <spool/nn/layers.hpp>
#include <spool/nn/module.hpp>
