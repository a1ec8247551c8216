#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/dlpack.hpp>

#include "io/dlpack_versioned.hpp"

using namespace testing;

namespace {

/// Another library's (2, 3) tensor, which counts how often it is given back.
struct Foreign {
  std::array<float, 8> elements{0, 1, 2, 3, 4, 5, 6, 7};
  std::array<std::int64_t, 2> shape{2, 3};
  std::array<std::int64_t, 2> strides{1, 2};
  int releases = 0;
  DLManagedTensor managed{
      {elements.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), strides.data(), 4},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->releases; }};
};

}  // namespace

TEST_CASE("every dtype and layout crosses DLPack without a copy") {
  const std::int64_t before = memory_stats(device).live_bytes;
  for (const DType dtype : every_dtype) {
    const Tensor x = make({{0, 1, 2}, {3, 4, 5}}).to(dtype);
    for (const Tensor& view : {x, x.t(), x[1][1], x.slice(1, 1, 3, 2), x[1].expand({2, 3})}) {
      const Tensor back = from_dlpack(to_dlpack(view));
      CHECK(back.data_ptr() == view.data_ptr());
      CHECK(back.device() == device);
      CHECK_SAME_BITS(back, view);
    }
    CHECK(from_dlpack(to_dlpack(x.slice(0, 0, 0))).shape() == Shape{0, 3});
  }
  CHECK(memory_stats(device).live_bytes == before);
}

TEST_CASE("an export describes its tensor, and keeps the memory from being reused") {
  Tensor x = full({20, 30}, 2, on(bfloat16)).t();
  DLManagedTensor* const managed = to_dlpack(x);
  const DLTensor& out = managed->dl_tensor;
  CHECK(out.device.device_type == (device.is_cpu() ? kDLCPU : kDLCUDA));
  CHECK(out.device.device_id == device.index());
  CHECK((out.dtype.code == kDLBfloat && out.dtype.bits == 16 && out.dtype.lanes == 1));
  CHECK(std::vector(out.shape, out.shape + out.ndim) == std::vector<std::int64_t>{30, 20});
  CHECK(std::vector(out.strides, out.strides + out.ndim) == std::vector<std::int64_t>{1, 30});
  const Tensor doubled = std::move(x) * 2;
  CHECK_CLOSE(from_dlpack(managed) * 2, doubled);
}

TEST_CASE("imported memory is shared, and given back when its last view dies") {
  Foreign foreign;
  Tensor x = from_dlpack(&foreign.managed);
  CHECK_CLOSE(x, {1, 3, 5, 2, 4, 6});
  Tensor row = x[1];
  x = {};
  row += 10;
  CHECK(foreign.elements[4] == 14);
  Tensor loss = (row * ones({3}, {.requires_grad = true})).sum();
  row = {};
  CHECK(foreign.releases == 0);
  loss = {};
  CHECK(foreign.releases == 1);

  foreign.managed.dl_tensor.strides = nullptr;
  foreign.managed.deleter = nullptr;
  CHECK_CLOSE(from_dlpack(&foreign.managed) + 1, {2, 13, 4, 15, 6, 17});
  CHECK(foreign.elements[1] == 1);
}

TEST_CASE("the versioned struct crosses in both directions") {
  const Tensor x = make({{1, 2}, {3, 4}}).t();
  DLManagedTensorVersioned* managed = to_dlpack_versioned(x);
  CHECK((managed->version.major == 1 && managed->flags == 0));
  CHECK(from_dlpack_versioned(managed).data_ptr() == x.data_ptr());

  managed = to_dlpack_versioned(x);
  managed->version.major = 2;
  CHECK_FAILS(from_dlpack_versioned(managed), "DLPack 2");
  managed->version.major = 1;
  managed->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  CHECK_CLOSE(from_dlpack_versioned(managed).add_(1), {2, 4, 3, 5});
  CHECK_CLOSE(x, {1, 3, 2, 4});
  CHECK_FAILS(from_dlpack_versioned(nullptr), "null");
}

TEST_CASE("what Spool cannot view is refused, and stays the caller's") {
  const std::vector<std::pair<std::string, void (*)(DLTensor&)>> faults{
      {"negative stride", [](DLTensor& t) { t.strides[1] = -1; }},
      {"overlaps", [](DLTensor& t) { t.strides[1] = 1; }},
      {"overflow", [](DLTensor& t) { t.strides[1] = std::int64_t{1} << 62; }},
      {"negative size", [](DLTensor& t) { t.shape[0] = -1; }},
      {"4 lanes", [](DLTensor& t) { t.dtype.lanes = 4; }},
      {"code 1 and 32 bits", [](DLTensor& t) { t.dtype.code = kDLUInt; }},
      {"aligned", [](DLTensor& t) { t.byte_offset = 2; }},
      {"device type", [](DLTensor& t) { t.device.device_type = kDLOpenCL; }},
      {"dimensions", [](DLTensor& t) { t.ndim = 17; }},
      {"null", [](DLTensor& t) { t.data = nullptr; }}};
  for (const auto& fault : faults) {
    Foreign foreign;
    fault.second(foreign.managed.dl_tensor);
    CHECK_FAILS(from_dlpack(&foreign.managed), fault.first);
    CHECK(foreign.releases == 0);
  }
  CHECK_FAILS(from_dlpack(nullptr), "null");
}
