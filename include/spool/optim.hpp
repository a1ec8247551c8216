#pragma once

#include <spool/optim/clip.hpp>
#include <spool/optim/least_squares.hpp>
#include <spool/optim/optimizers.hpp>
#include <spool/optim/schedules.hpp>
