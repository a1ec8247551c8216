#pragma once

#include "workloads.hpp"

#include <algorithm>
#include <chrono>
#include <iostream>
#include <string_view>

namespace bench {

/// Prints the workloads' names and an empty line. Then, for each name on standard input, runs a
/// batch and prints its microseconds per iteration. compare.py takes turns between libraries, so
/// that a change in the machine's speed meets them all alike.
///
/// "prepare NAME" only makes the inputs, so that the memory of a run can be told from theirs.
inline void serve(const std::vector<Workload>& workloads, const Run& synchronize,
                  const Run& empty_cache) {
  for (const Workload& workload : workloads) std::cout << workload.name << '\n';
  std::cout << std::endl;

  auto current = workloads.end();
  Run run;
  long iterations = 0;
  const auto seconds_of_batch = [&] {
    const auto start = std::chrono::steady_clock::now();
    for (long i = 0; i < iterations; ++i) run();
    synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  for (std::string name; std::getline(std::cin, name);) {
    constexpr std::string_view prepare = "prepare ";
    const bool only_prepares = name.starts_with(prepare);
    if (only_prepares) name.erase(0, prepare.size());
    if (current == workloads.end() || current->name != name) {
      current = std::find_if(workloads.begin(), workloads.end(),
                             [&](const Workload& each) { return each.name == name; });
      if (current == workloads.end()) return;
      run = {};
      run = current->prepare();
      iterations = 0;
    }
    if (only_prepares) {
      empty_cache();
      std::cout << 0 << std::endl;
      continue;
    }
    if (name.starts_with("memory/")) iterations = 3;
    if (iterations == 0) {
      iterations = 1;
      seconds_of_batch();
      while (seconds_of_batch() < 0.02) iterations *= 2;
      // Long enough for a library to compile what is hot.
      for (double spent = 0; spent < 0.1;) spent += seconds_of_batch();
    }
    std::cout << seconds_of_batch() * 1e6 / static_cast<double>(iterations * current->ops)
              << std::endl;
  }
}

}  // namespace bench
