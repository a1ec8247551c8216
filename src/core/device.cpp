#include <spool/device.hpp>

#include "core/check.hpp"

#include <charconv>

namespace spool {

Device cuda(int index) {
  if (index < 0 || index > 255) detail::fail("cuda", "there is no GPU number ", index);
  Device device;
  device.is_cuda_ = true;
  device.index_ = static_cast<std::uint8_t>(index);
  return device;
}

Device Device::parse(std::string_view text) {
  if (text == "cpu") return cpu;
  if (text == "cuda") return cuda(0);
  if (const std::string_view prefix = "cuda:"; text.starts_with(prefix)) {
    int index = 0;
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + prefix.size(), end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end) return cuda(index);
  }
  detail::fail("Device::parse", '"', text, "\" is not a device; write cpu, cuda or cuda:N");
}

std::string to_string(Device device) {
  return device.is_cpu() ? "cpu" : "cuda:" + std::to_string(device.index());
}

std::ostream& operator<<(std::ostream& out, Device device) { return out << to_string(device); }

}  // namespace spool
