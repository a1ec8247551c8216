#pragma once

#include <spool/spool.hpp>

#include <CLI/CLI.hpp>

#include <iostream>
#include <string>

namespace example {

/// Adds --device to `app`, parses the arguments, and calls `body` with the device. Returns the exit
/// status, after printing any error.
template <class Body>
int run(CLI::App& app, int argc, char** argv, const Body& body) {
  try {
    std::string device;
    app.add_option("--device", device, "cpu, cuda or cuda:N (default: the best there is)");
    app.parse(argc, argv);
    body(device.empty() ? spool::best_device() : spool::Device::parse(device));
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

}  // namespace example
