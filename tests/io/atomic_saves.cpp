// A save either replaces the file or leaves it whole.
#include "catch.hpp"
#include "support/testing.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

using namespace testing;
namespace fs = std::filesystem;

namespace {

const std::vector<std::string> names{"a.safetensors", "a.npz", "a.npy"};

void save_any(const std::string& path, const Tensor& x) {
  path.ends_with(".npy") ? save_tensor(path, x) : save(path, {{"x", x}});
}

Tensor load_any(const std::string& path) {
  return path.ends_with(".npy") ? load_tensor(path) : load(path).at("x");
}

/// Saves in a child process whose files cannot pass `limit` bytes. Gives its wait status, which is
/// zero if the save threw an Error that names the file and the cause.
int save_with_limit(const std::string& path, const Tensor& x, rlim_t limit, void (*at_limit)(int)) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const rlimit both{limit, limit};
    setrlimit(RLIMIT_FSIZE, &both);
    std::signal(SIGXFSZ, at_limit);
    try {
      save_any(path, x);
    } catch (const Error& error) {
      const std::string message = error.what();
      if (message.find(path) != std::string::npos && message.find("too large") != std::string::npos)
        _exit(0);
    }
    _exit(1);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

}  // namespace

TEST_CASE("a full disk or a kill leaves the previous file whole") {
  const Tensor large = ones({10000});
  for (const std::string& name : names) {
    const TemporaryFolder measured;
    save_any(measured / name, large);
    for (const rlim_t limit :
         {rlim_t{0}, rlim_t{20000}, rlim_t{fs::file_size(measured / name) - 1}}) {
      CAPTURE(name, limit);
      const TemporaryFolder folder;
      save_any(folder / name, tensor({1, 2}));
      const std::string before = read_file(folder / name);

      CHECK(save_with_limit(folder / name, large, limit, SIG_IGN) == 0);
      CHECK(read_file(folder / name) == before);
      CHECK(std::distance(fs::directory_iterator(folder / ""), {}) == 1);

      const int status =
          save_with_limit(folder / name, large, limit, [](int /*signal*/) { raise(SIGKILL); });
      CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
      CHECK(read_file(folder / name) == before);
      save_any(folder / name, large);
      CHECK_SAME_BITS(load_any(folder / name), large);
    }
  }
}

TEST_CASE("a save keeps permissions, and writes through symbolic links") {
  for (const std::string& name : names) {
    CAPTURE(name);
    const TemporaryFolder folder;
    fs::create_directory(folder / "store");
    fs::create_symlink("store/next", folder / name);
    fs::create_symlink("real", folder / "store/next");
    const mode_t mask = umask(027);
    save_any(folder / name, tensor({1}));
    umask(mask);
    CHECK(fs::status(folder / "store/real").permissions() == fs::perms{0640});

    fs::permissions(folder / "store/real", fs::perms{0606});
    save_any(folder / name, tensor({2}));
    CHECK(fs::is_symlink(folder / name));
    CHECK(fs::is_symlink(folder / "store/next"));
    CHECK(fs::status(folder / "store/real").permissions() == fs::perms{0606});
    CHECK_CLOSE(load_any(folder / name), Values{2});
  }
}

TEST_CASE("a save replaces nothing but a regular file") {
  const TemporaryFolder folder;
  fs::create_directory(folder / "folder.npy");
  fs::create_symlink("loop.npy", folder / "loop.npy");
  REQUIRE(mkfifo((folder / "pipe.npy").c_str(), 0600) == 0);
  CHECK_FAILS(save_tensor(folder / "folder.npy", ones({1})), "folder.npy", "directory");
  CHECK_FAILS(save_tensor(folder / "loop.npy", ones({1})), "loop.npy", "symbolic links");
  CHECK_FAILS(save_tensor(folder / "pipe.npy", ones({1})), "pipe.npy", "regular file");
  CHECK_FAILS(load(folder / "pipe.npy"), "pipe.npy", "regular file");
}
