#pragma once

#include <spool/nn/functional.hpp>
#include <spool/nn/init.hpp>
#include <spool/nn/layers.hpp>
#include <spool/nn/module.hpp>
#include <spool/nn/sequence_layers.hpp>
