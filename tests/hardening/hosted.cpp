// Spool inside a program that has ways of its own. Each scenario is a process: `hosted SCENARIO`.
#include "support/process_memory.hpp"

#include <spool/spool.hpp>

#include <dlfcn.h>
#include <omp.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <iostream>
#include <map>
#include <thread>

using namespace spool;

namespace {

constexpr std::int64_t megabyte = 1 << 20;

void expect(bool holds, std::string_view what) {
  if (holds) return;
  std::cerr << "failed: " << what << '\n';
  _exit(1);
}

bool is_all(const Tensor& x, double value) { return (x == value).all().item<bool>(); }

void check_products(DType dtype) {
  const TensorOptions options{.dtype = dtype};
  expect(is_all(matmul(ones({300, 3000}, options), ones({3000, 20}, options)), 3000), "a product");
  expect(is_all(matmul(ones({12, 40, 90}, options), ones({12, 90, 30}, options)), 90), "a batch");
  expect(is_all(matmul(ones({2000, 40}, options).t(), ones({2000, 50}, options)), 2000),
         "a deep one");
}

void check_convolution(std::int64_t size) {
  const Tensor x = ones({8, 16, 11 + size, 11 + size}, {.requires_grad = true});
  const Tensor weight = ones({16, 16, size, size}, {.requires_grad = true});
  const Tensor y = conv2d(x, weight);
  y.sum().backward();
  expect(is_all(y, 16 * size * size), "a convolution");
  expect(is_all(x.grad().select(2, 5).select(2, 5), 16 * size * size), "its input's gradient");
  expect(is_all(weight.grad(), 8 * 12 * 12), "its weight's gradient");
}

/// Each kind of parallel kernel, at a size that it shares out.
void check_kernels() {
  const Tensor x = ones({400, 500}), ramp = arange(500).expand({400, 500});
  expect(is_all(x + 1, 2) && is_all(x.t() * x.t() + 2, 3), "elementwise ops");
  expect(is_all(x.sum(), 200'000) && is_all(x.sum(0), 400) && is_all(x.sum(1), 500), "sums");
  expect(is_all(x.var(0), 0) && is_all(x.cumsum(1) - ramp, 1), "moments and scans");
  expect(is_all(ramp.argmax(1), 499) && is_all(ramp.argsort(1, true) + ramp, 499), "ordering");
  expect(is_all(softmax(x.slice(1, 0, 256), 1), 0x1p-8), "softmax");
  expect(is_all(x.gather(1, ramp), 1) && is_all(x.scatter_add(1, ramp, x), 2), "indexing");
  expect(x.nonzero().size(0) == 200'000, "nonzero");
  const Tensor heads = ones({2, 4, 64, 32});
  expect(is_all(scaled_dot_product_attention(heads, heads, heads), 1), "attention");
  expect(is_all(max_pool2d(x.reshape({4, 4, 100, 125}), 2), 1), "pooling");
}

/// A kernel that is new for each number, and that SPOOL_JIT=always therefore compiles.
void check_new_kernel(unsigned number) {
  const auto chain = fuse([&](Expr x) {
    for (unsigned rest = number; rest != 0; rest /= 2) x = rest % 2 == 0 ? x * x : abs(x);
    return x + 1;
  });
  expect(is_all(chain(ones({100})), 2), "a new kernel");
}

void check_everything() {
  static std::atomic<unsigned> calls = 0;
  check_new_kernel(++calls);
  check_kernels();
  for (const DType dtype : {float32, float64, complex64}) check_products(dtype);
  check_convolution(3);
  check_convolution(1);
}

/// The exit status of a child that runs `work`, or minus the signal that ended it.
template <class Work>
int status_of_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(100);
    _exit(work());
  }
  int status = 0;
  expect(waitpid(child, &status, 0) == child, "waiting for the child");
  return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

/// What the environment says of OpenMP is the scenario.
void with_settings() {
  const std::pair before(omp_get_max_threads(), omp_get_dynamic());
  set_num_threads(5);
  check_everything();
  expect(before == std::pair(omp_get_max_threads(), omp_get_dynamic()), "OpenMP's settings stay");
}

void in_regions() {
  set_num_threads(3);
  for (const int levels : {1, 2}) {
    omp_set_max_active_levels(levels);
#pragma omp parallel num_threads(2)
    check_everything();
#pragma omp parallel num_threads(2)
#pragma omp single
    check_everything();
  }
#pragma omp parallel num_threads(1)
  check_everything();
#pragma omp teams num_teams(1) thread_limit(2)
#pragma omp parallel num_threads(1)
  check_everything();
}

void in_threads() {
  set_num_threads(2);
  const std::array threads{std::jthread(check_everything), std::jthread(check_everything),
                           std::jthread(check_everything)};
}

void after_a_fork() {
  set_num_threads(3);
  const auto in_child = [] { return check_everything(), 0; };
#pragma omp parallel num_threads(3)
  omp_get_thread_num();
  expect(status_of_child(in_child) == 0, "a child, when only the user's region had run");
  check_everything();
  expect(status_of_child([&] { return check_everything(), status_of_child(in_child); }) == 0,
         "a child and a grandchild");
  check_everything();
}

/// The threads start with the first fork, so that some forks meet Spool as it initialises.
void forking_while_busy() {
  set_num_threads(2);
  const auto allocate = [] { expect(is_all(ones({70'000}).slice(0, 0, 8), 1), "a fill"); };
  const auto multiply = [] {
    for (const DType dtype : {float32, float64})
      expect(is_all(matmul(ones({90, 90}, {dtype}), ones({90, 90}, {dtype})), 90), "a product");
  };
  const auto churn = [] {
    empty({megabyte});
    empty_cache();
  };
  const auto repeat = [](auto work) {
    return std::jthread([work](const std::stop_token& stop) {
      while (!stop.stop_requested()) work();
    });
  };
  static std::atomic<unsigned> kernels = 0;
  const auto compile = [] { check_new_kernel(++kernels); };
  const std::array threads{repeat(allocate), repeat(multiply), repeat(churn), repeat(compile)};
  for (int i = 0; i < 30; ++i)
    expect(status_of_child([&] { return allocate(), multiply(), compile(), 0; }) == 0, "a child");
}

struct LastWords {
  ~LastWords() {
    if (speaks) check_everything();
  }
  bool speaks = false;
} first_global, second_global;

void in_destructors() {
  first_global.speaks = true;
  check_products(float32);
  // It is older than what oneDNN makes for a convolution, and newer than the rest.
  static const LastWords local{true};
  check_everything();
}

void only_in_destructors() { first_global.speaks = second_global.speaks = true; }

void exiting_from_a_thread() {
  first_global.speaks = true;
  check_everything();
  std::thread([] { std::exit(0); }).join();
}

void exiting_while_busy() {
  check_convolution(3);
  std::thread([] {
    for (;;) check_convolution(3), check_products(float32), check_products(float64);
  }).detach();
  std::thread([] {
    for (unsigned number = 0;; ++number) check_new_kernel(number);
  }).detach();
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
}

void on_a_small_stack() {
  const auto work = [](void*) -> void* {
    const auto chain = fuse([](Expr x) {
      Expr h = x;
      for (int step = 0; step < 3000; ++step) h = h * x + 1;
      return h;
    });
    const Tensor x = zeros({100}, {.requires_grad = true});
    chain(x).sum().backward();
    expect(is_all(x.grad(), 1), "the gradient of a long function");
    return nullptr;
  };
  for (const std::int64_t bytes : {megabyte / 4, megabyte + megabyte / 8}) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, bytes);
    pthread_t thread{};
    expect(pthread_create(&thread, &attributes, work, nullptr) == 0, "starting a thread");
    pthread_join(thread, nullptr);
  }
}

/// The program has loaded the LLVM that OTHER_LLVM names, for all to see.
void beside_another_llvm() {
  const char* file = std::getenv("OTHER_LLVM");
  void* other = file != nullptr ? dlopen(file, RTLD_NOW | RTLD_GLOBAL) : nullptr;
  if (other == nullptr) _exit(77);
  check_everything();
  reinterpret_cast<void (*)()>(dlsym(other, "LLVMShutdown"))();
  check_everything();
}

void beside_a_static_llvm() {
  expect(dlopen(std::getenv("OTHER_LLVM"), RTLD_NOW | RTLD_GLOBAL) != nullptr, "loading it");
  check_everything();
  expect(dlopen("libLLVM-14.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr, "no second one is loaded");
}

/// SPOOL_SIMD names no target, and the first op is one that threads share.
void with_a_bad_setting() {
  set_num_threads(2);
  try {
    rand({megabyte});
    expect(false, "a refusal");
  } catch (const Error& error) {
    expect(std::string_view(error.what()).starts_with("SPOOL_SIMD"), "the message names the cause");
  }
}

void cap_memory(int resource, std::int64_t bytes) {
  const rlimit limit{static_cast<rlim_t>(bytes), RLIM_INFINITY};
  expect(setrlimit(resource, &limit) == 0, "setting a cap");
}

void starting_under_a_cap() {
  const int status = status_of_child([] {
    cap_memory(RLIMIT_AS, 300'000 * std::int64_t{1024});
    setenv("OMP_NUM_THREADS", "2", 1);
    return execl("/proc/self/exe", "hosted", "settings", nullptr);
  });
  expect(status == 0, "a program under `ulimit -v 300000`");
}

/// Whatever room is left, the result is right or the step throws.
void under_caps() {
  constexpr int threw = 3;
  std::map<int, int> outcomes;
  for (const int resource : {RLIMIT_AS, RLIMIT_DATA}) {
    for (std::int64_t room = 2 * megabyte; room < 1500 * megabyte; room += room / 2) {
      const int status = status_of_child([&] {
        set_num_threads(3);
        const auto memory = testing::process_memory();
        cap_memory(resource, room + (resource == RLIMIT_AS ? memory.mapped_bytes : 0));
        try {
          const nn::Sequential net(nn::Conv2d(3, 16, 3), nn::ReLU(),
                                   nn::Conv2d(16, 16, 3, {.stride = 2}), nn::Flatten(),
                                   nn::Linear(16 * 14 * 14, 10));
          net(ones({16, 3, 32, 32})).sum().backward();
          check_everything();
          return 0;
        } catch (const Error& error) {
          return std::string_view(error.what()).find("out of") != std::string::npos ? threw : 1;
        } catch (const std::bad_alloc&) {
          return threw;
        }
      });
      expect(status == 0 || status == threw,
             "status " + std::to_string(status) + " with " + std::to_string(room) + " bytes");
      ++outcomes[status];
    }
  }
  expect(outcomes[0] != 0 && outcomes[threw] != 0, "some caps are too low, and some are not");
}

void with_a_full_cache() {
  constexpr std::int64_t count = 20 * megabyte;
  const Tensor x = ones({count});
  for (const std::int64_t size : {100, 108}) empty({size * megabyte}, {.dtype = uint8});
  expect(memory_stats().cached_bytes > 100 * megabyte, "the cache holds the memory");
  cap_memory(RLIMIT_AS, testing::process_memory().mapped_bytes + 40 * megabyte);
  expect(x.to_vector<float>().back() == 1, "the cache yields to a vector");
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> scenarios{
      {"settings", with_settings},
      {"regions", in_regions},
      {"threads", in_threads},
      {"fork", after_a_fork},
      {"busy_fork", forking_while_busy},
      {"destructors", in_destructors},
      {"only_destructors", only_in_destructors},
      {"exit_from_thread", exiting_from_a_thread},
      {"busy_exit", exiting_while_busy},
      {"small_stack", on_a_small_stack},
      {"other_llvm", beside_another_llvm},
      {"static_llvm", beside_a_static_llvm},
      {"bad_setting", with_a_bad_setting},
      {"capped_start", starting_under_a_cap},
      {"full_cache", with_a_full_cache},
      {"caps", under_caps}};
  expect(argc == 2 && scenarios.contains(argv[1]), "the argument names a scenario");
  scenarios.at(argv[1])();
}
