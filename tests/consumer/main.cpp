// A user's first program. scripts/check-install builds it outside the checkout, by each route.
#include <spool/spool.hpp>

#include <iostream>

int main() {
  const spool::nn::Linear line(1, 1);
  spool::optim::SGD optimizer(line.parameters(), {.lr = 0.1});
  const spool::Tensor x = spool::randn({64, 1});
  for (int step = 0; step < 200; ++step) {
    optimizer.zero_grad();
    mse_loss(line(x), 3 * x + 1).backward();
    optimizer.step();
  }
  spool::save("line.safetensors", line.state_dict());
  std::cout.precision(3);
  std::cout << "slope " << spool::load("line.safetensors").at("weight").item<double>() << ", "
            << spool::ops::all().size() << " ops\n";
}
