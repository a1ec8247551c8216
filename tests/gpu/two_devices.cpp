// What takes two GPUs.
#include "gpu/gpu.hpp"

#include <set>
#include <thread>

using namespace testing;

TEST_CASE("each GPU computes for itself, and gradients cross between them") {
  const Tensor x = leaf({{1, 2}, {3, 4}}, float32);
  const Tensor there = x.to(cuda(1));
  CHECK_FAILS(x + there, "cuda:0", "cuda:1");
  const Tensor loss = matmul(there, there).sum().to(device) + matmul(x, x).sum();
  loss.backward();
  CHECK_CLOSE(loss, Values{108});
  CHECK_CLOSE(x.grad(), {14, 22, 18, 26});
  CHECK_FAILS(from_blob(there.data_ptr(), {4}, on(float32)), "cuda:0 cannot reach", "on cuda:1");
}

TEST_CASE("a thread's current GPU stays what the program chose, or becomes the first it uses") {
  const auto current_after_op = [](bool chooses, Device used) {
    int current = -1;
    std::thread([&] {
      if (chooses) cudaSetDevice(1 - used.index());
      ones({2}, {.device = used}).sum().item<float>();
      cudaGetDevice(&current);
    }).join();
    return current;
  };
  CHECK(current_after_op(true, cuda(0)) == 1);
  CHECK(current_after_op(true, cuda(1)) == 0);
  CHECK(current_after_op(false, cuda(1)) == 1);
}

TEST_CASE("a captured step that works on a second GPU does so on every call") {
  for (const int first_call : {0, 1}) {
    const Tensor count = zeros({}, {.device = cuda(1)});
    int calls = 0;
    const auto step = capture([&](const Tensor& x) {
      if (calls++ >= first_call) count += 1;
      return x * 2;
    });
    for (int i = 0; i < 5; ++i) CHECK_CLOSE(step(make(i)), Values{2.0 * i});
    CHECK_CLOSE(count, Values{5.0 - first_call});
  }
  const auto draw = capture([](const Tensor& /*x*/) { return rand({}, {.device = cuda(1)}); });
  std::set<double> drawn;
  for (int i = 0; i < 5; ++i) drawn.insert(draw(make(0)).item<double>());
  CHECK(drawn.size() == 5);
}

TEST_CASE("a copy between GPUs waits for nothing, and keeps its place on both") {
  const auto stalls = [] {
    return is_emulated() ? emulator_count("synchronisations") + emulator_count("copies to the host")
                         : 0;
  };
  const Tensor x = arange(4, on(float32));
  const std::int64_t before = stalls();
  const Tensor there = x.mul_(2).to(cuda(1));
  x.fill_(9);
  CHECK(stalls() == before);
  CHECK_CLOSE(x, {9, 9, 9, 9});
  CHECK_CLOSE(there, {0, 2, 4, 6});
}

TEST_CASE("a fault follows its result to another GPU") {
  const Tensor there = (make({4}, int64) % 0).to(cuda(1));
  CHECK_THROWS_WITH(there.item<int>(),
                    Catch::Contains("copied from") && Catch::Contains("division by zero"));
  CHECK_THROWS_WITH(synchronize(device), Catch::Contains("division by zero"));

  const Tensor sound = make({4}, int64).to(cuda(1)), later = make({4}, int64) % 0;
  CHECK_THROWS_WITH(later.item<int>(), Catch::Contains("division by zero"));
  CHECK(sound.item<int>() == 4);
  CHECK_NOTHROW(synchronize(device));
}
