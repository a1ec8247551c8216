#pragma once

#include <spool/error.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <string>

namespace example {

/// Throws unless a file could be written at `path`, so that a run does not find out at its end. An
/// empty path stands for no file.
inline void check_writable(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) return;
  if (fs::is_directory(path)) throw spool::Error("cannot write " + path + ": it is a directory");
  const fs::path target = fs::exists(path) ? fs::path(path) : fs::path(path).parent_path() / ".";
  if (access(target.c_str(), W_OK) != 0)
    throw spool::Error("cannot write " + path + ": " + std::strerror(errno));
}

}  // namespace example
