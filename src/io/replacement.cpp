#include "io/replacement.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <utility>

namespace spool::detail {

Replacement::Replacement(FileName name) : name_(std::move(name)), target_(name_.path) {
  name_.check_path();
  if (struct stat status{}; stat(target_.c_str(), &status) == 0) {
    if (S_ISDIR(status.st_mode)) name_.refuse("is a directory");
    if (!S_ISREG(status.st_mode)) name_.refuse("is not a regular file");
    // A rename would replace even a file that its owner has protected.
    check(faccessat(AT_FDCWD, target_.c_str(), W_OK, AT_EACCESS) == 0);
    old_ = status;
  } else {
    check(errno == ENOENT);  // That rules out a loop of links too.
  }
  for (std::error_code not_a_link;;) {
    const std::filesystem::path next = std::filesystem::read_symlink(target_, not_a_link);
    if (not_a_link) break;
    target_ = target_.parent_path() / next;
  }

  static std::atomic<unsigned> serial = 0;
  do {
    draft_ = target_.parent_path() /
             (".spool-" + std::to_string(getpid()) + '-' + std::to_string(serial++) + ".tmp");
    descriptor_ = open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old_ ? 0600 : 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  check(descriptor_ >= 0);
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!draft_.empty()) unlink(draft_.c_str());
}

void Replacement::check(bool succeeded) const {
  if (!succeeded) name_.refuse("cannot be written: ", std::strerror(errno));
}

void Replacement::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    check(count >= 0 || errno == EINTR);
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void Replacement::commit() {
  // Opened anew, as a library that wrote by name may have put another file there.
  check(close(std::exchange(descriptor_, -1)) == 0);
  descriptor_ = open(draft_.c_str(), O_WRONLY | O_CLOEXEC);
  check(descriptor_ >= 0);
  if (old_) {
    // Only root may give a file away, and some file systems have no owners or permissions.
    std::ignore = fchown(descriptor_, old_->st_uid, old_->st_gid) == 0 ||
                  fchown(descriptor_, static_cast<uid_t>(-1), old_->st_gid) == 0;
    fchmod(descriptor_, old_->st_mode & 07777);
  }
  check(fsync(descriptor_) == 0);
  check(rename(draft_.c_str(), target_.c_str()) == 0);
  draft_.clear();

  // This hastens the rename to the disk. Either file is whole without it.
  const int folder = open((target_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace spool::detail
