// Where the host and a GPU's queued work meet: copies, waits, faults and other programs' memory.
#include "gpu/gpu.hpp"

#include <spool/dlpack.hpp>

#include <dlpack/dlpack.h>

#include <numeric>

using namespace testing;

TEST_CASE("page-locked memory may change as soon as it has been uploaded") {
  const auto memory = page_locked_memory(4 * sizeof(float));
  const Tensor host = from_blob(static_cast<float*>(memory.get()), {4});
  const Tensor uploaded = host.fill_(1).to(device);
  host.fill_(2);
  CHECK_CLOSE(uploaded, {1, 1, 1, 1});
}

TEST_CASE("uploads of any size arrive whole, though the staging buffers are reused") {
  std::vector<std::vector<int>> sent;
  Tensors uploaded;
  for (const int size : {3, 262'141, 1, 262'144, 2'500'003, 70, 700'000, 5}) {
    std::vector<int>& values = sent.emplace_back(size);
    std::iota(values.begin(), values.end(), 1000 * sent.size());
    uploaded.push_back(from_vector(values, {size}, on(int32)));
  }
  for (std::size_t i = 0; i < sent.size(); ++i) CHECK((uploaded[i].to_vector<int>() == sent[i]));
}

TEST_CASE("small uploads and replays hand CUDA no pageable memory, and wait for nothing") {
  if (!is_emulated()) return;
  const auto step = capture([](const Tensor& x) { return x + rand_like(x); });
  for (int i = 0; i < 2; ++i) step(make({1, 2}));
  const auto stalls = [] {
    return emulator_count("synchronisations") + emulator_count("copies from pageable memory");
  };
  synchronize(device);
  const std::int64_t before = stalls();
  for (int i = 0; i < 20; ++i) step(make({1, 2}));
  CHECK(stalls() == before);
}

TEST_CASE("dropping a borrowed tensor waits for the kernels that use it") {
  const auto memory = device_memory(4 * sizeof(float));
  const auto borrowed = [&] { return from_blob(memory.get(), {4}, on(float32)); };
  overwrite(memory.get(), {1, 2, 3, 4});
  const Tensor read = borrowed() * 1.0;
  overwrite(memory.get(), {5, 6, 7, 8});
  CHECK_CLOSE(read, {1, 2, 3, 4});

  borrowed().fill_(9);
  overwrite(memory.get(), {0, 0});
  CHECK_CLOSE(borrowed(), {0, 0, 9, 9});
}

TEST_CASE("borrowed memory must be within reach of the device that is named") {
  std::array<float, 4> pageable{};
  std::array<std::int64_t, 1> shape{4};
  DLManagedTensor managed{
      {pageable.data(), {kDLCUDA, device.index()}, 1, {kDLFloat, 32, 1}, shape.data(), nullptr, 0},
      nullptr,
      nullptr};
  int reaches_host = 0;
  REQUIRE_CUDA(
      cudaDeviceGetAttribute(&reaches_host, cudaDevAttrPageableMemoryAccess, device.index()));
  if (reaches_host == 0) {
    CHECK_FAILS(from_blob(pageable.data(), {4}, on(float32)), "from_blob", "on the host");
    CHECK_FAILS(from_dlpack(&managed), "from_dlpack", "on the host");
  }
  const Tensor owned = ones({4}, on(float32));
  CHECK_FAILS(from_blob(owned.data_ptr(), {4}), "cpu cannot reach", to_string(device));
  if (is_emulated())
    CHECK_FAILS(from_blob(owned.data_ptr(), {1 << 28}, on(float32)), "last element",
                "not allocated");

  const auto locked = page_locked_memory(4 * sizeof(float));
  from_blob(locked.get(), {4}, on(float32)).fill_(3);
  CHECK_CLOSE(from_blob(locked.get(), {4}), {3, 3, 3, 3});
}

TEST_CASE("managed memory crosses DLPack") {
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMallocManaged(&memory, sizeof(float), cudaMemAttachGlobal));
  DLManagedTensor managed{
      {memory, {kDLCUDAManaged, device.index()}, 0, {kDLFloat, 32, 1}, nullptr, nullptr, 0},
      nullptr,
      [](DLManagedTensor* self) { cudaFree(self->dl_tensor.data); }};
  synchronize(device);
  *static_cast<float*>(memory) = 4;
  const Tensor doubled = from_dlpack(&managed) * 2;
  CHECK(doubled.device() == device);
  CHECK_CLOSE(doubled, Values{8});
}

TEST_CASE("an export's memory is not reused while the receiver's work is queued") {
  cudaStream_t theirs = nullptr;
  REQUIRE_CUDA(cudaStreamCreateWithFlags(&theirs, cudaStreamNonBlocking));
  const auto seen = page_locked_memory(sizeof(float));
  for (const bool in_recording : {false, true}) {
    DLManagedTensor* managed = to_dlpack(full({100}, 7, on(float32)));
    const auto give_back = [&] {
      REQUIRE_CUDA(cudaMemcpyAsync(seen.get(), managed->dl_tensor.data, sizeof(float),
                                   cudaMemcpyDeviceToHost, theirs));
      managed->deleter(managed);
    };
    int calls = 0;
    const auto step = capture([&](const Tensor& x) {
      if (++calls == (in_recording ? 2 : 1)) give_back();
      return x.expand({100}).clone();
    });
    for (int i = 0; i < 2; ++i) CHECK_CLOSE(step(make(1, float32)), ones({100}));
    REQUIRE_CUDA(cudaStreamSynchronize(theirs));
    CHECK(std::exchange(*static_cast<float*>(seen.get()), 0) == 7);
  }
  REQUIRE_CUDA(cudaStreamDestroy(theirs));
}

TEST_CASE("a synchronisation reports each kind of fault since the last, once") {
  const Tensor x = make({4, 5}, int64);
  const Tensor far = make({2}, int64);
  const Tensor offsets = make({1, 2}, int64);
  const Tensor narrow = make({1}, int8);
  const Tensors results{x % 0, x.index_select(0, far), maximum(narrow, 200),
                        segment_sum(x, offsets)};
  CHECK_FAILS((void)0, "division by zero", "index is out of range", "integer dtype", "offsets");
  CHECK_NOTHROW(synchronize(device));
}

TEST_CASE("a captured step may synchronise, empty the cache and drop borrowed memory") {
  const auto memory = device_memory(sizeof(float));
  overwrite(memory.get(), {10});
  int calls = 0;
  const auto step = capture([&](const Tensor& x) {
    ++calls;
    const Tensor sum = x + from_blob(memory.get(), {}, on(float32));
    synchronize(device);
    empty_cache(device);
    return sum * 2;
  });
  for (int i = 0; i < 4; ++i) CHECK_CLOSE(step(make(i, float32)), Values{2.0 * i + 20});
  CHECK(calls == 2);
}

TEST_CASE("a captured step that changes something on the CPU does so on every call") {
  const Tensor count = zeros({});
  const Tensor weight = ones({}, {.requires_grad = true});
  const auto writes = capture([&](const Tensor& /*x*/) { count += 1; });
  const auto returns = capture([&](const Tensor& /*x*/) { return count * 2; });
  const auto accumulates = capture([&](const Tensor& /*x*/) { (weight * 3).backward(); });
  for (int i = 1; i <= 5; ++i) {
    writes(make(0));
    accumulates(make(0));
    CHECK_CLOSE(returns(make(0)), Values{2.0 * i});
    CHECK_CLOSE(weight.grad(), Values{3.0 * i});
  }
}

TEST_CASE("a large upload travels while earlier kernels are still queued") {
  const std::vector<float> sevens(3'000'000, 7);
  from_vector(sevens, {3'000'000}, on(float32));
  synchronize(device);
  const auto seen = page_locked_memory(sizeof(float));
  const Tensor flag = from_blob(seen.get(), {}, on(float32));
  *static_cast<float*>(seen.get()) = 0;
  flag.fill_(1);
  // That is more than the page-locked buffers hold, so the host waits for some of it to arrive.
  const Tensor uploaded = from_vector(sevens, {3'000'000}, on(float32));
  if (is_emulated()) CHECK(*static_cast<float*>(seen.get()) == 0);
  CHECK((uploaded.to_vector<float>() == sevens));
}

TEST_CASE("an upload leaves alone what queued kernels have yet to read") {
  Tensors sums;
  for (int i = 0; i < 50; ++i)
    sums.push_back(from_vector(std::vector<float>(200'000, i), {200'000}, on(float32))
                       .slice(0, 0, 200'000, 50'000)
                       .cumsum(0)[3]);
  CHECK_CLOSE(stack(sums), arange(50) * 4);
}

TEST_CASE("freed memory is split and joined, so changing sizes allocate nothing", "[caches]") {
  if (!is_emulated()) return;
  empty_cache(device);
  empty({64 * mebibyte}, on(uint8));
  const Tensor small = empty({1000}, on(uint8));
  const std::int64_t before = emulator_count("allocations") + emulator_count("frees");
  for (std::int64_t size = 4; size < 20; ++size) {
    const Tensors held{empty({size * mebibyte + 5}, on(uint8)), empty({size * 100}, on(uint8)),
                       empty({(40 - size) * mebibyte}, on(uint8)),
                       empty({20 * mebibyte - size}, on(uint8))};
    const auto start = [&](int i) { return static_cast<const std::byte*>(held[i].data_ptr()); };
    CHECK(start(2) >= start(0) + held[0].numel());
    CHECK(start(3) >= start(2) + held[2].numel());
  }
  empty({64 * mebibyte}, on(uint8));
  CHECK(emulator_count("allocations") + emulator_count("frees") == before);
}

TEST_CASE("a modest tensor does not keep a huge segment from being freed", "[caches]") {
  empty_cache(device);
  empty({64 * mebibyte}, on(uint8));
  const Tensor modest = empty({2 * mebibyte}, on(uint8));
  CHECK(memory_stats(device).cached_bytes >= 64 * mebibyte);
}
