#pragma once

#include "io/formats.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

/// Hands `read` the bytes as a file in memory. It must succeed, or throw an Error that names it.
template <class File, class Read>
int fuzz(const std::uint8_t* data, std::size_t size, Read read) {
  static const int descriptor = memfd_create("input", 0);
  static const std::string path = "/proc/self/fd/" + std::to_string(descriptor);
  if (ftruncate(descriptor, 0) != 0 ||
      pwrite(descriptor, data, size, 0) != static_cast<ssize_t>(size))
    std::abort();
  File file({"fuzz", path});
  try {
    read(file);
  } catch (const spool::Error& error) {
    if (!std::string_view(error.what()).starts_with("fuzz: " + path)) {
      std::cerr << "An error does not name the file: " << error.what() << '\n';
      std::abort();
    }
  }
  return 0;
}
