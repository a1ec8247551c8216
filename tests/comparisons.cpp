// The comparisons that the other tests rest on must be able to fail.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

/// x times `factor`, with a gradient that is `share` of the right one.
Function scaled(double factor, double share) {
  return [=](const Tensors& x) { return factor * (share * x[0] + (1 - share) * x[0].detach()); };
}

}  // namespace

TEST_CASE("a result of any size fails if it is zero, or a tenth off") {
  for (const double size : {1e-300, 1e-9, 1e-3, 1.0, 1e9}) {
    for (const double tolerance : {1e-12, 1e-5, 4e-2}) {
      CAPTURE(size, tolerance);
      const Tensor expected = make({1, -2, 0, 3}) * size;
      CHECK_CLOSE(expected * (1 + tolerance / 2), expected, tolerance);
      for (const double factor : {0.0, 0.9, 1.1}) {
        CAPTURE(factor);
        const Tensor first_wrong = expected * make({factor, 1, 1, 1});
        CHECK(difference(first_wrong, expected, tolerance) != no_problem);
        CHECK(difference(first_wrong, values(expected), tolerance) != no_problem);
        const Tensor imaginary = expected * Complex(0, 1);
        CHECK(difference(imaginary * factor, imaginary, tolerance) != no_problem);
      }
    }
  }
}

TEST_CASE("an element that cancels may keep the rounding of its neighbours") {
  CHECK_CLOSE(make({1e-9, 1e-22}), {1e-9, 0}, 1e-12);
  CHECK(difference(make({1e-9, 1e-20}), {1e-9, 0}, 1e-12) != no_problem);
}

TEST_CASE("a result that cancels as a whole may keep the rounding of the terms that a test names") {
  CHECK(difference(make({-1e-16}), make({2e-16}), 1e-9) != no_problem);
  CHECK_CLOSE(make({-1e-16}), make({2e-16}), 1e-9, 1e-4);
  CHECK(difference(make({1e-12}), make({2e-16}), 1e-9, 1e-4) != no_problem);
  CHECK(difference(make({1e-12}), Values{0}, 1e-9, 1e-4) != no_problem);
}

TEST_CASE("a huge, infinite or NaN element hides no error in another") {
  CHECK(difference(make({1e30, 0}), {1e30, 1e-3}, 1e-5) != no_problem);
  for (const double special : {inf, not_a_number}) {
    CHECK_CLOSE(make({special, 1e-9}), {special, 1e-9}, 1e-5);
    CHECK(difference(make({special, 0}), {special, 1e-9}, 1e-5) != no_problem);
    CHECK(difference(make({1e300}), Values{special}, 1e-5) != no_problem);
    CHECK(difference(make({special}), Values{1}, 1e-5) != no_problem);
  }
}

TEST_CASE("the tolerance is absolute only against a list of zeros") {
  CHECK_CLOSE(make({1e-9, 0}), {0, 0}, 1e-8);
  CHECK(difference(make({1e-7, 0}), {0, 0}, 1e-8) != no_problem);
  CHECK(difference(make({1e-9, 0}), make({0, 0}), 1e-8) != no_problem);
}

TEST_CASE("a gradient of any size fails if it is zero, or a tenth off") {
  manual_seed(0);
  const Tensors x{make({0.5, -1.5, 2})};
  for (const double size : {1e-30, 1e-9, 1.0, 1e9}) {
    CAPTURE(size);
    CHECK_GRADIENTS(scaled(size, 1), x);
    for (const double share : {0.0, 0.9, 1.1})
      CHECK(gradient_mismatch(scaled(size, share), x) != no_problem);
  }
}
